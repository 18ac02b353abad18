"""From a slice of a mask to closed polygons, and back. Points are (row, column); pixel centres are whole numbers."""

from collections.abc import Iterable

import numpy as np

# From a pixel's centre to its contour: just short of its edge. So a program that rounds each point to a pixel gets the
# same mask as one that tests the pixels' centres.
_REACH = 0.495
_ON_CONTOUR = 0.01  # of a pixel: what a point loses by being stored as text
_OUTWARD = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # a pixel's sides, clockwise


def trace(inside: np.ndarray) -> list[np.ndarray]:
    """One polygon round each piece and each hole, through the middle of each pixel's side that faces outwards.

    Points within a straight stretch are left out.
    """
    inside = np.pad(inside, 1)
    facing = np.stack([inside & ~np.roll(inside, -step, (0, 1)) for step in _OUTWARD])
    keys = np.flatnonzero(facing)
    side, *pixel = np.unravel_index(keys, facing.shape)
    pixels = np.column_stack(pixel)
    # Walking clockwise, the outline turns right, goes straight on, or turns left onto the diagonal neighbour.
    ahead = pixels + _OUTWARD[(side + 1) % 4]
    diagonal = ahead + _OUTWARD[side]
    turn = np.where(inside[tuple(ahead.T)], -inside[tuple(diagonal.T)].astype(int), 1)
    reached = np.choose(turn[:, None] + 1, [diagonal, ahead, pixels])
    following = np.searchsorted(keys, np.ravel_multi_index(((side + turn) % 4, *reached.T), facing.shape))
    corner = turn != 0
    corner[following[turn != 0]] = True
    points = pixels + _REACH * _OUTWARD[side] - 1

    polygons = []
    unvisited = dict(enumerate(following.tolist()))
    while unvisited:
        last, step = unvisited.popitem()
        loop = [last]
        while step != last:
            loop.append(step)
            step = unvisited.pop(step)
        polygons.append(points[loop][corner[loop]])
    return polygons


def fill(polygons: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centre lies within an odd number of the polygons, so that one within another is a hole.

    A centre that lies on a polygon counts too: many programs draw through the outermost pixels of a mask.
    """
    polygons = [np.where(np.abs(one - np.rint(one)) < _ON_CONTOUR, np.rint(one), one) for one in polygons]
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(one, -1, axis=0) for one in polygons])
    toggles = np.zeros((shape[0], shape[1] + 1), np.uint8)
    rows, columns = _crossings(starts, ends, shape[0])
    np.add.at(toggles, (rows, np.ceil(columns).clip(0, shape[1]).astype(int)), 1)
    inside = np.bitwise_xor.accumulate(toggles & 1, axis=1)[:, :-1].astype(bool)

    across = np.column_stack(_crossings(starts[:, ::-1], ends[:, ::-1], shape[1])[::-1])
    points = np.concatenate([starts, np.column_stack([rows, columns]), across])
    nearest = np.rint(points)
    on_contour = ((np.abs(points - nearest) < _ON_CONTOUR) & (nearest >= 0) & (nearest < shape)).all(1)
    inside[tuple(nearest[on_contour].astype(int).T)] = True
    return inside


def _crossings(starts: np.ndarray, ends: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row that an edge crosses, and the column at which it does. An edge has its lower end and not its upper."""
    first = np.ceil(np.minimum(starts, ends)[:, 0]).clip(0, rows).astype(int)
    counts = np.ceil(np.maximum(starts, ends)[:, 0]).clip(0, rows).astype(int) - first
    edges = np.repeat(np.arange(len(starts)), counts)
    crossed = first[edges] + np.arange(len(edges)) - (counts.cumsum() - counts)[edges]
    steps = (ends - starts)[edges]
    return crossed, starts[edges, 1] + (crossed - starts[edges, 0]) * steps[:, 1] / steps[:, 0]
