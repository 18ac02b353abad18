"""DICOM files inside a zip are read where they are, so nothing of a patient is unpacked to disk.

Such a file has the path that it would have if the zip were a folder.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.stored import reading

MAX_MEMBER_BYTES = 2 * limits.MAX_VOXELS  # one file is held in memory, unpacked
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_UNPACK = "Unpack it first."


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def on_disk(path: Path) -> Path:
    """The zip that holds a file, or else the file itself."""
    return next(filter(is_zip, path.parents), path) if ".zip" in str(path).lower() else path


def members(archive: Path) -> list[Path]:
    """The files in a zip in name order, without hidden ones."""
    with reading(archive, zipfile.BadZipFile):
        return sorted(_index(archive)[1])


@contextmanager
def open_file(path: Path, whole: bool = False) -> Iterator[IO[bytes]]:
    """A file on disk or in a zip. ``whole`` unpacks it at once: that tests its checksum, and makes seeking quick."""
    if (archive := on_disk(path)) == path:
        with path.open("rb") as file:
            yield file
        return
    with reading(archive, zipfile.BadZipFile):
        opened, entries = _index(archive)
        with io.BytesIO(_unpacked(opened, entries[path])) if whole else opened.open(entries[path]) as member:
            yield member


@contextmanager
def closing_zips() -> Iterator[None]:
    """A zip stays open from one of its files to the next. This lets go of it, for Windows locks an open file."""
    try:
        yield
    finally:
        _unpacked.cache_clear()
        _open.cache_clear()


def _index(archive: Path) -> tuple[zipfile.ZipFile, dict[Path, zipfile.ZipInfo]]:
    facts = archive.stat()
    return _open(archive, (facts.st_ino, facts.st_size, facts.st_mtime_ns))


@lru_cache(maxsize=2)
def _open(archive: Path, version: object) -> tuple[zipfile.ZipFile, dict[Path, zipfile.ZipInfo]]:
    opened = zipfile.ZipFile(archive)
    entries: dict[Path, zipfile.ZipInfo] = {}
    for number, entry in enumerate(opened.infolist()):
        parts = [part for part in re.split(r"[/\\:]", entry.filename) if part.strip(".")]
        if entry.is_dir() or not parts or any(part.startswith(".") for part in parts):
            continue
        if entry.flag_bits & 1:
            raise InputError(f"{archive} has a password. {_UNPACK}")
        if entry.compress_type not in _METHODS:
            raise InputError(f"{archive} is compressed in a way that cannot be read. {_UNPACK}")
        if entry.file_size > MAX_MEMBER_BYTES:
            raise InputError(f"{archive} holds a file beyond the size limit of {MAX_MEMBER_BYTES:,} bytes. {_UNPACK}")
        path = archive.joinpath(*parts)
        entries[path.with_name(f"{path.name}~{number}") if path in entries else path] = entry
    return opened, entries


@lru_cache(maxsize=1)
def _unpacked(opened: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    with opened.open(entry) as member:
        return member.read(entry.file_size)
