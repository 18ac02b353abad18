"""Find the scans in files and folder trees, for commands that take many."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.files import digest
from OWTEngine.scans.dicom.archives import closing_zips, is_zip, members
from OWTEngine.scans.dicom.choose import series_at
from OWTEngine.scans.dicom.elements import read_elements
from OWTEngine.scans.dicom.headers import read_header
from OWTEngine.scans.dicom.series import Series, left_over, sort_into_series
from OWTEngine.scans.dicom.volume import read_series
from OWTEngine.scans.formats import RESULTS, VOLUMES, extension, header_of, open_volume, unread_reason, walk
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan

_NOT_DICOM = (*VOLUMES, ".json", ".csv", ".txt", ".md", ".png", ".stl", ".owt", ".raw", ".zraw")
_DICOM = (".dcm", ".dicom", ".ima")
_NAME_BYTES = 120
_MOST_FRAMES = 1000


@dataclass(frozen=True)
class Source:
    """A scan that has not been read yet. ``read_scan(path, series, frame)`` finds it again later."""

    path: Path  # a volume file, a zip, or the folder of a DICOM series
    series: str | None  # set where the folder holds more than one
    files: tuple[Path, ...]
    name: str  # for output files: without extension, the same on each run, and unique among those found together
    read: Callable[[], Scan] = field(repr=False, compare=False)  # raises InputError if the scan is damaged
    frame: int | None = None  # of a 4D file

    @property
    def key(self) -> str | int | None:
        """What tells it from the other scans at its path."""
        return self.series if self.frame is None else self.frame

    @property
    def title(self) -> str:
        """For a message."""
        if self.frame is not None:
            return f"{self.path} (frame {self.frame})"
        return f"{self.path} (series {self.series})" if self.series else str(self.path)

    @property
    def place(self) -> str:
        """A digest of where it is."""
        return digest((_plain(self.path), self.key))

    def stamp_of_version_1(self) -> str:
        """Changes when any of its files does. Empty if one is missing."""
        with suppress(OSError):
            return digest(sorted((facts.st_size, facts.st_mtime_ns) for facts in map(os.stat, self.files)))
        return ""


def find_scans(paths: Iterable[str | Path], frames: bool = False) -> Iterator[Source]:
    """One source for each volume file and each DICOM series; with ``frames``, one for each frame of a 4D file.

    Within folders, what is no scan is left out: stray and hidden files, localisers, segmentations, OWT's own
    results, and NAME_label beside NAME_image. Whatever else may be a scan and cannot be read, and a
    path that gives nothing, becomes a source whose ``read`` says why.
    """
    found: list[Source] = []
    claimed: set[str] = set()  # a shell pattern names every slice of a series, and folders may lie within each other
    for path in map(Path, paths):
        if _plain(path) not in claimed:
            sources = _in_folder(path) if path.is_dir() else _in_file(path)
            found += [source for source in sources if _plain(source.files[0]) not in claimed]
            claimed.update(_plain(file) for source in sources for file in source.files)
    return iter(_named_apart([one for source in found for one in _frames(source)] if frames else found))


def _frames(source: Source) -> list[Source]:
    with suppress(InputError):  # reported when it is read
        if extension(file := source.files[0]) and 1 < (stored := open_volume(file)).frames <= _MOST_FRAMES:
            digits = len(str(stored.frames - 1))
            return [
                replace(
                    source, name=f"{source.name}_frame{n:0{digits}}", read=partial(read_scan, file, frame=n), frame=n
                )
                for n in range(0 if stored.coloured else stored.frames)
            ] or [source]
    return [source]


def _in_folder(root: Path) -> list[Source]:
    errors: list[OSError] = []
    files = list(walk(root, errors.append))
    sources = [_volume(file, file.parent.relative_to(root).parts) for file in files if _is_scan(file)]
    found, strays = _sort_dicom([file for file in files if not extension(file, _NOT_DICOM)])
    sources += _dicom(found, None, root)
    sources += [source for file in filter(is_zip, files) for source in _in_zip(file, root)]
    sources += [_failing(file, reason) for file, reason in strays.items()]
    for error in errors:
        folder = Path(error.filename)
        sources.append(_failing(folder, f"Cannot open the folder {folder}: {error.strerror}. Check its permissions."))
    if not sources:
        return [_failing(root, f"{root} holds no scans. Give DICOM series, or files ending in {', '.join(VOLUMES)}.")]
    return sorted(sources, key=lambda source: source.files[0])


def _in_file(path: Path) -> list[Source]:
    if extension(header_of(path)):
        return [_volume(header_of(path), ())]
    try:
        return (_in_zip(path, path.parent) if is_zip(path) else []) or _dicom(series_at(path), path, path.parent)
    except InputError as problem:
        return [_failing(path, str(problem))]


def _in_zip(archive: Path, root: Path) -> list[Source]:
    try:
        with closing_zips():
            files = members(archive)
            found, strays = _sort_dicom(files)
    except InputError as problem:
        return [_failing(archive, str(problem))]
    sources = []
    name = "_".join(archive.with_suffix("").relative_to(root).parts)
    for series in found:
        key = _key(series, found)
        sources.append(
            Source(archive, key, (archive,), name + (f"_series{key}" if key else ""), partial(read_series, series))
        )
    if strays or any(extension(file, (*VOLUMES, ".zip")) for file in files):
        failure = _failing(archive, f"{archive} holds scans that cannot be read inside a zip. Unpack it first.")
        sources.append(replace(failure, series="other files" if found else None))
    return sources


def _sort_dicom(files: list[Path]) -> tuple[list[Series], dict[Path, str]]:
    """The series, readable or not; and why the files that are no DICOM, but may be scans, cannot be read."""
    headers = {file: read_header(file) for file in files}
    images = list(filter(None, headers.values()))
    found = sort_into_series(images)
    strays = {}
    folders = {header.path.parent for header in images}
    for file in (file for file, header in headers.items() if header is None):
        if reason := unread_reason(file):
            strays[file] = reason
        elif file.parent not in folders and extension(file, _DICOM) and read_elements(file) is None:
            folders.add(file.parent)
            strays[file] = f"{file} is empty or damaged, and its folder has no DICOM image. Copy the series again."
    return found + left_over(images, found), strays


def _plain(path: Path) -> str:
    return os.path.normpath(path.absolute())


def _failing(path: Path, reason: str) -> Source:
    def read() -> Scan:
        raise InputError(reason)

    return Source(path, None, (path,), path.resolve().stem, read)


def _volume(file: Path, folders: tuple[str, ...]) -> Source:
    stem = file.name[: -len(extension(file) or "")]
    return Source(file, None, (file,), "_".join((*folders, stem)), partial(read_scan, file))


def _is_scan(file: Path) -> bool:
    if not (ending := extension(file)) or extension(file, (".seg.nrrd", ".seg.nhdr")):
        return False
    stem = file.name[: -len(ending)]
    if stem.endswith("_label") and file.with_name(stem.removesuffix("label") + "image" + ending).exists():
        return False
    with suppress(InputError):  # reported when it is read
        return open_volume(file).description not in RESULTS
    return True


def _dicom(found: list[Series], given: Path | None, root: Path) -> list[Source]:
    """Sources named after their path below ``root``. ``given`` is the file that the user named, if any."""
    beneath = defaultdict(list)
    for series in found:
        for folder in (series.folder, *series.folder.parents):
            beneath[folder].append(series)
    sources = []
    for series in found:
        key = _key(series, beneath[series.folder])
        if given is not None and given in series.files:
            path = given
            name = given.stem if len(series.files) == 1 else series.folder.resolve().name
        else:
            path = series.folder
            name = "_".join(path.relative_to(root).parts) or path.resolve().name
        name += f"_series{key}" if key else ""
        sources.append(Source(path, key, series.files_on_disk, name, partial(read_series, series)))
    return sources


def _key(series: Series, among: list[Series]) -> str | None:
    """None if it is alone. Images that make no volume never change the key, and so the name, of one."""
    rivals = [other for other in among if series.left_over or not other.left_over]
    return series.key(rivals) if len(rivals) > 1 else None


def _named_apart(sources: list[Source]) -> list[Source]:
    """All that share a name get a longer one, so that a resumed run never takes one's result for another's."""

    def with_folder(source: Source) -> str:
        return f"{source.path.absolute().parent.resolve().name}_{source.name}"

    def with_digest(source: Source) -> str:
        short = digest((_plain(source.files[0]), source.key))[:8]
        return f"{source.name.encode(errors='replace')[-_NAME_BYTES:].decode(errors='ignore')}_{short}"

    def too_long(source: Source) -> bool:
        return len(source.name.encode(errors="replace")) > _NAME_BYTES

    def renamed(source: Source, name: str) -> Source:
        return replace(source, name=re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", name).lstrip(".") or "scan")

    sources = [renamed(one, with_digest(one) if too_long(one) else one.name) for one in sources]
    for longer in (with_folder, with_digest):
        counts = Counter(one.name.casefold() for one in sources)
        sources = [renamed(one, longer(one)) if counts[one.name.casefold()] > 1 else one for one in sources]
    return sources
