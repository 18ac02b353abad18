"""Which scan this is, whether its files have changed, and where it is, all without the patient's name."""

import hashlib
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from isal import isal_zlib

from OWTEngine.files import digest
from OWTEngine.scans.find import Source
from OWTEngine.scans.formats import extension
from OWTEngine.scans.scan import Scan

_SAMPLE_BYTES = 2**20  # of a scan's files that a stamp reads: two whole slices of a clinical CT
_HEADER_BYTES = 2**16  # a volume file that is smaller may be a header alone, whose voxels lie in other files
_HIDDEN = re.compile(r"<name [0-9a-f]+>")
_HIDDEN_DIGITS = 16  # with the 8 of version 1 libraries, one archive in a hundred of 10,000 folders has two alike


def content_digest(scan: Scan) -> str:
    """The same only for the same voxels on the same grid, so that one's mask fits the other."""
    planes = [isal_zlib.crc32(np.ascontiguousarray(plane).data) for plane in scan.voxels]  # far quicker than SHA
    place = np.rint(scan.affine * 1000).astype(int).tolist()  # to the micrometre
    return digest((planes, scan.voxels.shape, place))


def fingerprint(scan: Scan) -> str:
    """The same for one scan in any format and axis order: the sums of its planes along R, A and S, and its place."""
    plane = scan.voxels.sum(0, np.int32 if scan.voxels.dtype.itemsize < 4 and scan.voxels.dtype.kind != "f" else float)
    profiles = scan.voxels.sum((1, 2), float), plane.sum(1, float), plane.sum(0, float)
    content = hashlib.sha256()
    for step, profile in sorted(
        zip(scan.affine[:3, 2::-1].T, profiles, strict=True), key=lambda pair: np.abs(pair[0]).argmax()
    ):
        content.update(profile[:: 1 if step[np.abs(step).argmax()] > 0 else -1].astype(np.float32).tobytes())
    corners = np.sort(scan.grid.corners(), 0) + 1 / np.pi  # no round position lies on a boundary of the rounding
    content.update(np.floor(corners).astype("<i8").tobytes())
    return content.hexdigest()


def stamp(source: Source) -> str:
    """While this stays the same, the scan need not be read again. Empty where that cannot be told."""
    with suppress(OSError):
        if extension(source.files[0]) and source.files[0].stat().st_size < _HEADER_BYTES:
            return ""
    files = [file_stamp(path, _SAMPLE_BYTES // len(source.files)) for path in source.files]
    return digest((files, source.key)) if all(files) else ""


def file_stamp(path: Path, sample: int = _SAMPLE_BYTES) -> str:
    """Changes when the file does. Empty if it cannot be read.

    Size and date are not enough, since an archive gives both to all its patients. So it also holds the path, the time
    at which the system last saw the file change, and ``sample`` bytes from its middle.
    """
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            with path.open("rb") as file:
                file.seek(max(status.st_size - sample, 0) // 2)
                middle = isal_zlib.crc32(file.read(sample))
            where = os.path.normpath(path.absolute())
            return digest((where, status.st_size, status.st_mtime_ns, status.st_ctime_ns, middle))
    return ""


def conceal(path: Path) -> str:
    """The absolute path, to be stored. For DICOM, a digest stands for each name in it.

    Exports name their folders after patients in ways that no rule foresees. Only a name that ``reveal`` could not find
    again stays readable: one above the folder that the user gave, whose parent does not list it.
    """
    path = Path(os.path.normpath(path.absolute()))
    if extension(path) and not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir can raise)
        return str(path)
    parts = []
    for one in reversed([path, *path.parents][:-1]):
        unlisted = os.path.exists(one) and hide(one.name) not in _hidden_names(one.parent)  # noqa: PTH110
        parts.append(one.name if unlisted and one.name not in _listed(one.parent) else hide(one.name))
    return str(Path(path.anchor, *parts))


def reveal(stored: str) -> Path:
    """Undo ``conceal`` by looking in the folders. A name that is no longer there stays hidden."""
    if not _HIDDEN.search(stored):
        return Path(stored)
    path = Path()
    for part in Path(stored).parts:
        path /= _hidden_names(path).get(part, part) if _HIDDEN.fullmatch(part) else part
    return path


def hide(name: str, digits: int = _HIDDEN_DIGITS) -> str:
    """What stands for the name of a file or folder in a concealed path."""
    return name if _HIDDEN.fullmatch(name) else f"<name {digest(name)[:digits]}>"


def _hidden_names(folder: Path) -> dict[str, str]:
    with suppress(OSError):
        status = folder.stat()
        return _hidden_names_at(folder, status.st_mtime_ns, status.st_nlink)
    return {}


@lru_cache(maxsize=64)
def _hidden_names_at(folder: Path, *version: int) -> dict[str, str]:
    return {hide(child.name, digits): child.name for child in folder.iterdir() for digits in (8, _HIDDEN_DIGITS)}


def _listed(folder: Path) -> list[str]:
    """Not from the cache: some file systems leave a folder's date alone when it gains a name."""
    with suppress(OSError):
        return [child.name for child in folder.iterdir()]
    return []
