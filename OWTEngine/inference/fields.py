"""Values that fill a box of the model's grid, and are zero beyond it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from OWTEngine.scans.scan import Box, bounding_box


class Field(NamedTuple):
    box: Box
    values: np.ndarray

    def on(self, box: Box) -> np.ndarray:
        """The values in another box of the same grid."""
        values = np.zeros(shape_of(box), self.values.dtype)
        if common := overlap(box, self.box):
            values[common[0]] = self.values[common[1]]
        return values

    def framed(self, margin: tuple[int, ...], within: Box) -> "Field | None":
        """In a frame of whole 2x2 cells round the values over a half, or None if there are none."""
        if (tight := bounding_box(self.values > 0.5)) is None:
            return None
        frame = []
        for side, own, extra, limit, cell in zip(tight, self.box, margin, within, (1, 2, 2), strict=True):
            start = own.start + side.start - extra
            stop = own.start + side.stop + extra
            frame.append(slice(max(start - start % cell, limit.start), min(stop + -stop % cell, limit.stop)))
        return Field(tuple(frame), self.on(tuple(frame)))


def highest(fields: Sequence[Field]) -> Field:
    box = union([field.box for field in fields])
    return Field(box, np.max([field.on(box) for field in fields], 0))


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def union(boxes: Sequence[Box]) -> Box:
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides)) for sides in zip(*boxes, strict=True)
    )


def overlap(one: Box, other: Box) -> tuple[Box, ...] | None:
    """The common part, as an index into each box."""
    ends = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True)]
    if any(start >= stop for start, stop in ends):
        return None
    return tuple(
        tuple(slice(start - side.start, stop - side.start) for (start, stop), side in zip(ends, box, strict=True))
        for box in (one, other)
    )


def grown(mask: np.ndarray, axes: Sequence[int] = (0, 1, 2)) -> np.ndarray:
    """By one voxel along each of the axes, and so along the diagonals too."""
    mask = mask.copy()
    for axis in axes:
        along = np.moveaxis(mask, axis, 0)
        along[1:] |= along[:-1]
        along[:-1] |= along[1:]
    return mask
