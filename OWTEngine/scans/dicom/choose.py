"""Find the one series that the user means, or say what there is to choose from."""

import re
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.dicom.headers import Header, open_dataset, read_header
from OWTEngine.scans.dicom.series import Series, sort_into_series
from OWTEngine.scans.formats import VOLUMES, extension, walk
from OWTEngine.scans.stored import reading

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_LISTED = 12


def choose_series(path: Path, wanted: str | None, frame: int | None) -> Series:
    found = series_at(path)
    if wanted is not None:
        wanted = str(wanted)
        matches = [one for one in found if wanted in (one.header.number or "0", one.long_key, one.header.uid)]
        matches = matches or [one for one in found if wanted.casefold() == _description(one).casefold()]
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


def series_at(path: Path) -> list[Series]:
    """Those in a folder tree, or those that a file is part of. Never empty."""
    with reading(path):
        path.stat()
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        files = list(walk(path if path.is_dir() else path.parent))
        headers = [header for file in files if (header := read_header(file))]
        if found := sort_into_series(headers):
            return found
        if headers:
            raise _no_volume(headers[0])
        hint = "Name one of the volume files in it." if any(map(extension, files)) else "Give the folder of a series."
        raise InputError(f"{path} holds no DICOM images. {hint}")
    if (header := read_header(path)) is None:
        if extension(path, _PICTURES):
            raise limits.flat(path)
        raise InputError(f"{path} is not a scan. Give a DICOM image or folder, or one of {', '.join(VOLUMES)}.")
    if header.problem:
        raise header.problem
    beside = sorted(file for file in path.parent.iterdir() if file != path and not file.name.startswith("."))
    headers = sorted([header, *filter(None, map(read_header, beside))], key=lambda one: one.path)
    if found := [one for one in sort_into_series(headers) if path in one.files] or sort_into_series([header]):
        return found
    raise _no_volume(header)


def _no_volume(header: Header) -> InputError:
    return header.problem or limits.flat(header.path)


def _listing(shown: list[Series], among: list[Series]) -> str:
    entries = [f"{one.key(among)} ({_summary(one)})" for one in shown[:_LISTED]]
    return "; ".join(entries + ([f"and {len(shown) - _LISTED} more"] if len(shown) > _LISTED else []))


def _summary(series: Series) -> str:
    if not series.slices:
        return "damaged"
    first = series.slices[0]
    across = [abs(first.orientation[axis]) + abs(first.orientation[axis + 3]) for axis in range(3)]
    plane = ("sagittal", "coronal", "axial")[across.index(min(across))]
    size = limits.size_text((len(series.slices), *first.pixels.shape))
    return ", ".join(filter(None, (series.header.modality, _description(series), plane, size)))


def _description(series: Series) -> str:
    """The series description, less the patient's name and ID if someone typed them into it."""
    if not series.slices:
        return ""
    dataset = open_dataset(series.files[0])
    private = re.findall(r"[^\W_]{2,}", f"{dataset.get('PatientName', '')} {dataset.get('PatientID', '')}")
    text = " ".join(str(dataset.get("SeriesDescription") or "").split())
    for word in private:
        text = re.sub(re.escape(word), "*", text, flags=re.IGNORECASE)
    return "".join(filter(str.isprintable, text))
