"""Compressed DICOM pixels."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK
from pydicom import encaps, uid

from OWTEngine.errors import InputError
from OWTEngine.scans.dicom.headers import Slice


def decode(one: Slice) -> np.ndarray:
    """The stored values of a slice."""
    pixels = one.pixels
    if not pixels.compressed:  # the whole file is deflated
        values = np.frombuffer(pydicom.dcmread(one.path).get("PixelData", b""), pixels.dtype)
        return values.reshape(-1, *pixels.shape)[one.frame]
    with one.path.open("rb") as file:
        file.seek(pixels.offset)
        return _with_gdcm(encaps.get_frame(file, one.frame, number_of_frames=pixels.frames), one)


def _with_gdcm(frame: bytes, one: Slice) -> np.ndarray:
    """SimpleITK's GDCM has the codecs, but reads only files, whole, and rescales every frame as it does the first.

    So it is given a scratch file with one frame and nothing else.
    """
    pixels, bare = one.pixels, pydicom.Dataset()
    bare.file_meta = pydicom.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = uid.UID(pixels.syntax)
    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "2.25.1"
    bare.Rows, bare.Columns = pixels.shape
    bare.SamplesPerPixel, bare.PhotometricInterpretation = 1, "MONOCHROME2"
    bare.BitsAllocated, bare.BitsStored, bare.HighBit = 8 * pixels.dtype.itemsize, pixels.bits, pixels.bits - 1
    bare.PixelRepresentation = int(pixels.dtype.kind == "i")
    bare.add_new("PixelData", "OB", encaps.encapsulate([frame]))
    with tempfile.TemporaryDirectory(prefix="owt-") as folder:
        bare.save_as(scratch := Path(folder, "frame.dcm"), enforce_file_format=True)
        try:
            image = SimpleITK.ReadImage(str(scratch), imageIO="GDCMImageIO")
        except RuntimeError as error:
            raise InputError(
                f"{one.path} is damaged, or its compression ({uid.UID(pixels.syntax).name!a}) cannot be decoded. "
                "Export the series again, uncompressed."
            ) from error
    return SimpleITK.GetArrayFromImage(image).reshape(pixels.shape).astype(pixels.dtype, copy=False)
