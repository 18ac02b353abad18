"""What one DICOM file says about its slices."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.dicom.archives import on_disk, open_file
from OWTEngine.scans.dicom.elements import UNDEFINED, Elements, read_elements
from OWTEngine.scans.dicom.tags import read_tags
from OWTEngine.scans.stored import reading

if TYPE_CHECKING:
    from pydicom import Dataset

_NOT_SCANS = ("SEG", "RTDOSE", "RTIMAGE", "SM")
_SCAN_CLASSES = tuple(f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("2", "2.1", "2.2", "4", "4.1", "4.4", "128", "130"))


@dataclass(frozen=True, slots=True)
class Pixels:
    """How a file stores its frames."""

    syntax: str
    compressed: bool
    offset: int
    frames: int
    shape: tuple[int, int]
    dtype: np.dtype
    bits: int
    padding: tuple[int, ...]  # nothing, a value, or the two ends of a range
    inverted: bool  # MONOCHROME1: the lowest value is white
    has_lut: bool  # a table takes the place of slope and intercept


@dataclass(frozen=True, slots=True)
class Slice:
    path: Path
    frame: int  # within the file
    pixels: Pixels
    position: tuple[float, ...]  # LPS
    orientation: tuple[float, ...]  # along a row, then along a column
    spacing: tuple[float, ...]  # between rows, then between columns
    slope: float
    intercept: float
    instance_uid: str
    number: float  # of the instance
    tags: dict[str, str]  # what may tell it from other slices at its position
    order: tuple[float, ...]  # as the scanner counts: time point, echo, acquisition, instance and frame

    @property
    def axes(self) -> np.ndarray:
        """One pixel's step along a row, then along a column, in LPS millimetres."""
        return np.reshape(self.orientation, (2, 3)) * np.array(self.spacing)[::-1, None]


@dataclass(frozen=True, slots=True)
class Header:
    path: Path
    uid: str = ""  # of the series
    number: str = ""
    modality: str = ""
    owner: int = 0  # a hash of patient and study, since anonymisers have been known to reuse series UIDs; 0 without
    images: int = 0  # the frames that it claims, placed or not; none for a localiser
    coloured: bool = False
    slices: tuple[Slice, ...] = ()
    problem: InputError | None = None  # why it has no slices
    broken: bool = False  # it should have had some, so its series cannot be trusted


def open_dataset(path: Path) -> "Dataset":
    """The whole header, with its text decoded."""
    import pydicom

    with reading(path), open_file(path) as file:
        return pydicom.dcmread(file, stop_before_pixels=True, force=True)


def read_header(path: Path) -> Header | None:
    """None for a file that is no DICOM image."""
    try:
        with reading(path):
            found = read_elements(path) if on_disk(path).is_file() else None
    except InputError as error:
        return Header(path, problem=error, broken=True)
    if found is None or (modality := found.text("Modality")) in _NOT_SCANS:
        return None
    owner = hash(found.text("PatientID") + found.text("StudyInstanceUID"))
    frames = found.text("NumberOfFrames")
    images = 0 if _is_localiser(found) else int(frames) if frames.isdecimal() else 1
    number = _printable(found.text("SeriesNumber"))
    series = found.text("SeriesInstanceUID"), number, _printable(modality), owner, images, _is_coloured(found)
    kind = found.text("MediaStorageSOPClassUID") or found.text("SOPClassUID")
    if not found.pixels and kind and kind not in _SCAN_CLASSES:
        return None
    try:
        return Header(path, *series, slices=_slices(found, path))
    except _Unplaced:
        original = kind in _SCAN_CLASSES and "DERIVED" not in found.text("ImageType")
        return Header(path, *series, problem=limits.unoriented(path), broken=original)
    except InputError as error:
        return Header(path, *series, problem=error)
    except (ValueError, TypeError, OverflowError):
        return Header(path, *series, problem=limits.damaged(path), broken=True)


class _Unplaced(Exception):
    """An image without a position, an orientation or a pixel spacing."""


def _printable(text: str) -> str:
    return text[:16] if text.isprintable() else ""


def _is_localiser(found: Elements) -> bool:
    return "LOCALIZER" in found.text("ImageType")


def _is_coloured(found: Elements) -> bool:
    return found.text("PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2", "")


def _slices(found: Elements, path: Path) -> tuple[Slice, ...]:
    if _is_localiser(found):
        raise InputError(f"{path} is a 2D localiser, not a volume. Give the folder of the CT or MR series.")
    if "MOSAIC" in found.text("ImageType"):
        raise InputError(f"{path} is a mosaic of slices. Convert it to NIfTI first, for example with dcm2niix.")
    if found.cut_short or not found.pixels:
        raise ValueError("no pixels")
    if _is_coloured(found):
        raise limits.coloured(path)
    per_frame = found.sequences.get("PerFrameFunctionalGroupsSequence") or [Elements()]
    shared = found.sequences.get("SharedFunctionalGroupsSequence", [])
    if len(per_frame) != found.number("NumberOfFrames", 1):
        raise _Unplaced
    pixels = _pixels(found, *found.pixels, len(per_frame), path)
    return tuple(_slice(found, [groups, *shared], path, frame, pixels) for frame, groups in enumerate(per_frame))


def _slice(found: Elements, groups: list[Elements], path: Path, frame: int, pixels: Pixels) -> Slice:
    def holder(sequence: str) -> Elements:
        """Enhanced files keep in functional groups what classic files keep at the top."""
        for group in groups:
            if items := group.sequences.get(sequence):
                return items[0]
        return found

    position = holder("PlanePositionSequence").numbers("ImagePositionPatient")
    orientation = holder("PlaneOrientationSequence").numbers("ImageOrientationPatient")
    spacing = holder("PixelMeasuresSequence").numbers("PixelSpacing")
    if (len(position), len(orientation), len(spacing)) != (3, 6, 2) or not any(orientation):
        raise _Unplaced
    rescale = holder("PixelValueTransformationSequence")
    slope = rescale.number("RescaleSlope") or 1.0
    intercept = rescale.number("RescaleIntercept")
    if not math.isfinite(sum((*position, *orientation, *spacing, slope, intercept))):
        raise ValueError("not a number")
    number = found.number("InstanceNumber")
    order = (
        holder("FrameContentSequence").integer("TemporalPositionIndex"),
        *map(found.number, ("TemporalPositionIdentifier", "EchoNumbers", "AcquisitionNumber")),
        number,
        frame,
    )
    uid = found.text("SOPInstanceUID")
    tags = read_tags(found, holder)
    return Slice(path, frame, pixels, position, orientation, spacing, slope, intercept, uid, number, tags, order)


def _pixels(found: Elements, offset: int, length: int, frames: int, path: Path) -> Pixels:
    signed = bool(found.integer("PixelRepresentation"))
    shape = (found.integer("Rows"), found.integer("Columns"))
    kind = "f" if found.floating else "ui"[signed]
    dtype = np.dtype(f"{'<' if found.order == 'little' else '>'}{kind}{found.integer('BitsAllocated') // 8}")
    limits.check_size((frames, *shape), path)
    if length < frames * math.prod(shape) * dtype.itemsize:
        raise ValueError("too few pixels")
    ends = [key for key in ("PixelPaddingValue", "PixelPaddingRangeLimit") if found.values.get(key)]
    return Pixels(
        found.text("TransferSyntaxUID"),
        length == UNDEFINED,
        offset,
        frames,
        shape,
        dtype,
        found.integer("BitsStored") or 8 * dtype.itemsize,
        tuple(found.integer(key, signed) for key in ends),
        inverted=found.text("PhotometricInterpretation") == "MONOCHROME1",
        has_lut=bool(found.sequences.get("ModalityLUTSequence")),
    )
