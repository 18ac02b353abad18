"""Masks as segments, and the table that goes with them."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from OWTEngine.organs import Organ
from OWTEngine.scans.scan import bounding_box
from OWTSlicerLib import nodes
from OWTSlicerLib.settings import from_text, to_text

Mask = tuple[Sequence[int], np.ndarray]  # the (k, j, i) at which a box starts, and the mask within it
_TABLE = "OWT.Measurements"
_ORGAN, _AS_MADE = "OWT.Organ", "OWT.AsMade"
_LABELMAP = "Binary labelmap"


def find(volume: Any) -> Any:
    """The segmentation that holds the volume's results."""
    return next((node for node in _ours() if volume and _volume_of(node) is volume), None)


def for_results(volume: Any) -> Any:
    """The volume's segmentation. One that no longer lies on the volume, or holds no label maps, is left as it is."""
    node = find(volume)
    if node and (
        node.GetTransformNodeID() != volume.GetTransformNodeID()
        or node.GetSegmentation().GetSourceRepresentationName() != _LABELMAP
    ):
        release(volume)
    if (node := find(volume)) is None:
        name = slicer.mrmlScene.GenerateUniqueName(f"{volume.GetName()} organs (OWT)")
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
        node.SetAttribute(_TABLE, to_text({}))
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetOpacity2DFill(0.2)  # the scan must stay readable, to check the segments against
        node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
        node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
        # Surface nets, with their own smoothing, hold Slicer up for a fifth of the time that the default does.
        node.GetSegmentation().SetConversionParameter("Conversion method", "1")
        node.GetSegmentation().SetConversionParameter("SurfaceNets smoothing", "1")
    node.SetDisplayVisibility(True)
    return node


def release(volume: Any) -> None:
    """Hide the volume's segmentation and never change it again."""
    if node := find(volume):
        node.RemoveAttribute(_TABLE)
        node.SetDisplayVisibility(False)


def show_only(volume: Any) -> None:
    """So that one patient's organs are not drawn over another's scan."""
    for node in _ours():
        node.SetDisplayVisibility(_volume_of(node) is volume)


def table(node: Any) -> list[dict[str, Any]]:
    return from_text(node.GetAttribute(_TABLE)).get("rows", []) if node else []


def put(node: Any, organ: Organ, mask: Mask | None, affine: np.ndarray, row: dict[str, Any]) -> list[str]:
    """Replace the organ's untouched segment and its row. Returns the names of its edited segments, which all stay."""
    segmentation, kept, index = node.GetSegmentation(), [], None
    for identifier in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(identifier)
        if _tag(segment, _ORGAN) != organ.name:
            continue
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
        segment.SetTag(_ORGAN, organ.name)
        segment.SetTag(_AS_MADE, _fingerprint(segment))
        before = segmentation.GetNthSegmentID(index) if index is not None and index < len(names) else ""
        segmentation.AddSegment(segment, "" if segmentation.GetSegment(organ.name) else organ.name, before)
    rows = [other for other in table(node) if other["organ"] != organ.name] + [row]
    node.SetAttribute(_TABLE, to_text({"rows": sorted(rows, key=lambda other: other["label"])}))
    return kept


def start_preview() -> None:
    """A segmentation for outlines in the slice views, which no editor lists and no scene saves."""
    display = nodes.make("preview", "vtkMRMLSegmentationNode", hidden=True).GetDisplayNode()
    display.SetVisibility2DFill(False)
    display.SetSliceIntersectionThickness(3)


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
    values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    inside = values == segment.GetLabelValue()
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


def _tag(segment: Any, name: str) -> str:
    value = vtk.reference("")
    segment.GetTag(name, value)
    return str(value)


def _ours() -> list[Any]:
    return [node for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode") if node.GetAttribute(_TABLE)]


def _volume_of(node: Any) -> Any:
    return node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
