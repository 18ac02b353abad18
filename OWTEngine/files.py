"""Writes that either finish or leave nothing, and that spare the user's own files."""

import hashlib
import os
import shutil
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
def replacing(paths: Sequence[Path], overwrite: bool) -> Iterator[None]:
    """Run a block that writes ``paths``, unless that would replace what OWTEngine did not write, or what was edited.

    Our own files are known by their digests, which the user's cache keeps as the names of empty files. That works for
    every format, follows a file that is moved, and leaves nothing beside the results.
    """
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path.home can raise)
    written = Path(cache, "OWTEngine", "written")
    for path in paths:
        target = path.resolve()  # "new/../mask.nii" does not exist until its folders are made
        at_stake = not overwrite and target.is_file() and target.stat().st_size
        if at_stake and not os.path.exists(written / file_digest(target)):  # noqa: PTH110 (Path.exists can raise)
            raise InputError(
                f"{path} is there already, and OWTEngine does not know it as its own unedited result. "
                "Choose another name, or add --overwrite to replace it."
            )
    yield
    with suppress(OSError):  # without a cache, replacing these files will take --overwrite
        written.mkdir(parents=True, exist_ok=True)
        for path in paths:
            (written / file_digest(path)).touch()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(facts: object) -> str:
    """The SHA-256 of texts and numbers, alone or in lists and tuples."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
