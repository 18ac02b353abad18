"""What one DICOM file says about its slices."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from OWTEngine.errors import InputError
from OWTEngine.scans import limits

_PIXEL_DATA, _FLOAT_PIXEL_DATA = 0x7FE00010, 0x7FE00008
_NOT_SCANS = ("SEG", "RTDOSE", "RTIMAGE", "SM")
_SCAN_CLASSES = tuple(f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("2", "2.1", "2.2", "4", "4.1", "4.4", "128", "130"))


@dataclass(frozen=True, slots=True)
class Pixels:
    """How a file stores its frames."""

    syntax: UID
    offset: int
    frames: int
    shape: tuple[int, int]
    dtype: np.dtype
    bits: int
    padding: tuple[int, ...]  # nothing, a value, or the two ends of a range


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
    phase: tuple[float, ...]  # time point, echo and acquisition: what tells slices at one position apart
    number: float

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
    owner: int = 0  # a hash of patient and study, since anonymisers have been known to reuse series UIDs
    slices: tuple[Slice, ...] = ()
    problem: InputError | None = None  # why it has no slices
    broken: bool = False  # it should have had some, so its series cannot be trusted


def open_dataset(path: Path) -> Dataset | None:
    """The header, with large values left in the file; None if the file is not DICOM."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(132)
        if start[128:] != b"DICM" and not (start[:2] in (b"\x02\0", b"\x08\0") and start[3:4] == b"\0"):
            return None  # old files have no preamble and begin with their first element
        file.seek(0)
        return pydicom.dcmread(file, defer_size=1024, force=True)


def read_header(path: Path) -> Header | None:
    """None for a file that is no DICOM image."""
    series = ("", "", "", 0)
    try:
        if (dataset := open_dataset(path)) is None:
            return None
        uid, number, modality = (
            str(_value(dataset, key, "")) for key in ("SeriesInstanceUID", "SeriesNumber", "Modality")
        )
        series = uid, number, modality, hash((str(dataset.get("PatientID")), dataset.get("StudyInstanceUID")))
        if modality in _NOT_SCANS:
            return None
        kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        if _PIXEL_DATA not in dataset and _FLOAT_PIXEL_DATA not in dataset:
            cut_short = kind in _SCAN_CLASSES or (dataset.preamble is not None and not dataset)
            return Header(path, *series, problem=limits.damaged(path), broken=True) if cut_short else None
        try:
            return Header(path, *series, slices=_slices(dataset, path))
        except _Unplaced:
            original = kind in _SCAN_CLASSES and "DERIVED" not in _value(dataset, "ImageType", ())
            return Header(path, *series, problem=limits.unoriented(path), broken=original)
    except InputError as error:
        return Header(path, *series, problem=error)
    except Exception as error:  # pydicom raises many kinds on a damaged file
        problem = limits.unreadable(path, error) if isinstance(error, PermissionError) else limits.damaged(path)
        return Header(path, *series, problem=problem, broken=True)


class _Unplaced(Exception):
    """An image without a position, an orientation or a pixel spacing."""


def _value(dataset: Dataset, keyword: str, default: Any) -> Any:
    value = dataset.get(keyword)
    return default if value is None or value == "" else value


def _numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    """The numbers in a text element. Splitting the bytes is several times faster than pydicom's conversion."""
    element = dataset.get_item(keyword)
    value = element.value if element is not None else None
    if isinstance(value, bytes):
        return tuple(float(part) for part in value.strip(b" \0").split(b"\\") if part)
    return () if value in (None, "") else tuple(map(float, value if isinstance(value, MultiValue) else [value]))


def _slices(dataset: Dataset, path: Path) -> tuple[Slice, ...]:
    image_type = _value(dataset, "ImageType", ())
    if "LOCALIZER" in image_type:
        raise InputError(f"{path} is a 2D localiser, not a volume. Give the folder of the CT or MR series.")
    if "MOSAIC" in image_type:
        raise InputError(f"{path} is a mosaic of slices. Convert it to NIfTI first, for example with dcm2niix.")
    if not _value(dataset, "PhotometricInterpretation", "MONOCHROME2").startswith("MONOCHROME"):
        raise limits.coloured(path)
    pixels = _pixels(dataset)
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    if len(per_frame) != pixels.frames:
        raise _Unplaced
    return tuple(_slice(dataset, (groups, shared), path, frame, pixels) for frame, groups in enumerate(per_frame))


def _slice(dataset: Dataset, groups: tuple[Dataset, Dataset], path: Path, frame: int, pixels: Pixels) -> Slice:
    def holder(sequence: str) -> Dataset:
        """Enhanced files keep in functional groups what classic files keep at the top."""
        return next((group.get(sequence)[0] for group in groups if group and group.get(sequence)), dataset)

    def number(where: Dataset, keyword: str, default: float = 0.0) -> float:
        return (_numbers(where, keyword) or (default,))[0]

    position = _numbers(holder("PlanePositionSequence"), "ImagePositionPatient")
    orientation = _numbers(holder("PlaneOrientationSequence"), "ImageOrientationPatient")
    spacing = _numbers(holder("PixelMeasuresSequence"), "PixelSpacing")
    if (len(position), len(orientation), len(spacing)) != (3, 6, 2) or not any(orientation):
        raise _Unplaced
    rescale = holder("PixelValueTransformationSequence")
    slope, intercept = number(rescale, "RescaleSlope") or 1.0, number(rescale, "RescaleIntercept")
    if not np.isfinite([*position, *orientation, *spacing, slope, intercept]).all():
        raise ValueError("not a number")
    phase = (
        _value(holder("FrameContentSequence"), "TemporalPositionIndex", 0),
        *(number(dataset, key) for key in ("TemporalPositionIdentifier", "EchoNumbers", "AcquisitionNumber")),
    )
    uid = str(_value(dataset, "SOPInstanceUID", ""))
    return Slice(
        path,
        frame,
        pixels,
        position,
        orientation,
        spacing,
        slope,
        intercept,
        uid,
        phase,
        number(dataset, "InstanceNumber"),
    )


def _pixels(dataset: Dataset) -> Pixels:
    implicit, little = dataset.original_encoding
    syntax = dataset.file_meta.get("TransferSyntaxUID") or (
        ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    )
    whole = _PIXEL_DATA in dataset
    element = dataset.get_item(_PIXEL_DATA if whole else _FLOAT_PIXEL_DATA, keep_deferred=True)
    assert isinstance(element, RawDataElement)
    kind = "ui"[_value(dataset, "PixelRepresentation", 0)] if whole else "f"
    dtype = np.dtype(f"{'<' if little else '>'}{kind}{dataset.BitsAllocated // 8}")
    frames, shape = int(_value(dataset, "NumberOfFrames", 1)), (dataset.Rows, dataset.Columns)
    if element.length < frames * shape[0] * shape[1] * dtype.itemsize and element.length != 0xFFFFFFFF:
        limits.check_size((frames, *shape), Path(str(dataset.filename)))
        raise EOFError
    ends = (dataset.get(key) for key in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    padding = tuple(end for end in ends if isinstance(end, int))
    return Pixels(
        syntax, element.value_tell, frames, shape, dtype, _value(dataset, "BitsStored", 8 * dtype.itemsize), padding
    )
