"""The values of DICOM slices, in real units."""

import struct
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from OWTEngine.scans.dicom.archives import open_file
from OWTEngine.scans.dicom.elements import DEFLATED
from OWTEngine.scans.dicom.headers import Pixels, Slice, open_dataset
from OWTEngine.scans.stored import reading
from OWTEngine.scans.values import rescale

_BAD_LUT = (AttributeError, TypeError, struct.error)  # what pydicom raises on one
_AIR = -1024
_DENSEST = 3071  # HU, the top of the 12-bit scale
_AIR_TO_TISSUE = (-1100, 300)  # HU, where nearly all of a CT's pixels lie


def read_planes(slices: Sequence[Slice], modality: str) -> Iterator[np.ndarray]:
    """The picture of each slice: Hounsfield units for a CT, and never a negative of it."""
    invert = modality != "CT" or _is_stored_inverted(slices[len(slices) // 2])

    def plane(one: Slice) -> np.ndarray:
        real = partial(_real, one=one, invert=invert and one.pixels.inverted)
        with reading(one.path, *_BAD_LUT):
            return _without_padding(_stored(one), real, one.pixels, modality)

    if slices[0].pixels.compressed:
        with ThreadPoolExecutor(4) as pool:
            yield from pool.map(plane, slices)
    else:
        yield from map(plane, slices)


def _stored(one: Slice) -> np.ndarray:
    pixels = one.pixels
    if pixels.compressed or pixels.syntax == DEFLATED:
        from OWTEngine.scans.dicom.codecs import decode

        return _trim(decode(one), pixels)
    size = pixels.shape[0] * pixels.shape[1] * pixels.dtype.itemsize
    with open_file(one.path, whole=True) as file:
        file.seek(pixels.offset + one.frame * size)
        return _trim(np.frombuffer(file.read(size), pixels.dtype).reshape(pixels.shape), pixels)


def _trim(stored: np.ndarray, pixels: Pixels) -> np.ndarray:
    """Clear the bits above those stored, which may hold overlays, and extend the sign into them."""
    spare = 8 * pixels.dtype.itemsize - pixels.bits
    return stored << spare >> spare if spare > 0 else stored


def _real(stored: np.ndarray, one: Slice, invert: bool) -> np.ndarray:
    """A negative is turned within the range of its bits, as ITK turns it."""
    if one.pixels.has_lut:
        from pydicom.pixels import apply_modality_lut

        dataset = open_dataset(one.path)
        values = apply_modality_lut(stored.astype(np.int32), dataset)
        return 2 ** dataset.ModalityLUTSequence[0].LUTDescriptor[2] - 1 - values if invert else values
    if invert:
        stored = -stored if stored.dtype.kind == "f" else _trim(~stored, one.pixels)
    return rescale(stored, one.slope, one.intercept)


def _is_stored_inverted(one: Slice) -> bool:
    """A CT that is marked MONOCHROME1 may hold a negative, or Hounsfield units that are only to be shown as one."""
    if not one.pixels.inverted:
        return False
    with reading(one.path, *_BAD_LUT):
        stored = _stored(one)
        plain, turned = (np.histogram(_real(stored, one, invert), _AIR_TO_TISSUE)[0][0] for invert in (False, True))
    return bool(turned > plain)


def _without_padding(
    stored: np.ndarray, to_real: Callable[[np.ndarray], np.ndarray], pixels: Pixels, modality: str
) -> np.ndarray:
    values = to_real(stored)
    if not pixels.padding:
        return values
    ends = _trim(np.array(pixels.padding).astype(stored.dtype), pixels)  # writers mix up signed and unsigned
    real = to_real(ends)
    empty = _AIR if modality == "CT" else 0
    if (real <= _AIR).all() if modality == "CT" else (real == 0).all():
        return values
    padded = (stored >= ends.min()) & (stored <= ends.max())
    if modality == "CT" and real.min() <= _DENSEST:  # tissue has this value too, so only the edges are padding
        padded = np.logical_and.accumulate(padded, axis=1) | np.logical_and.accumulate(padded[:, ::-1], axis=1)[:, ::-1]
    return np.where(padded, np.int16(empty), values)
