"""A NIfTI, NRRD or MetaImage file whose header has been read, and whose voxels have not."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from isal.igzip_lib import IsalError

from OWTEngine.scans import limits
from OWTEngine.scans.scan import Grid

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # takes RAS to LPS, and back
_DAMAGE: tuple[Any, ...] = (EOFError, ValueError, LookupError, OverflowError, RuntimeError, zlib.error, IsalError)


@dataclass(frozen=True, eq=False)
class Stored:
    grid: Grid
    planes: Callable[[int], Iterable[np.ndarray]]  # of the frame with that number, in real units
    data_file: Path  # where the voxels are; the header's own file if they are spread over several
    frames: int = 1
    coloured: bool = False  # whether the frames are the channels of a colour picture
    description: str = ""
    fields: Mapping[str, str] = field(default_factory=dict)  # the header's key/value pairs
    notes: tuple[str, ...] = ()


@contextmanager
def reading(path: Path, *more: type[Exception]) -> Iterator[None]:
    """Turn what a library raises on a bad file into the user's error. ``more`` are that library's own kinds."""
    try:
        yield
    except OSError as error:
        raise (limits.unreadable(path, error) if error.filename else limits.damaged(path)) from error
    except (*_DAMAGE, *more) as error:
        raise limits.damaged(path) from error


def affine_from(axes: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """``axes`` holds one step along i, j and k in its rows."""
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(axes)
    affine[:3, 3] = origin
    return affine
