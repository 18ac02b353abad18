"""Decoded token groups, and the pictures and masks that they make on any grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from OWTEngine.scans.resample import LINEAR, SHARP, Kernel, resample
from OWTEngine.scans.scan import Box, Grid, Scan, bounding_box

_SLAB_VOXELS = 2**21  # pictures are composed in slabs of this size, so that a whole-body scan fits in memory


@dataclass(frozen=True, eq=False)
class Layer:
    """What the decoder makes of tokens. Both arrays fill ``box`` on the model's grid, and run from 0 to 1."""

    box: Box
    occupancy: np.ndarray
    texture: np.ndarray


def place(values: np.ndarray, own: Grid, target: Grid, kernel: Kernel = LINEAR) -> tuple[Box, np.ndarray]:
    """The part of ``target`` that ``own`` covers, and the values there."""
    box = target.box_round(own)
    part = target.crop(box)
    inner = own.box_round(part)
    if own.crop(inner).shape == part.shape and np.allclose(own.crop(inner).affine, part.affine):
        return box, values[inner]
    if not all(part.shape):
        return box, np.zeros(part.shape, np.float32)
    return box, resample(Scan(values, own.affine), part, kernel, smooth=False)


def compose(
    layers: Sequence[Layer],
    grid: Grid,
    target: Grid,
    window: tuple[float, float],
    draw: float,
    first: np.ndarray | None = None,
) -> np.ndarray:
    """A voxel is drawn where the occupancies sum to over ``draw``, with the texture of the strongest layer.

    So a group looks the same beside any others, and all groups together leave no seam. ``first`` is the picture of the
    first layer alone, if it is at hand: then only what the others cover is drawn again.
    """
    low, high = window
    whole = high - low > 255 and low >= -(2**15) and high < 2**15  # then whole numbers lose nothing that shows
    blank = np.int16(round(low)) if whole else np.float32(low)
    picture = np.full(target.shape, blank) if first is None else first.copy()
    boxes = [target.box_round(grid.crop(layer.box)) for layer in layers[first is not None :]]
    for part in _slabs([box for box in boxes if picture[box].size]):
        slab = target.crop(part)
        total, best, drawn = np.zeros((3, *slab.shape), np.float32)
        for layer in layers:
            own = grid.crop(layer.box)
            box, occupancy = place(layer.occupancy, own, slab)
            if occupancy.size:
                np.copyto(drawn[box], place(layer.texture, own, slab, SHARP)[1], where=occupancy > best[box])
                np.maximum(best[box], occupancy, out=best[box])
                total[box] += occupancy
        np.clip(drawn, 0, 1, out=drawn)
        drawn *= total > draw
        drawn *= high - low
        drawn += low
        picture[part] = np.rint(drawn, out=drawn) if whole else drawn
    return picture


def union(boxes: Sequence[Box]) -> Box:
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides)) for sides in zip(*boxes, strict=True)
    )


def _slabs(boxes: Sequence[Box]) -> list[Box]:
    """The box round all of them, in runs of slices."""
    if not boxes:
        return []
    depth, rows, columns = union(boxes)
    step = max(_SLAB_VOXELS // ((rows.stop - rows.start) * (columns.stop - columns.start)), 1)
    return [(slice(k, min(k + step, depth.stop)), rows, columns) for k in range(depth.start, depth.stop, step)]


def paint(fields: Mapping[int, tuple[Box, np.ndarray]], grid: Grid, target: Grid, threshold: float) -> np.ndarray:
    """A label map on ``target``. Each label's field is interpolated before it is cut, which keeps edges smooth."""
    mask = np.zeros(target.shape, np.uint8)
    painted: list[tuple[Box, np.ndarray]] = []
    for label, (own, field) in fields.items():
        if (tight := bounding_box(field > threshold, 1)) is None:
            continue
        box, values = place(field[tight], grid.crop(own).crop(tight), target)
        inside = values > threshold
        for other, rival in painted:
            if common := _overlap(box, other):
                inside[common[0]] &= values[common[0]] > rival[common[1]]
        np.copyto(mask[box], label, where=inside)
        painted.append((box, values))
    return mask


def _overlap(one: Box, other: Box) -> tuple[Box, ...] | None:
    """The common part, as an index into each box."""
    ends = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True)]
    if any(start >= stop for start, stop in ends):
        return None
    return tuple(
        tuple(slice(start - side.start, stop - side.start) for (start, stop), side in zip(ends, box, strict=True))
        for box in (one, other)
    )
