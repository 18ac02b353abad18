"""Read what was drawn on a series, slice by slice: a DICOM SEG's frames, or an RTSTRUCT's contours."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.pixels import iter_pixels

from OWTEngine.errors import InputError
from OWTEngine.organs import ORGANS
from OWTEngine.scans import limits
from OWTEngine.scans.contours import fill
from OWTEngine.scans.dicom.archives import closing_zips
from OWTEngine.scans.dicom.elements import UNDEFINED
from OWTEngine.scans.dicom.headers import open_dataset
from OWTEngine.scans.dicom.references import source_series
from OWTEngine.scans.scan import Scan, bounding_box
from OWTEngine.scans.stored import LPS, reading

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_CONTOUR_DATA = 0x30060050
_FAULTS = (AttributeError, TypeError, struct.error, InvalidDicomError, BytesLengthException)
_OFF_SLICE = 0.25  # of a step: a drawing that lies further from every slice was made on another series
_UNNAMED = re.compile(r"(?i)(segment|label|roi)?[ _-]*\d*")

_Shape = tuple[np.ndarray, np.ndarray | None]  # LPS points: a contour, or the corners of a picture, with that picture


def drawn_names(path: Path) -> list[str]:
    """The names of the segments or structures, without reading a frame."""
    with reading(path, *_FAULTS):
        return list(_names(_open(path, stop_before_pixels=True), path).values())


def read_drawn(path: Path, scan: Scan) -> Iterator[tuple[str, np.ndarray]]:
    """Each segment's or structure's name, and its voxels on the scan's grid."""
    with reading(path, *_FAULTS):
        dataset = _open(path)
        names = _names(dataset, path)
        shapes = _frames(dataset) if dataset.Modality == "SEG" else _contours(dataset)
        slices = _Slices(scan, dataset, path, [points for own in shapes.values() for points, _ in own])
        for number, name in names.items():
            yield name, slices.paint(shapes[number])


def _open(path: Path, stop_before_pixels: bool = False) -> Dataset:
    dataset = pydicom.dcmread(path, stop_before_pixels=stop_before_pixels, force=True)
    stored = (one for one in dataset.elements() if isinstance(one, RawDataElement) and one.length != UNDEFINED)
    if "Modality" in dataset and any(len(one.value or b"") < one.length for one in stored):
        raise EOFError  # pydicom gives the part that is there
    return dataset


def _names(dataset: Dataset, path: Path) -> dict[int, str]:
    if dataset.get("Modality") == "SEG":
        segments = [one for one in dataset.SegmentSequence if one.SegmentNumber]  # a label map describes its 0 too
        return {int(one.SegmentNumber): _segment_name(one) for one in segments}
    if dataset.get("Modality") == "RTSTRUCT":
        regions = {int(one.ROINumber): one.get("ROIName") for one in dataset.StructureSetROISequence}
        return {number: str(name or f"structure {number}") for number, name in regions.items()}
    raise InputError(f"{path} is not a mask. Give a NIfTI, NRRD or .seg.nrrd file, a DICOM SEG or an RTSTRUCT.")


def _segment_name(segment: Dataset) -> str:
    """Its label, unless its code says more: "Segment 1" is no name, and "Kidney" has no side."""
    label = str(segment.get("SegmentLabel") or "")
    for kind in segment.get("SegmentedPropertyTypeCodeSequence") or ():
        sides = [one.get("CodeValue") for one in kind.get("SegmentedPropertyTypeModifierCodeSequence") or ()]
        for organ in ORGANS:
            coded = organ.code[0] == kind.get("CodeValue") and (not organ.side or organ.side[0] in sides)
            vague = _UNNAMED.fullmatch(label) or label.casefold() == organ.code[1].casefold()
            if coded and vague and not organ.facts.part_of:  # "Mass" does not say where
                return organ.title
    return label or f"segment {segment.SegmentNumber}"


def _contours(dataset: Dataset) -> dict[int, list[_Shape]]:
    shapes: dict[int, list[_Shape]] = defaultdict(list)
    for region in dataset.ROIContourSequence:
        for contour in region.get("ContourSequence") or ():
            if contour.ContourGeometricType in _CLOSED:
                text = contour.get_item(_CONTOUR_DATA).value  # pydicom would make an object of each number
                points = np.array(text.strip(b" \0").split(b"\\"), float).reshape(-1, 3)
                shapes[int(region.ReferencedROINumber)].append((points, None))
    return shapes


def _frames(dataset: Dataset) -> dict[int, list[_Shape]]:
    """Each picture is cropped to its segment, and comes with the centres of its first pixel and of the two next."""
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    kind = dataset.SegmentationType
    least = dataset.MaximumFractionalValue / 2 if kind == "FRACTIONAL" else 0
    shapes: dict[int, list[_Shape]] = defaultdict(list)
    for groups, frame in zip(dataset.PerFrameFunctionalGroupsSequence, _pictures(dataset), strict=True):
        if (box := bounding_box(frame > least)) is None:
            continue
        groups = Dataset({**shared, **groups})
        directions = np.array(groups.PlaneOrientationSequence[0].ImageOrientationPatient, float).reshape(2, 3)
        steps = directions[::-1] * np.array(groups.PixelMeasuresSequence[0].PixelSpacing, float)[:, None]
        origin = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
        first = origin + np.array([side.start for side in box]) @ steps
        points = np.array([first, *(first + steps * np.array(frame[box].shape)[:, None])])
        if kind == "LABELMAP":
            for number in np.unique(frame[box]):
                shapes[int(number)].append((points, frame[box] == number))
        else:
            number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
            shapes[int(number)].append((points, frame[box] > least))
    return shapes


def _pictures(dataset: Dataset) -> Iterator[np.ndarray]:
    """pydicom fails on binary frames that do not start on a byte."""
    if dataset.BitsAllocated > 1 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        yield from iter_pixels(dataset)
        return
    size = dataset.Rows * dataset.Columns
    packed = np.frombuffer(dataset.PixelData, np.uint8)
    for start in range(0, int(dataset.get("NumberOfFrames", 1)) * size, size):
        bits = np.unpackbits(packed[start // 8 : (start + size + 7) // 8], bitorder="little")
        yield bits[start % 8 :][:size].reshape(dataset.Rows, dataset.Columns)


class _Slices:
    """The slices that were drawn on, within a scan. It may have another axis order, or have been evened out."""

    @closing_zips()
    def __init__(self, scan: Scan, dataset: Dataset, path: Path, drawings: list[np.ndarray]) -> None:
        self._grid = scan.grid
        indices = [self._index(points) for points in drawings]
        self._axis = int(np.max([np.ptp(one, axis=0) for one in indices], 0).argmin()) if indices else 0
        depth = self._grid.shape[self._axis]
        self._levels = np.arange(depth, dtype=float)
        referenced = False
        if (series := source_series(scan)) and self._axis == 0:
            _check_same_frame(dataset, open_dataset(series.files[0]), path)
            referenced = series.header.uid in _referenced_series(dataset)
            self._levels = np.sort(self._index(np.array([one.position for one in series.slices]))[:, 0])
        self._shown = np.abs(np.arange(depth)[:, None] - self._levels).argmin(1)  # the level that each plane shows

        used = [self._level(one) for one in indices]
        astray = any(
            np.abs(one[:, self._axis] - self._levels[n]).max() > _OFF_SLICE
            for one, n in zip(indices, used, strict=True)
        )
        thicker = not referenced and len(set(used)) > 3 and np.diff(sorted(set(used))).min() > 1
        if astray or thicker:
            raise InputError(f"{path.name} was not drawn on this scan's slices. Give the series that it was drawn on.")

    def paint(self, shapes: Iterable[_Shape]) -> np.ndarray:
        inside = np.zeros(self._grid.shape, bool)
        planes = np.moveaxis(inside, self._axis, 0)
        polygons = defaultdict(list)
        for points, picture in shapes:
            index = self._index(points)
            flat = np.delete(index, self._axis, axis=1)
            if picture is None:
                polygons[self._level(index)].append(flat)
            else:
                for plane in np.flatnonzero(self._shown == self._level(index)):
                    _stamp(picture, flat, planes[plane])
        for level, own in polygons.items():
            planes[self._shown == level] = fill(own, planes.shape[1:])
        return inside

    def _index(self, points: np.ndarray) -> np.ndarray:
        if not np.abs(points).max() < 10 * limits.MAX_LENGTH_MM:
            raise ValueError("not a place")
        return self._grid.to_index(points @ LPS[:3, :3])

    def _level(self, index: np.ndarray) -> int:
        return int(np.abs(self._levels - index[:, self._axis].mean()).argmin())


def _stamp(picture: np.ndarray, corners: np.ndarray, plane: np.ndarray) -> None:
    """Set the pixels of ``plane`` whose nearest pixel in the picture is set. ``corners`` are as ``_frames`` gives."""
    steps = (corners[1:] - corners[0]) / np.array(picture.shape)[:, None]
    reach = np.array([*corners, corners[1] + corners[2] - corners[0]]) - steps.sum(0) / 2
    starts = np.ceil(reach.min(0)).clip(0, plane.shape).astype(int)
    stops = np.ceil(reach.max(0)).clip(0, plane.shape).astype(int)
    box = tuple(map(slice, starts, stops))
    rows, columns = (index - first for index, first in zip(np.ogrid[box], corners[0], strict=True))
    back = np.linalg.inv(steps)
    source = [np.rint(rows * back[0, n] + columns * back[1, n]).astype(int) + 1 for n in (0, 1)]
    padded = np.pad(picture, 1)
    plane[box] |= padded[source[0].clip(0, padded.shape[0] - 1), source[1].clip(0, padded.shape[1] - 1)]


def _referenced_series(dataset: Dataset) -> set[str]:
    series = list(dataset.get("ReferencedSeriesSequence") or ())
    for frame in dataset.get("ReferencedFrameOfReferenceSequence") or ():
        for study in frame.get("RTReferencedStudySequence") or ():
            series += study.get("RTReferencedSeriesSequence") or ()
    return {str(one.SeriesInstanceUID) for one in series if one.get("SeriesInstanceUID")}


def _check_same_frame(dataset: Dataset, source: Dataset, path: Path) -> None:
    """Two patients can lie at the same positions. Only the frame of reference tells."""
    holders = [dataset, *(dataset.get("ReferencedFrameOfReferenceSequence") or ())]
    frames = {holder.get("FrameOfReferenceUID") for holder in holders} - {None, ""}
    if frames and source.get("FrameOfReferenceUID") not in (*frames, None, ""):
        raise InputError(f"{path.name} belongs to another scan's frame of reference. Give the series it was drawn on.")
