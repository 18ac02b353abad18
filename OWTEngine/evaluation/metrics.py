"""Scores of one mask or picture against another."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from skimage.metrics import structural_similarity

from OWTEngine.scans.scan import bounding_box

TOLERANCE_MM = 2.0
_WINDOW = 7  # of SSIM


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    """From 0 to 1. Two empty masks agree."""
    total = np.count_nonzero(found) + np.count_nonzero(truth)
    return 2 * np.count_nonzero(np.logical_and(found, truth)) / total if total else 1.0


def surface_dice(
    found: np.ndarray, truth: np.ndarray, spacing: Sequence[float] | np.ndarray, tolerance: float = TOLERANCE_MM
) -> float:
    """The share of both surfaces' area that lies within ``tolerance`` of the other surface.

    A surface is the voxel faces between inside and outside. Where the scan's edge cuts a mask there is none.
    """
    box = bounding_box(np.logical_or(found, truth), 1)
    if box is None:
        return 1.0
    one, other = (_faces(mask[box] != 0, np.asarray(spacing, float)) for mask in (found, truth))
    if not len(one[0]) or not len(other[0]):
        return float(np.array_equal(found, truth))
    near = sum(
        areas[np.isfinite(KDTree(rival).query(points, distance_upper_bound=tolerance + 1e-3)[0])].sum()
        for (points, areas), (rival, _) in ((one, other), (other, one))
    )
    return float(near / (one[1].sum() + other[1].sum()))


def _faces(mask: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres and areas of a mask's faces."""
    points = [
        (np.argwhere(np.diff(mask, axis=axis)) + half) * spacing for axis, half in enumerate(np.eye(mask.ndim) / 2)
    ]
    return np.concatenate(points), np.repeat(spacing.prod() / spacing, [len(part) for part in points])


def mean_square(values: np.ndarray) -> float:
    return float(np.square(values).mean(dtype=float))


def ssim(one: np.ndarray, other: np.ndarray) -> float:
    """SSIM of two (D, H, W) arrays from 0 to 1, with a 7 x 7 x 7 window; slice by slice if they are thinner."""
    if len(one) < _WINDOW:
        return float(np.mean([_ssim(a, b) for a, b in zip(one, other, strict=True)]))
    return _ssim(one, other)


def _ssim(one: np.ndarray, other: np.ndarray) -> float:
    """A window in which both agree scores 1, so only the box round the differences is worked out."""
    if (box := bounding_box(one != other, _WINDOW - 1)) is None:
        return 1.0
    part = structural_similarity(one[box], other[box], win_size=_WINDOW, data_range=1.0)
    inside, whole = (math.prod(size - _WINDOW + 1 for size in shape) for shape in (one[box].shape, one.shape))
    return float(1 - (1 - part) * inside / whole)
