"""The values of DICOM slices, in real units."""

from collections.abc import Iterator, Sequence

import numpy as np

from OWTEngine.scans.dicom.elements import DEFLATED
from OWTEngine.scans.dicom.headers import Pixels, Slice
from OWTEngine.scans.stored import reading
from OWTEngine.scans.values import rescale

_AIR = -1024
_DENSEST = 3071  # HU, the top of the 12-bit scale


def read_planes(slices: Sequence[Slice], modality: str) -> Iterator[np.ndarray]:
    def plane(one: Slice) -> np.ndarray:
        with reading(one.path):
            stored = _trim(_stored(one), one.pixels)
        return _without_padding(rescale(stored, one.slope, one.intercept), stored, one, modality)

    if slices[0].pixels.compressed:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(4) as pool:
            yield from pool.map(plane, slices)
    else:
        yield from map(plane, slices)


def _stored(one: Slice) -> np.ndarray:
    pixels = one.pixels
    if pixels.compressed or pixels.syntax == DEFLATED:
        from OWTEngine.scans.dicom.codecs import decode

        return decode(one)
    size = pixels.shape[0] * pixels.shape[1] * pixels.dtype.itemsize
    with one.path.open("rb") as file:
        file.seek(pixels.offset + one.frame * size)
        return np.frombuffer(file.read(size), pixels.dtype).reshape(pixels.shape)


def _trim(stored: np.ndarray, pixels: Pixels) -> np.ndarray:
    """Clear the bits above those stored, which may hold overlays, and extend the sign into them."""
    spare = 8 * pixels.dtype.itemsize - pixels.bits
    return stored << spare >> spare if spare > 0 else stored


def _without_padding(values: np.ndarray, stored: np.ndarray, one: Slice, modality: str) -> np.ndarray:
    if not one.pixels.padding:
        return values
    ends = _trim(np.array(one.pixels.padding).astype(stored.dtype), one.pixels)  # writers mix up signed and unsigned
    real = rescale(ends, one.slope, one.intercept)
    empty = _AIR if modality == "CT" else 0
    if (real <= _AIR).all() if modality == "CT" else (real == 0).all():
        return values
    padded = (stored >= ends.min()) & (stored <= ends.max())
    if modality == "CT" and real.min() <= _DENSEST:  # tissue has this value too, so only the edges are padding
        padded = np.logical_and.accumulate(padded, axis=1) | np.logical_and.accumulate(padded[:, ::-1], axis=1)[:, ::-1]
    return np.where(padded, np.int16(empty), values)
