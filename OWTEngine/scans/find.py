"""Find the scans in files and folder trees, for commands that take many."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.scans.formats import MASK_DESCRIPTION, PICTURE_DESCRIPTION, VOLUMES, extension, open_volume, walk
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan

_NOT_DICOM = (*VOLUMES, ".json", ".csv", ".txt", ".md", ".png", ".stl", ".owt", ".raw", ".zraw")
_NAME_BYTES = 120


@dataclass(frozen=True)
class Source:
    """A scan that has not been read yet. ``read_scan(path, series)`` finds it again later."""

    path: Path  # a volume file, or the folder of a DICOM series
    series: str | None  # set where the folder holds more than one
    files: tuple[Path, ...]
    name: str  # for output files: without extension, the same on each run, and unique among those found together
    read: Callable[[], Scan] = field(repr=False, compare=False)  # raises InputError if the scan is damaged

    @property
    def title(self) -> str:
        """For a message."""
        return f"{self.path} (series {self.series})" if self.series else str(self.path)

    @property
    def place(self) -> str:
        """A digest of where it is."""
        return _digest((os.path.normpath(self.path.absolute()), self.series))

    def stamp(self) -> str:
        """Changes when any of its files does. Empty if one is missing."""
        with suppress(OSError):
            return _digest(sorted((facts.st_size, facts.st_mtime_ns) for facts in map(os.stat, self.files)))
        return ""


def find_scans(paths: Iterable[str | Path]) -> Iterator[Source]:
    """One source for each volume file and each DICOM series.

    Within folders, what is no scan is left out: stray and hidden files, localisers, segmentations, OWT's own
    results, and NAME_label beside NAME_image. A path that gives nothing becomes a source whose ``read`` says why.
    """
    found: dict[tuple[str, str | None], Source] = {}
    claimed: set[Path] = set()  # a shell pattern names every slice of a series
    for path in map(Path, paths):
        if path not in claimed:
            for source in _in_folder(path) if path.is_dir() else _in_file(path):
                found.setdefault(
                    (os.path.normpath(source.files[0].absolute()), source.series if len(source.files) == 1 else None),
                    source,
                )
                claimed.update(source.files)
    return iter(_named_apart(list(found.values())))


def _in_folder(root: Path) -> list[Source]:
    errors: list[OSError] = []
    files = list(walk(root, errors.append))
    sources = [_volume(file, file.parent.relative_to(root).parts) for file in files if _is_scan(file)]
    if others := [file for file in files if not extension(file, _NOT_DICOM)]:
        sources += _dicom(root, others)
    for error in errors:
        folder = Path(error.filename)
        sources.append(_failing(folder, f"Cannot open the folder {folder}: {error.strerror}. Check its permissions."))
    if not sources:
        return [_failing(root, f"{root} holds no scans. Give DICOM series, or files ending in {', '.join(VOLUMES)}.")]
    return sorted(sources, key=lambda source: source.files[0])


def _in_file(path: Path) -> list[Source]:
    if extension(path):
        return [_volume(path, ())]
    try:
        return _dicom(path, None)
    except InputError as problem:
        return [_failing(path, str(problem))]


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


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
        return open_volume(file).description not in (MASK_DESCRIPTION, PICTURE_DESCRIPTION)
    return True


def _dicom(given: Path, files: list[Path] | None) -> list[Source]:
    """The series among the files of the folder ``given``, or those of the file ``given``."""
    from OWTEngine.scans.dicom.choose import series_at
    from OWTEngine.scans.dicom.headers import read_header
    from OWTEngine.scans.dicom.series import sort_into_series
    from OWTEngine.scans.dicom.volume import read_series

    found = series_at(given) if files is None else sort_into_series(list(filter(None, map(read_header, files))))
    beneath = defaultdict(list)
    for series in found:
        for folder in (series.folder, *series.folder.parents):
            beneath[folder].append(series)
    sources = []
    for series in found:
        among = beneath[series.folder]
        key = series.key(among) if len(among) > 1 else None
        if files is None and given in series.files:
            path, name = given, given.stem if len(series.files) == 1 else series.folder.resolve().name
        else:
            path = series.folder
            name = "_".join(path.relative_to(given if files else given.parent).parts) or path.resolve().name
        name += f"_series{key}" if key else ""
        sources.append(Source(path, key, series.files, name, partial(read_series, series)))
    return sources


def _named_apart(sources: list[Source]) -> list[Source]:
    """All that share a name get a longer one, so that a resumed run never takes one's result for another's."""

    def with_folder(source: Source) -> str:
        return f"{source.path.absolute().parent.resolve().name}_{source.name}"

    def with_digest(source: Source) -> str:
        digest = _digest((os.path.normpath(source.files[0].absolute()), source.series))[:8]
        return f"{source.name.encode(errors='replace')[-_NAME_BYTES:].decode(errors='ignore')}_{digest}"

    def too_long(source: Source) -> bool:
        return len(source.name.encode(errors="replace")) > _NAME_BYTES

    def renamed(source: Source, name: str) -> Source:
        return replace(source, name=re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", name).lstrip(".") or "scan")

    sources = [renamed(one, with_digest(one) if too_long(one) else one.name) for one in sources]
    for longer in (with_folder, with_digest):
        counts = Counter(one.name.casefold() for one in sources)
        sources = [renamed(one, longer(one)) if counts[one.name.casefold()] > 1 else one for one in sources]
    return sources
