"""Compressed DICOM pixels."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK
from pydicom import encaps, uid

from OWTEngine.errors import InputError
from OWTEngine.scans.dicom.archives import open_file
from OWTEngine.scans.dicom.headers import Slice


def decode(one: Slice) -> np.ndarray:
    """The stored values of a slice."""
    pixels = one.pixels
    with open_file(one.path, whole=True) as file:
        if not pixels.compressed:  # the whole file is deflated
            values = np.frombuffer(pydicom.dcmread(file).get("PixelData", b""), pixels.dtype)
            return values.reshape(-1, *pixels.shape)[one.frame]
        file.seek(pixels.offset)
        frame = encaps.get_frame(file, one.frame, number_of_frames=pixels.frames)
    return _with_gdcm(frame, one)


def _with_gdcm(frame: bytes, one: Slice) -> np.ndarray:
    """SimpleITK's GDCM has the codecs, but reads only files, whole, and rescales every frame as it does the first.

    So it is given a scratch file with one frame and nothing else.
    """
    pixels = one.pixels
    bare = pydicom.Dataset()
    bare.file_meta = pydicom.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = uid.UID(pixels.syntax)
    bare.SOPClassUID = uid.SecondaryCaptureImageStorage
    bare.SOPInstanceUID = "2.25.1"
    bare.Rows, bare.Columns = pixels.shape
    bare.SamplesPerPixel = 1
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.BitsAllocated = 8 * pixels.dtype.itemsize
    bare.BitsStored = pixels.bits
    bare.HighBit = pixels.bits - 1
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
