"""A segment's label map, to and from an ``Outline``."""

from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from OWTEngine.scans.scan import bounding_box, placed
from OWTEngine.worker.outlines import Outline
from OWTSlicerLib.client import Steps

LABELMAP = "Binary labelmap"
SURFACE = "Closed surface"
_SLAB_VOXELS = 2**24  # a few milliseconds of comparing
_MOST_SURFACE_VOXELS = 2**22  # a surface round more would hold Slicer up, so it is made from every second or third

type Stamp = tuple[int, int]  # a label map's time stamp, which no other shares, and the segment's value in it
_outlines: dict[Stamp, Outline | None] = {}


def stamp(segment: Any) -> Stamp:
    image = segment.GetRepresentation(LABELMAP)
    return (image.GetMTime() if image else 0), segment.GetLabelValue()


def read(segment: Any) -> Steps[Outline | None]:
    """None if it is empty. It takes no step unless the label map has changed, and starts again if it does meanwhile."""
    while (now := stamp(segment)) not in _outlines:
        outline = yield from _read(segment, now)
        if stamp(segment) == now:
            _outlines[now] = outline
    return _outlines[now]


def known(segment: Any) -> Outline | None:
    """Of a segment that has just been read."""
    return _outlines[stamp(segment)]


def tidy() -> None:
    """Forget the outlines that no segment in the scene has any more."""
    segmentations = (node.GetSegmentation() for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))
    live = {stamp(one.GetSegment(identifier)) for one in segmentations for identifier in one.GetSegmentIDs()}
    for gone in _outlines.keys() - live:
        del _outlines[gone]


def fill(segment: Any, outline: Outline) -> None:
    segment.AddRepresentation(LABELMAP, _image(outline.unpack(), outline.affine, outline.box))
    _outlines[stamp(segment)] = outline


def add_surface(segment: Any, outline: Outline, segmentation: Any) -> None:
    """Give a large segment a surface that is quick to make. Slicer makes the others', and this one's after an edit."""
    spacing = outline.grid.spacing
    steps = np.ones(3, int)
    while np.prod(np.divide(outline.grid.shape, steps)) > _MOST_SURFACE_VOXELS:
        steps[(steps * spacing).argmin()] += 1
    if steps.max() == 1:
        return
    inside = outline.unpack()[tuple(slice(None, None, step) for step in steps)]
    box = tuple(slice(0, size) for size in inside.shape)
    coarse = slicer.vtkSegment()
    coarse.AddRepresentation(LABELMAP, _image(inside, outline.grid.affine @ np.diag([*steps[::-1], 1]), box))
    scratch = slicer.vtkSegmentation()
    scratch.CopyConversionParameters(segmentation)
    scratch.AddSegment(coarse, "coarse")
    if scratch.CreateRepresentation(SURFACE):
        segment.AddRepresentation(SURFACE, coarse.GetRepresentation(SURFACE))


def _read(segment: Any, now: Stamp) -> Steps[Outline | None]:
    image = segment.GetRepresentation(LABELMAP)
    if image is None or image.IsEmpty() or image.GetPointData().GetScalars() is None:
        return None
    values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    planes = []
    shadow = np.zeros(values.shape[1:], bool)
    for slab in np.array_split(values, min(values.size // _SLAB_VOXELS + 1, len(values))):
        inside = slab == now[1]  # other segments may share the label map
        planes.append(inside.any((1, 2)))
        shadow |= inside.any(0)
        yield
        if stamp(segment) != now:  # the memory may be gone
            return None
    depth = bounding_box(np.concatenate(planes))
    across = bounding_box(shadow)
    if depth is None or across is None:
        return None
    tight = (*depth, *across)
    extent = image.GetExtent()
    box = placed(tight, tuple(slice(extent[axis], extent[axis + 1] + 1) for axis in (4, 2, 0)))
    matrix = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    return Outline.of(slicer.util.arrayFromVTKMatrix(matrix), box, values[tight] == now[1])


def _image(inside: np.ndarray, affine: np.ndarray, box: tuple[slice, ...]) -> Any:
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(affine))
    image.SetExtent([end for side in box[::-1] for end in (side.start, side.stop - 1)])
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(inside.ravel().view(np.uint8), deep=True))
    return image
