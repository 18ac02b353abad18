"""Decoded token groups, and the pictures and masks that they make on any grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from OWTEngine.scans.fields import Field, overlap, union
from OWTEngine.scans.resample import LINEAR, SHARP, Kernel, resample
from OWTEngine.scans.scan import Box, Grid, Scan, bounding_box
from OWTEngine.scans.threads import in_threads
from OWTEngine.tokens.detail import Detail

_SLAB_VOXELS = 2**21  # pictures are composed in slabs of this size, so that a whole-body scan fits in memory


@dataclass(frozen=True, eq=False)
class Layer:
    """What the decoder makes of tokens. Both arrays fill ``box`` on the model's grid, and run from 0 to 1."""

    box: Box
    occupancy: np.ndarray
    texture: np.ndarray
    details: tuple[tuple[Grid, Detail], ...] = ()  # fine tokens that add to the texture, each with the scan's grid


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
    blank = blank_of(window)
    picture = np.full(target.shape, blank) if first is None else first.copy()
    boxes = [target.box_round(grid.crop(layer.box)) for layer in layers]

    def draw_slab(part: Box) -> None:
        near = [layer for layer, box in zip(layers, boxes, strict=True) if overlap(box, part)]
        drawn = unit_picture(near, grid, target.crop(part), draw)
        drawn *= high - low
        drawn += low
        picture[part] = np.rint(drawn, out=drawn) if blank.dtype.kind == "i" else drawn

    in_threads(draw_slab, slabs([box for box in boxes[first is not None :] if picture[box].size]))
    return picture


def blank_of(window: tuple[float, float]) -> np.int16 | np.float32:
    """A picture's value where nothing is drawn, in its type: whole numbers, if they lose nothing that shows.

    The difference of two pictures fits that type too.
    """
    low, high = window
    whole = 255 < high - low < 2**15 and low >= -(2**15) and high < 2**15
    return np.int16(round(low)) if whole else np.float32(low)


def unit_picture(layers: Sequence[Layer], grid: Grid, target: Grid, draw: float) -> np.ndarray:
    """What ``compose`` draws, from 0 to 1, on a ``target`` that is small enough to do at once.

    Most of a picture is the first layer's alone, so occupancies are weighed only in the box where it is not.
    """
    if not layers:
        return np.zeros(target.shape, np.float32)
    first, *others = layers
    own = Field(*_texture(first, grid, target))
    picture = own.values if own.box == target.whole else own.on(target.whole)
    boxes = [_gaps(first, grid, target, draw), *(target.box_round(grid.crop(layer.box)) for layer in others)]
    if not (boxes := [box for box in boxes if picture[box].size]):
        return picture
    part = target.crop(union(boxes))
    drawn = picture[union(boxes)]
    best = Field(*place(first.occupancy, grid.crop(first.box), part)).on(part.whole)
    total = best.copy()
    for layer in others:
        box, occupancy, texture = lay(layer, grid, part)
        np.copyto(drawn[box], texture, where=occupancy > best[box])
        np.maximum(best[box], occupancy, out=best[box])
        total[box] += occupancy
    drawn *= total > draw
    return picture


def _gaps(layer: Layer, grid: Grid, target: Grid, draw: float) -> Box:
    """A box of ``target`` round all that a layer's frame holds and it does not draw alone."""
    own = grid.crop(layer.box)
    near = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in own.box_round(target))
    if (gaps := bounding_box(layer.occupancy[near] <= draw)) is None:
        return (slice(0, 0),) * 3
    widened = (slice(a.start + b.start - 1, a.start + b.stop + 1) for a, b in zip(near, gaps, strict=True))
    return target.box_round(own.crop(tuple(widened)))


def lay(layer: Layer, grid: Grid, target: Grid) -> tuple[Box, np.ndarray, np.ndarray]:
    """The part of ``target`` that a layer covers, with its occupancy there, and its texture with any detail."""
    box, texture = _texture(layer, grid, target)
    return box, place(layer.occupancy, grid.crop(layer.box), target)[1], texture


def _texture(layer: Layer, grid: Grid, target: Grid) -> tuple[Box, np.ndarray]:
    box, texture = place(layer.texture, grid.crop(layer.box), target, SHARP)
    texture = texture.clip(0, 1, out=None if np.may_share_memory(texture, layer.texture) else texture)
    for scan_grid, detail in layer.details if texture.size else ():
        _add_detail(texture, target.crop(box), detail, scan_grid)
    return box, texture.clip(0, 1, out=texture) if layer.details else texture


def _add_detail(texture: np.ndarray, target: Grid, detail: Detail, scan_grid: Grid) -> None:
    own = scan_grid.crop(detail.box)
    needed = own.box_round(target)[0]
    run = slice(max(needed.start - 1, 0), min(needed.stop + 1, own.shape[0]))
    box, values = place(detail.restore(run), own.crop((run, *own.whole[1:])), target)
    texture[box] += values


def slabs(boxes: Sequence[Box]) -> list[Box]:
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

    def on_target(label: int) -> tuple[int, Box, np.ndarray] | None:
        own, field = fields[label]
        tight = bounding_box(field > threshold, 1)
        return (label, *place(field[tight], grid.crop(own).crop(tight), target)) if tight else None

    for label, box, values in filter(None, in_threads(on_target, list(fields))):
        inside = values > threshold
        for other, rival in painted:
            if common := overlap(box, other):
                inside[common[0]] &= values[common[0]] > rival[common[1]]
        np.copyto(mask[box], label, where=inside)
        painted.append((box, values))
    return mask
