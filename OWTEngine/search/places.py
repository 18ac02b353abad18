"""Where a scan is and which scan it is, without the patient's name."""

import hashlib
import os
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from OWTEngine.scans.find import Source
from OWTEngine.scans.formats import extension
from OWTEngine.scans.scan import Scan

_HIDDEN = re.compile(r"<name [0-9a-f]{8}>")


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


def conceal(source: Source) -> str:
    """The path, with a short digest for each folder or file that is named after the patient in its DICOM header."""
    patient = "" if extension(source.files[0]) else _patient_name(source.files[0])
    names = _words(patient or "")

    def is_named(part: str) -> bool:
        words = _words(part)
        return any(name in words or (len(name.encode()) > 2 and name in "".join(words)) for name in names)

    anchor, *parts = Path(os.path.normpath(source.path.absolute())).parts
    return str(Path(anchor, *(_hide(part) if patient is None or is_named(part) else part for part in parts)))


def reveal(stored: str) -> Path:
    """Undo ``conceal`` by looking in the folders. A part that is no longer there stays hidden."""
    if not _HIDDEN.search(stored):
        return Path(stored)
    path = Path()
    for part in Path(stored).parts:
        if _HIDDEN.fullmatch(part):
            with suppress(OSError):
                facts = path.stat()
                part = _hidden_names(path, facts.st_mtime_ns, facts.st_nlink).get(part, part)
        path /= part
    return path


@lru_cache(maxsize=64)
def _hidden_names(folder: Path, *version: int) -> dict[str, str]:
    return {_hide(child.name): child.name for child in folder.iterdir()}


def _hide(part: str) -> str:
    return f"<name {hashlib.sha256(ascii(part).encode()).hexdigest()[:8]}>"


def _patient_name(file: Path) -> str | None:
    """None if it cannot be read, and so any part of the path might hold it."""
    import pydicom

    with suppress(Exception):  # pydicom has no error type of its own for a damaged header
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=["PatientName"])
        return str(header.get("PatientName") or "")
    return None


def _words(text: str) -> list[str]:
    """In lower case and without accents. An initial is no word."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    return [word for word in re.findall(r"[^\W\d_]+", plain) if len(word.encode()) > 1]
