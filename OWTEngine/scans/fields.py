"""Values that fill a box of a grid, and are zero beyond it."""

from collections.abc import Mapping, Sequence
from math import dist
from typing import NamedTuple

import cc3d
import numpy as np

from OWTEngine.scans.scan import Box, bounding_box, placed


class Field(NamedTuple):
    box: Box
    values: np.ndarray

    def on(self, box: Box) -> np.ndarray:
        """The values in another box of the same grid."""
        values = np.zeros(shape_of(box), self.values.dtype)
        if common := overlap(box, self.box):
            values[common[0]] = self.values[common[1]]
        return values

    def tight(self) -> "Field | None":
        """In the least box that holds all but zeros, or None if there is nothing else."""
        if (box := bounding_box(self.values)) is None:
            return None
        return Field(placed(box, self.box), self.values[box])

    def pieces(self) -> list["Field"]:
        """A mask for each connected piece of what is not zero, in its own least box."""
        numbers = cc3d.connected_components(np.ascontiguousarray(self.values > 0), connectivity=26, binary_image=True)
        pieces = []
        for number, sides in enumerate(cc3d.statistics(numbers)["bounding_boxes"][1:], 1):
            box = tuple(slice(int(side.start), int(side.stop)) for side in sides)
            pieces.append(Field(placed(box, self.box), numbers[box] == number))
        return pieces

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
    """Of values that are not negative. For masks, that is their union."""
    if len(fields) == 1:
        return fields[0]
    box = union([field.box for field in fields])
    values = np.zeros(shape_of(box), np.result_type(*(field.values for field in fields)))
    for field in fields:
        if common := overlap(box, field.box):
            np.maximum(values[common[0]], field.values, out=values[common[0]])
    return Field(box, values)


def contact(mask: Field, other: Field) -> int:
    """How many of the other's voxels over a half lie in a mask or beside it."""
    box = tuple(slice(side.start - 1, side.stop + 1) for side in mask.box)
    return int(np.count_nonzero(grown(mask.on(box)) & (other.on(box) > 0.5)))


def host_of[Host](lesion: Field, hosts: Mapping[Host, Field]) -> Host:
    """Which organ a lesion is in, as of two kidneys: the one that it touches most, or else the nearest."""
    if len(hosts) == 1:
        return next(iter(hosts))

    def middle(field: Field) -> list[float]:
        return [(side.start + side.stop) / 2 for side in field.box]

    return min(hosts, key=lambda host: (-contact(lesion, hosts[host]), dist(middle(lesion), middle(hosts[host]))))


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
