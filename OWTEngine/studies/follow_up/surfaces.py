"""How far one mask's surface lies from another's."""

import numpy as np
from scipy.spatial import KDTree

from OWTEngine.studies.follow_up.shapes import Shape, moved

_MOST_POINTS = 1_500  # at which a mean gap is taken


def surface(shape: Shape) -> np.ndarray:
    """RAS points where the field passes a half, between neighbouring cubes. A scan's cut is no part of it."""
    field = shape.field.voxels - 0.5
    crossings = []
    for axis, step in enumerate(np.eye(3, dtype=int)):
        lower = np.argwhere(np.diff(field > 0, axis=axis))
        here = field[tuple(lower.T)]
        there = field[tuple((lower + step).T)]
        crossings.append(lower + np.outer(here / (here - there), step))
    points = shape.field.grid.to_ras(np.concatenate(crossings))
    return points if shape.whole else points[shape.known(points)]


def height_above(shape: Shape, points: np.ndarray) -> np.ndarray:
    """Millimetres from the surface to each RAS point: negative inside, and NaN where the scan cannot tell."""
    own = surface(shape)
    if not len(own):
        return np.full(len(points), np.nan)
    distance = KDTree(own, balanced_tree=False).query(points)[0]
    between = 0.3 * shape.field.grid.spacing[0]  # a point on the surface is about so far from the nearest of these
    height = np.sqrt(np.maximum(distance**2 - between**2, 0)) * np.where(shape.filled(points) > 0.5, -1, 1)
    return height if shape.whole else np.where(shape.known(points), height, np.nan)


def mean_gap_mm(before: Shape, after: Shape, matrix: np.ndarray) -> float | None:
    """Between the two surfaces, where both are seen, once ``matrix`` has laid the earlier on the later."""
    points = surface(before)
    points = points[:: len(points) // _MOST_POINTS + 1]
    gaps = np.abs(height_above(after, moved(points, matrix)))
    return float(np.nanmean(gaps)) if np.isfinite(gaps).any() else None
