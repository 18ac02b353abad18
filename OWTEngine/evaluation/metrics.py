"""Scores of one mask or picture against another."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from skimage.metrics import structural_similarity

from OWTEngine.scans.scan import bounding_box

TOLERANCE_MM = 2.0
_ROUNDING_MM = 1e-3  # so that a face at exactly the tolerance is within it
_SSIM_SIDE = 7  # voxels of its window: scikit-image's default


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    """From 0 to 1. Two empty masks agree."""
    total = np.count_nonzero(found) + np.count_nonzero(truth)
    return 2 * np.count_nonzero(np.logical_and(found, truth)) / total if total else 1.0


def surface_dice(
    found: np.ndarray, truth: np.ndarray, spacing: Sequence[float] | np.ndarray, tolerance: float = TOLERANCE_MM
) -> float:
    """The part of both surfaces' area that lies within ``tolerance`` of the other surface.

    ``spacing`` is in millimetres along the arrays' axes, and so is ``tolerance``.
    A surface is the voxel faces between inside and outside. Where the scan's edge cuts a mask there is none.
    """
    box = bounding_box(np.logical_or(found, truth), 1)
    if box is None:
        return 1.0
    found_centres, found_areas = _faces(found[box] != 0, np.asarray(spacing, float))
    true_centres, true_areas = _faces(truth[box] != 0, np.asarray(spacing, float))
    if not len(found_areas) or not len(true_areas):
        return float(np.array_equal(found, truth))
    near = found_areas[_within(tolerance, found_centres, true_centres)].sum()
    near += true_areas[_within(tolerance, true_centres, found_centres)].sum()
    return float(near / (found_areas.sum() + true_areas.sum()))


def _within(distance: float, points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which points have one of the others within ``distance``."""
    return np.isfinite(KDTree(others).query(points, distance_upper_bound=distance + _ROUNDING_MM)[0])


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
    if len(one) < _SSIM_SIDE:
        return float(np.mean([_ssim(a, b) for a, b in zip(one, other, strict=True)]))
    return _ssim(one, other)


def _ssim(one: np.ndarray, other: np.ndarray) -> float:
    """A window in which both agree scores 1, so only the box round the differences is worked out."""
    if (box := bounding_box(one != other, _SSIM_SIDE - 1)) is None:
        return 1.0
    part = structural_similarity(one[box], other[box], win_size=_SSIM_SIDE, data_range=1.0)
    windows_in_box = math.prod(size - _SSIM_SIDE + 1 for size in one[box].shape)
    windows = math.prod(size - _SSIM_SIDE + 1 for size in one.shape)
    return float(1 - (1 - part) * windows_in_box / windows)
