"""Masks as Slicer's segments."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Grid, bounding_box
from OWTSlicerLib import nodes
from OWTSlicerLib.settings import to_text

type Mask = tuple[Sequence[int], np.ndarray]  # the (k, j, i) at which a box starts, and the mask within it
TABLE = "OWT.Measurements"  # the attribute that holds a segmentation's rows, and marks it as ours
_ORGAN = "OWT.Organ"
_AS_MADE = "OWT.AsMade"
_RUN = "OWT.Run"  # counts up through an organ's segments, however the user orders them
_LABELMAP = "Binary labelmap"
_counts: dict[tuple[int, int], int] = {}  # of voxels, by a label map's time stamp, which no other shares, and label


def find(volume: Any) -> Any:
    """The segmentation that holds the volume's results."""
    return next((node for node in _ours() if volume and _volume_of(node) is volume), None)


def for_results(volume: Any, transform_id: str | None, grid: Grid) -> Any:
    """The volume's segmentation, for masks on ``grid`` under that transform.

    One that lies under another transform, or holds no label maps, is left as it is, and a new one is started.
    """
    node = find(volume)
    if node and (
        node.GetTransformNodeID() != transform_id or node.GetSegmentation().GetSourceRepresentationName() != _LABELMAP
    ):
        release(volume)
    if (node := find(volume)) is None:
        name = slicer.mrmlScene.GenerateUniqueName(f"{volume.GetName()} organs (OWT)")
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
        node.SetAttribute(TABLE, to_text({}))
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetOpacity2DFill(0.2)  # the scan must stay readable, to check the segments against
        node.SetAndObserveTransformNodeID(transform_id)
        node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), volume.GetID())
        converter = slicer.vtkSegmentationConverter
        extent = [end for side in grid.shape[::-1] for end in (0, side - 1)]
        geometry = converter.SerializeImageGeometry(slicer.util.vtkMatrixFromArray(grid.affine), extent)
        node.GetSegmentation().SetConversionParameter(converter.GetReferenceImageGeometryParameterName(), geometry)
        # Surface nets, with their own smoothing, hold Slicer up for a fifth of the time that the default does.
        node.GetSegmentation().SetConversionParameter("Conversion method", "1")
        node.GetSegmentation().SetConversionParameter("SurfaceNets smoothing", "1")
    node.SetDisplayVisibility(True)
    return node


def release(volume: Any) -> None:
    """Hide the volume's segmentation and never change it again."""
    if node := find(volume):
        node.RemoveAttribute(TABLE)
        node.SetDisplayVisibility(False)


def show_only(volume: Any) -> None:
    """So that one patient's organs are not drawn over another's scan."""
    for node in _ours():
        node.SetDisplayVisibility(_volume_of(node) is volume)


def latest(node: Any, organ: str) -> Any:
    """The segment that the organ's last run made or, if the user has deleted that, the last of its others."""
    segments = list(_of_organ(node, organ).values())
    return max(reversed(segments), key=lambda segment: int(_tag(segment, _RUN) or 0), default=None)


def millilitres(segment: Any) -> float | None:
    """Before any transform; None for a segment that has no label map."""
    if (image := segment.GetRepresentation(_LABELMAP)) is None:
        return None
    if (key := (image.GetMTime(), segment.GetLabelValue())) not in _counts:
        _counts[key] = 0 if image.IsEmpty() else int(np.count_nonzero(_inside(segment)))
    matrix = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    return _counts[key] * abs(matrix.Determinant()) / 1000


def put(node: Any, organ: Organ, mask: Mask | None, affine: np.ndarray) -> list[str]:
    """Replace the organ's untouched segment. Returns the names of its edited segments, which all stay."""
    segmentation = node.GetSegmentation()
    kept = []
    index = None
    for identifier, segment in _of_organ(node, organ.name).items():
        if index is None and _tag(segment, _AS_MADE) == _fingerprint(segment):
            index = segmentation.GetSegmentIndex(identifier)
            segmentation.RemoveSegment(identifier)
        else:
            kept.append(segment.GetName())
    if mask:
        segment = _segment(organ, mask, affine)
        names = {segmentation.GetSegment(identifier).GetName() for identifier in segmentation.GetSegmentIDs()}
        for number in count(2):
            if segment.GetName() not in names:
                break
            segment.SetName(f"{organ.title} ({number})")
        earlier = latest(node, organ.name)
        segment.SetTag(_RUN, str(int(_tag(earlier, _RUN) or 0) + 1 if earlier else 0))
        segment.SetTag(_ORGAN, organ.name)
        segment.SetTag(_AS_MADE, _fingerprint(segment))
        before = segmentation.GetNthSegmentID(index) if index is not None and index < len(names) else ""
        segmentation.AddSegment(segment, "" if segmentation.GetSegment(organ.name) else organ.name, before)
    return kept


def start_preview() -> None:
    """A segmentation for outlines in the slice views, which no editor lists and no scene saves."""
    display = nodes.make("preview", "vtkMRMLSegmentationNode", hidden=True).GetDisplayNode()
    display.SetVisibility2DFill(False)
    display.SetSliceIntersectionThickness(3)


def end_preview() -> None:
    nodes.remove("preview")


def outline(node: Any, organs: Sequence[Organ], masks: Mapping[str, Mask], affine: np.ndarray) -> None:
    with slicer.util.NodeModify(node):
        node.GetSegmentation().RemoveAllSegments()
        for organ in organs:
            if organ.name in masks:
                node.GetSegmentation().AddSegment(_segment(organ, masks[organ.name], affine), organ.name)


def _segment(organ: Organ, mask: Mask, affine: np.ndarray) -> Any:
    start, voxels = mask
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(affine))
    image.SetExtent([end for axis in (2, 1, 0) for end in (start[axis], start[axis] + voxels.shape[axis] - 1)])
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(voxels.ravel(), deep=True))
    segment = slicer.vtkSegment()
    segment.SetName(organ.title)
    segment.SetColor(*(channel / 255 for channel in organ.colour))
    segment.SetTerminology(organ.terminology)
    segment.AddRepresentation(_LABELMAP, image)
    return segment


def _fingerprint(segment: Any) -> str:
    """Changes with what a user can do to a segment, but not when Slicer merges, pads, saves or loads label maps."""
    image = segment.GetRepresentation(_LABELMAP)
    if image is None or image.IsEmpty():
        return "empty"
    inside = _inside(segment)
    if (box := bounding_box(inside)) is None:
        return "empty"
    matrix = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    corner = matrix.MultiplyDoublePoint([*np.add(image.GetExtent()[::2], [side.start for side in box[::-1]]), 1])
    facts = (
        segment.GetName(),
        segment.GetTerminology(),
        [round(255 * channel) for channel in segment.GetColor()],
        slicer.vtkSlicerSegmentationsModuleLogic.GetSegmentStatus(segment),
        [round(10 * value + 0.123) for value in corner],  # the offset keeps round numbers off the rounding's edge
        inside[box].shape,
    )
    return hashlib.sha256(repr(facts).encode() + np.packbits(inside[box]).tobytes()).hexdigest()[:16]


def _inside(segment: Any) -> np.ndarray:
    """The segment's mask within its label map, which other segments may share."""
    image = segment.GetRepresentation(_LABELMAP)
    values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    return values == segment.GetLabelValue()


def _tag(segment: Any, name: str) -> str:
    value = vtk.reference("")
    segment.GetTag(name, value)
    return str(value)


def _of_organ(node: Any, organ: str) -> dict[str, Any]:
    segmentation = node.GetSegmentation()
    segments = {identifier: segmentation.GetSegment(identifier) for identifier in segmentation.GetSegmentIDs()}
    return {identifier: segment for identifier, segment in segments.items() if _tag(segment, _ORGAN) == organ}


def _ours() -> list[Any]:
    return [node for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode") if node.GetAttribute(TABLE)]


def _volume_of(node: Any) -> Any:
    return node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
