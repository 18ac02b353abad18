"""Writes that either finish or leave nothing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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
