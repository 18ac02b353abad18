"""Decoded token groups, and the pictures and masks that they make on any grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cc3d
import numpy as np

from OWTEngine.scans.resample import LINEAR, SHARP, Kernel, resample
from OWTEngine.scans.scan import Box, Grid, Scan, bounding_box

_SLAB_VOXELS = 2**22  # pictures are composed in slabs of this size, so that a whole-body scan fits in memory
_SMALLEST_PIECE = 0.1  # of the largest one
_FARTHEST_PIECE_MM = 30


@dataclass(frozen=True, eq=False)
class Layer:
    """What the decoder makes of tokens. Both arrays fill ``frame`` on the model's grid, and run from 0 to 1."""

    frame: Box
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


def compose(layers: Sequence[Layer], grid: Grid, target: Grid, window: tuple[float, float], draw: float) -> np.ndarray:
    """A voxel is drawn where the occupancies sum to over ``draw``, with the texture of the strongest layer.

    So a group looks the same beside any others, and all groups together leave no seam.
    """
    low, high = window
    whole = high - low > 255 and low >= -(2**15) and high < 2**15  # then whole numbers lose nothing that shows
    picture = np.empty(target.shape, np.int16 if whole else np.float32)
    step = max(_SLAB_VOXELS // (target.shape[1] * target.shape[2]), 1)
    for start in range(0, target.shape[0], step):
        rows = slice(start, min(start + step, target.shape[0]))
        slab = target.crop((rows, slice(0, target.shape[1]), slice(0, target.shape[2])))
        total, best, drawn = np.zeros((3, *slab.shape), np.float32)
        for layer in layers:
            box, occupancy = place(layer.occupancy, grid.crop(layer.frame), slab)
            _, texture = place(layer.texture, grid.crop(layer.frame), slab, SHARP)
            np.copyto(drawn[box], texture, where=occupancy > best[box])
            np.maximum(best[box], occupancy, out=best[box])
            total[box] += occupancy
        np.clip(drawn, 0, 1, out=drawn)
        drawn *= total > draw
        drawn *= high - low
        drawn += low
        picture[rows] = np.rint(drawn, out=drawn) if whole else drawn
    return picture


def paint(fields: Mapping[int, tuple[Box, np.ndarray]], grid: Grid, target: Grid, threshold: float) -> np.ndarray:
    """A label map on ``target``. Each label's field is interpolated before it is cut, which keeps edges smooth."""
    mask = np.zeros(target.shape, np.uint8)
    painted: list[tuple[Box, np.ndarray]] = []
    for label, (frame, field) in fields.items():
        if (tight := bounding_box(field > threshold, 1)) is None:
            continue
        box, values = place(field[tight], grid.crop(frame).crop(tight), target)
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


def main_part(inside: np.ndarray, spacing: np.ndarray, single: bool = True) -> np.ndarray:
    """The largest connected piece and the sizeable ones: a scan's edge can cut an organ in two.

    For a ``single`` organ they must also lie near the largest.
    """
    pieces, count = cc3d.connected_components(inside, connectivity=26, return_N=True, binary_image=True)
    if count < 2:
        return inside
    facts = cc3d.statistics(pieces, no_slice_conversion=True)
    sizes, boxes = facts["voxel_counts"][1:], np.asarray(facts["bounding_boxes"][1:], int)
    largest = boxes[sizes.argmax()]
    gaps = np.maximum(boxes[:, ::2] - largest[1::2], largest[::2] - boxes[:, 1::2]).clip(0) * spacing
    kept = (sizes >= _SMALLEST_PIECE * sizes.max()) & (gaps.max(1) <= (_FARTHEST_PIECE_MM if single else np.inf))
    return np.append(False, kept)[pieces]
