"""Find the one series that the user means, or say what there is to choose from."""

from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.dicom.archives import closing_zips, is_zip, members
from OWTEngine.scans.dicom.headers import open_dataset, read_header
from OWTEngine.scans.dicom.series import Series, left_over, sort_into_series
from OWTEngine.scans.formats import VOLUMES, extension, unread_reason, walk
from OWTEngine.scans.private import without_patient
from OWTEngine.scans.stored import reading

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_LISTED = 12


@closing_zips()
def choose_series(path: Path, wanted: str | None, frame: int | None) -> Series:
    """``wanted`` is a key of the listing, a series UID, a description or a label. ``frame`` counts phases from 0."""
    found = series_at(path)
    if wanted is not None:
        wanted = str(wanted)
        matches = [one for one in found if wanted in (one.header.number or "0", one.long_key, one.header.uid)]
        matches = matches or [one for one in found if wanted.casefold() == _description(one).casefold()]
        matches = matches or [one for one in found if wanted.casefold() in one.label.casefold().split(", ")]
        if not matches:
            raise InputError(f"{path} has no such series. Give --series one of: {_listing(found, found)}.")
    else:
        matches = found
    first = matches[0]
    phases = all(
        one.slices and one.header is first.header and one.slices[0].orientation == first.slices[0].orientation
        for one in matches
    )
    if len(matches) == 1 or (phases and frame is not None):
        return matches[limits.check_frame(frame, len(matches), path)]
    alternative = f", or with --frame from 0 to {len(matches) - 1}" if phases else ""
    raise InputError(
        f"{path} holds {len(matches)} series: {_listing(matches, found)}. Choose one with --series{alternative}."
    )


@closing_zips()
def series_at(path: Path) -> list[Series]:
    """Those in a folder tree or a zip, or those that a file is part of. Never empty."""
    with reading(path):
        path.stat()
    if is_zip(path):
        return _series_among(members(path), path)
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        return _series_among(list(walk(path if path.is_dir() else path.parent)), path)
    if (header := read_header(path)) is None:
        if extension(path, _PICTURES):
            raise limits.flat(path)
        if reason := unread_reason(path):
            raise InputError(reason)
        raise InputError(f"{path} is not a scan. Give a DICOM image or folder, or one of {', '.join(VOLUMES)}.")
    if header.problem:
        raise header.problem
    beside = sorted(file for file in path.parent.iterdir() if file != path and not file.name.startswith("."))
    headers = sorted([header, *filter(None, map(read_header, beside))], key=lambda one: one.path)
    if found := [one for one in sort_into_series(headers) if path in one.files] or sort_into_series([header]):
        return found
    raise header.problem or limits.flat(path)


def _series_among(files: list[Path], place: Path) -> list[Series]:
    """Zips count only where nothing else does: people keep a download beside what they unpacked from it."""
    headers = [header for file in files if (header := read_header(file))]
    if not (found := sort_into_series(headers)):
        headers += [header for file in filter(is_zip, files) for one in members(file) if (header := read_header(one))]
        found = sort_into_series(headers)
    if found:
        return found
    if headers:
        worst = max(left_over(headers, []), key=lambda series: len(series.files), default=None)
        raise (worst or headers[0]).problem or limits.flat(headers[0].path)
    hint = "Name one of the volume files in it." if any(map(extension, files)) else "Give the folder of a series."
    raise InputError(f"{place} holds no DICOM images. {'Unpack it first.' if is_zip(place) else hint}")


def _listing(shown: list[Series], among: list[Series]) -> str:
    entries = [f"{one.key(among)} ({_summary(one)})" for one in shown[:_LISTED]]
    return "; ".join(entries + ([f"and {len(shown) - _LISTED} more"] if len(shown) > _LISTED else []))


def _summary(series: Series) -> str:
    if not series.slices:
        return "cannot be read"
    first = series.slices[0]
    across = [abs(first.orientation[axis]) + abs(first.orientation[axis + 3]) for axis in range(3)]
    plane = ("sagittal", "coronal", "axial")[across.index(min(across))]
    size = limits.size_text((len(series.slices), *first.pixels.shape))
    return ", ".join(filter(None, (series.header.modality, _description(series), series.label, plane, size)))


def _description(series: Series) -> str:
    """The series description, less the patient's name and ID if someone typed them into it."""
    if not series.slices:
        return ""
    dataset = open_dataset(series.files[0])
    texts = (str(dataset.get(key) or "") for key in ("SeriesDescription", "PatientName", "PatientID"))
    return without_patient(*texts, mark="*")
