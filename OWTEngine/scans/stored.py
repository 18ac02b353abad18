"""What NIfTI, NRRD and MetaImage share: a block of voxels, perhaps compressed, behind a header."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import igzip, igzip_lib

from OWTEngine.scans import limits
from OWTEngine.scans.scan import Grid

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # takes RAS to LPS, and back


@dataclass(frozen=True, eq=False)
class Stored:
    """Where a file's voxels lie and what they mean."""

    data_file: Path
    grid: Grid
    dtype: np.dtype
    compression: str | None = None  # "gzip", "zlib" or "bzip2"
    start: int = 0  # of the stream, in the file
    skip: int = 0  # bytes before the voxels, in the stream
    frames: int = 1
    interleaved: bool = False  # whether the frame is the fastest axis, not the slowest
    slope: float = 1.0
    intercept: float = 0.0
    description: str = ""
    notes: tuple[str, ...] = ()

    def planes(self, frame: int) -> Iterator[np.ndarray]:
        """The stored values of one frame, plane by plane. Reads to the end, where the checksum is."""
        depth, *plane_shape = self.grid.shape
        across, along = (self.frames, 1) if self.interleaved else (1, self.frames)
        limits.check_size((across, *plane_shape), self.data_file)
        size = math.prod(plane_shape) * across * self.dtype.itemsize
        with reading(self.data_file), self.data_file.open("rb") as file:
            file.seek(self.start)
            read = _reader(file, self.compression)
            read(self.skip)
            for index in range(along * depth):
                plane = np.frombuffer(read(size), self.dtype).reshape(*plane_shape, across)
                if self.interleaved or index // depth == frame:
                    yield plane[..., frame if self.interleaved else 0]
            read(1)


def _reader(file: BinaryIO, compression: str | None) -> Callable[[int], bytes]:
    if compression == "gzip":
        return igzip.IGzipFile(fileobj=file, mode="rb").read
    if compression == "bzip2":
        import bz2

        return bz2.BZ2File(file).read
    if compression == "zlib":
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
        inflater.decompress(file.read(), 0)
        return lambda size: b"" if inflater.eof else inflater.decompress(b"", size)
    return file.read


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what a parser raises on a bad file into the user's error."""
    try:
        yield
    except OSError as error:
        raise (limits.unreadable(path, error) if error.filename else limits.damaged(path)) from error
    except (EOFError, ValueError, LookupError, OverflowError, igzip_lib.IsalError) as error:  # type: ignore[misc]
        raise limits.damaged(path) from error


def affine_from(axes: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """``axes`` holds one step along i, j and k in its rows."""
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = np.transpose(axes), origin
    return affine


def write_voxels(file: BinaryIO, voxels: np.ndarray, compress: bool, header: bytes = b"") -> None:
    """Little-endian, plane by plane. ``header`` goes inside the gzip stream."""
    stream = igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) if compress else file
    with stream:
        stream.write(header)
        for plane in voxels:
            stream.write(plane_bytes(plane))


def plane_bytes(plane: np.ndarray) -> memoryview:
    return np.ascontiguousarray(plane, plane.dtype.newbyteorder("<")).data.cast("B")
