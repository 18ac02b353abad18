"""Writes that either finish or leave nothing, and that spare the user's own files."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from OWTEngine.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same name; move it to ``path`` if the block ends without an error."""
    folder = path.parent / f".partial-{os.urandom(6).hex()}"  # tempfile's would leave the file owner-only on Windows
    try:
        folder.mkdir(parents=True)
        yield folder / path.name
        (folder / path.name).replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose a place that you can write to and that has room."
        ) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def result_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """As ``atomic``, but what is replaced must be OWTEngine's own unedited result, or equal to the new one."""
    with atomic(path) as scratch:
        yield scratch
        if not overwrite:
            _check_ours(path, same_as=scratch)
        _remember(scratch)


@contextmanager
def replacing(paths: Sequence[Path], overwrite: bool) -> Iterator[None]:
    """For a block that writes several results: it does not run if one of ``paths`` holds a file of the user's."""
    for path in () if overwrite else paths:
        _check_ours(path)
    yield
    for path in paths:
        _remember(path)


def _check_ours(path: Path, same_as: Path | None = None) -> None:
    target = path.resolve()  # "new/../mask.nii" does not exist until its folders are made
    if target.is_file() and target.stat().st_size:
        digest = file_digest(target)
        with suppress(OSError):
            if (same_as and digest == file_digest(same_as)) or (_receipts() / digest).exists():
                return
        raise InputError(
            f"{path} is there already, and OWTEngine does not know it as its own unedited result. "
            "Choose another name, or add --overwrite to replace it."
        )


def _remember(path: Path) -> None:
    with suppress(OSError):  # then replacing the file with another result will take --overwrite
        (_receipts() / file_digest(path)).touch()


def _receipts() -> Path:
    """A folder with an empty file for each result, named by its digest.

    That works for every format, follows a file that is moved, and leaves nothing beside the results.
    """
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path.home can raise)
    folder = Path(cache, "OWTEngine", "written")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:  # containers and cluster jobs often have no home
        folder = Path(tempfile.gettempdir(), "OWTEngine-written")
        folder.mkdir(exist_ok=True)
    return folder


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(facts: object) -> str:
    """The SHA-256 of texts and numbers, alone or in lists and tuples."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
