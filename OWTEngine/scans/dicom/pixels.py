"""The values of DICOM slices, in real units."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pydicom
from pydicom import encaps, uid

from OWTEngine.errors import InputError
from OWTEngine.scans.dicom.headers import Pixels, Slice
from OWTEngine.scans.stored import reading
from OWTEngine.scans.values import rescale

_AIR = -1024
_DENSEST = 3071  # HU, the top of the 12-bit scale
_NATIVE = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)


def read_planes(slices: Sequence[Slice], modality: str) -> Iterator[np.ndarray]:
    def plane(one: Slice) -> np.ndarray:
        with reading(one.path):
            stored = _trim(_stored(one), one.pixels)
        return _without_padding(rescale(stored, one.slope, one.intercept), stored, one, modality)

    if slices[0].pixels.syntax in _NATIVE:
        yield from map(plane, slices)
    else:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            yield from pool.map(plane, slices)


def _stored(one: Slice) -> np.ndarray:
    pixels = one.pixels
    size = pixels.shape[0] * pixels.shape[1] * pixels.dtype.itemsize
    if pixels.syntax == uid.DeflatedExplicitVRLittleEndian:
        data = pydicom.dcmread(one.path).PixelData[one.frame * size :][:size]
        return np.frombuffer(data, pixels.dtype).reshape(pixels.shape)
    with one.path.open("rb") as file:
        if pixels.syntax in _NATIVE:
            file.seek(pixels.offset + one.frame * size)
            return np.frombuffer(file.read(size), pixels.dtype).reshape(pixels.shape)
        file.seek(pixels.offset)
        return _decode(encaps.get_frame(file, one.frame, number_of_frames=pixels.frames), one)


def _decode(frame: bytes, one: Slice) -> np.ndarray:
    """SimpleITK's GDCM has the codecs, but reads only files, whole, and rescales every frame as it does the first.

    So it is given a scratch file with one frame and nothing else.
    """
    import SimpleITK

    pixels, bare = one.pixels, pydicom.Dataset()
    bare.file_meta = pydicom.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = pixels.syntax
    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "2.25.1"
    bare.Rows, bare.Columns = pixels.shape
    bare.SamplesPerPixel, bare.PhotometricInterpretation = 1, "MONOCHROME2"
    bare.BitsAllocated, bare.BitsStored, bare.HighBit = 8 * pixels.dtype.itemsize, pixels.bits, pixels.bits - 1
    bare.PixelRepresentation = int(pixels.dtype.kind == "i")
    bare.add_new("PixelData", "OB", encaps.encapsulate([frame]))
    with tempfile.TemporaryDirectory() as folder:
        bare.save_as(scratch := Path(folder, "frame.dcm"), enforce_file_format=True)
        try:
            image = SimpleITK.ReadImage(str(scratch), imageIO="GDCMImageIO")
        except RuntimeError as error:
            raise InputError(
                f"{one.path} is damaged, or its compression ({pixels.syntax.name}) cannot be decoded. "
                "Export the series again, uncompressed."
            ) from error
    return SimpleITK.GetArrayFromImage(image).reshape(pixels.shape).astype(pixels.dtype, copy=False)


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
