"""Masks as Slicer's segments."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import slicer
import vtk

from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Grid
from OWTEngine.worker.outlines import Outline
from OWTSlicerLib import labelmaps, nodes
from OWTSlicerLib.client import Steps
from OWTSlicerLib.settings import to_text

TABLE = "OWT.Measurements"  # the attribute that holds a segmentation's rows, and marks it as ours
_ORGAN = "OWT.Organ"
_ID = "OWT.ID"  # a copy that the user makes has the same tags, and another ID
_OUTLINE = "OWT.Outline"  # the digest of the model's voxels. A segment from the user's file has none
_AS_MADE = "OWT.AsMade"  # that of its name, colour and status too
_RUN = "OWT.Run"  # counts up through an organ's segments, however the user orders them
_SEE_THROUGH = 0.35  # the opacity in 3D of an organ that has lesions


def find(volume: Any) -> Any:
    """The segmentation that holds the volume's results."""
    return next((node for node in _ours() if volume and _volume_of(node) is volume), None)


def for_results(volume: Any, transform_id: str | None, grid: Grid) -> Any:
    """The volume's segmentation, for masks on ``grid`` under that transform.

    One that lies under another transform, or holds no label maps, is left as it is, and a new one is started.
    """
    node = find(volume)
    if node and (node.GetTransformNodeID() != transform_id or not holds_voxels(node)):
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


def holds_voxels(node: Any) -> bool:
    return node.GetSegmentation().GetSourceRepresentationName() == labelmaps.LABELMAP


def each(node: Any) -> dict[str, Any]:
    """The segments by their IDs."""
    segmentation = node.GetSegmentation()
    return {identifier: segmentation.GetSegment(identifier) for identifier in segmentation.GetSegmentIDs()}


def state(node: Any) -> object:
    """Quick to take, and another after any change to the segments' voxels or names."""
    return node, [(identifier, one.GetName(), labelmaps.stamp(one)) for identifier, one in each(node).items()]


def read_all(node: Any) -> Steps[None]:
    """Until the caller's next step, every segment's outline is known."""
    before = None
    while before != (before := state(node)):
        for segment in each(node).values():
            yield from labelmaps.read(segment)
    labelmaps.tidy()


def made_for(identifier: str, segment: Any) -> str:
    """The name of the group that we made the segment for; none for the user's own."""
    return _tag(segment, _ORGAN) if _tag(segment, _ID) in ("", identifier) else ""


def run_of(segment: Any) -> int:
    return int(_tag(segment, _RUN) or 0)


def is_touched(segment: Any) -> bool:
    """Whether its voxels are not the model's. Version 0.1.0 kept no digest of those alone."""
    outline = labelmaps.known(segment)
    return not (outline and (outline.digest == _tag(segment, _OUTLINE) or _is_as_made(segment)))


def put(node: Any, organ: Organ, outline: Outline | None, own: bool = False, solid: bool = True) -> list[str]:
    """Replace the organ's untouched segment. Returns the names of its changed segments, which all stay.

    ``own`` says that the outline is the user's, not the model's. ``solid`` is for a segment that will be shown in 3D.
    """
    segmentation = node.GetSegmentation()
    kept = []
    index = None
    for identifier, segment in _of_organ(node, organ).items():
        if index is None and _is_as_made(segment):
            index = segmentation.GetSegmentIndex(identifier)
            segmentation.RemoveSegment(identifier)
        else:
            kept.append(segment)
    if outline:
        names = {segment.GetName() for segment in each(node).values()}
        titles = (f"{organ.title} ({number})" if number > 1 else organ.title for number in count(1))
        segment = _segment(organ, next(title for title in titles if title not in names), outline)
        segment.SetTag(_RUN, str(max(map(run_of, kept), default=-1) + 1))
        before = segmentation.GetNthSegmentID(index) if index is not None and index < len(each(node)) else ""
        if solid:
            labelmaps.add_surface(segment, outline, segmentation)
        identifier = _add(node, organ, segment, organ.name, own, before)
        if any(map(is_touched, kept)):  # or it would cover the correction
            node.GetDisplayNode().SetSegmentVisibility(identifier, False)
    return [segment.GetName() for segment in kept]


def clear_lesions(node: Any, group: Organ) -> bool:
    """Remove the group's segments, unless the user has changed one. Returns whether none is left."""
    segments = _of_organ(node, group)
    if not all(map(_is_as_made, segments.values())):
        return False
    for identifier in segments:
        node.GetSegmentation().RemoveSegment(identifier)
    return True


def put_lesion(node: Any, group: Organ, number: int, outline: Outline, own: bool = False, solid: bool = True) -> str:
    """Returns the new segment's ID."""
    name = f"{group.name.removesuffix('s')}_{number}"
    segment = _segment(group, name.replace("_", " "), outline)
    if solid:
        labelmaps.add_surface(segment, outline, node.GetSegmentation())
    return _add(node, group, segment, name, own)


def see_through(node: Any, organs: Sequence[str]) -> None:
    for identifier, segment in each(node).items():
        if made_for(identifier, segment) in organs:
            node.GetDisplayNode().SetSegmentOpacity3D(identifier, _SEE_THROUGH)


def start_preview() -> None:
    """A segmentation for outlines in the slice views, which no editor lists and no scene saves."""
    display = nodes.make("preview", "vtkMRMLSegmentationNode", hidden=True).GetDisplayNode()
    display.SetVisibility2DFill(False)
    display.SetSliceIntersectionThickness(3)


def end_preview() -> None:
    nodes.remove("preview")


def outline(node: Any, organs: Sequence[Organ], outlines: Mapping[str, Outline]) -> None:
    with slicer.util.NodeModify(node):
        node.GetSegmentation().RemoveAllSegments()
        for organ in organs:
            if organ.name in outlines:
                node.GetSegmentation().AddSegment(_segment(organ, organ.title, outlines[organ.name]), organ.name)
    labelmaps.tidy()


def _segment(organ: Organ, name: str, outline: Outline) -> Any:
    segment = slicer.vtkSegment()
    segment.SetName(name)
    segment.SetColor(*(channel / 255 for channel in organ.colour))
    segment.SetTerminology(organ.terminology)
    labelmaps.fill(segment, outline)
    return segment


def _add(node: Any, organ: Organ, segment: Any, wanted_id: str, own: bool, before: str = "") -> str:
    segmentation = node.GetSegmentation()
    identifier = segmentation.GenerateUniqueSegmentID() if segmentation.GetSegment(wanted_id) else wanted_id
    segment.SetTag(_ORGAN, organ.name)
    segment.SetTag(_ID, identifier)
    if not own and (outline := labelmaps.known(segment)):
        segment.SetTag(_OUTLINE, outline.digest)
        segment.SetTag(_AS_MADE, _fingerprint(segment, outline))
    segmentation.AddSegment(segment, identifier, before)
    return identifier


def _is_as_made(segment: Any) -> bool:
    outline = labelmaps.known(segment)
    return bool(outline and _tag(segment, _AS_MADE) == _fingerprint(segment, outline))


def _fingerprint(segment: Any, outline: Outline) -> str:
    """Changes with what a user can do to a segment, but not when Slicer merges, pads, saves or loads label maps."""
    facts = (
        segment.GetName(),
        segment.GetTerminology(),
        [round(255 * channel) for channel in segment.GetColor()],
        slicer.vtkSlicerSegmentationsModuleLogic.GetSegmentStatus(segment),
        np.rint(10 * outline.grid.affine[:, 3] + 0.123).astype(int).tolist(),  # off the rounding's edge
        outline.grid.shape,
    )
    return hashlib.sha256(repr(facts).encode() + outline.bits).hexdigest()[:16]


def _tag(segment: Any, name: str) -> str:
    value = vtk.reference("")
    segment.GetTag(name, value)
    return str(value)


def _of_organ(node: Any, organ: Organ) -> dict[str, Any]:
    return {identifier: one for identifier, one in each(node).items() if made_for(identifier, one) == organ.name}


def _ours() -> list[Any]:
    return [node for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode") if node.GetAttribute(TABLE)]


def _volume_of(node: Any) -> Any:
    return node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
