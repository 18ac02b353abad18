"""From a slice of a mask to closed polygons, and back. Points are (row, column); pixel centres are whole numbers."""

from collections.abc import Iterable

import numpy as np

# Just inside the pixels' edges. So a program that rounds each point to a pixel gets the same mask as one that tests
# the pixels' centres.
_LEVEL = 0.505
_ON_CONTOUR = 0.01  # of a pixel: what a point loses by being stored as text


def trace(inside: np.ndarray) -> list[np.ndarray]:
    """One polygon round each piece and each hole, without the points that lie on a straight side."""
    from skimage.measure import find_contours

    polygons = []
    for closed in find_contours(np.pad(inside, 1).astype(float), _LEVEL):
        steps = np.diff(closed, axis=0)
        turns = np.abs(steps - np.roll(steps, 1, axis=0)).max(1) > 1e-6
        polygons.append(closed[:-1][turns] - 1)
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
