"""Measure an organ's growth from the scans' own voxels, where two masks drawn apart are too rough for it.

The earlier scan, within and just round the organ, is stretched until it best fits the later one. The determinant of
that stretch is the ratio of the volumes.
"""

import numpy as np
import SimpleITK
from scipy import ndimage

from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Scan
from OWTEngine.studies.follow_up.alignment import Alignment, as_image, method_over, quiet
from OWTEngine.studies.follow_up.shapes import Shape, on_cubes

TRACKED = ("pancreas",)  # its masks waver by 5% between rescans, and its lobules and vessels give a fit much to hold

_EDGE_MM = 2.0
_RIM = 7  # cubes round the organ, into which the fit may move
_NEAR = 2  # cubes beyond the mask that count
_BLUR = 0.6  # cubes
_WINDOW = (-125, 225)
_SAMPLES = 3_000
_STEPS = 120
_LEAST_FIT = 0.8  # squared correlation. Below, as between an unenhanced and an enhanced scan, it is off by up to 11%


def tracked_percent(before: Shape, after: Shape, pictures: tuple[Scan, Scan], start: Alignment) -> float | None:
    """The change in volume, or None if the two CT scans do not look alike there."""
    mask, later = (on_cubes(shape.field, shape.axes, _EDGE_MM, _RIM) for shape in (before, after))
    fixed, moving = (
        ndimage.gaussian_filter(resample(picture, cubes.grid, window=_WINDOW), _BLUR)
        for picture, cubes in zip(pictures, (mask, later), strict=True)
    )
    near = ndimage.binary_dilation(mask.voxels > 0.5, iterations=_NEAR)
    if not near.any():
        return None
    points = mask.grid.to_ras(np.argwhere(near))
    transform = SimpleITK.AffineTransform(3)
    transform.SetCenter(points.mean(0).tolist())
    method = method_over(Scan(near, mask.affine), _SAMPLES)
    method.SetMetricAsCorrelation()  # contrast makes one scan brighter than the other
    method.SetOptimizerAsRegularStepGradientDescent(_EDGE_MM / 2, _EDGE_MM / 200, _STEPS, 0.7, 1e-12)
    method.SetOptimizerScales([*(points.var(0) + _EDGE_MM**2)] * 3 + [1] * 3)
    method.SetInitialTransform(transform)
    try:
        with quiet():
            method.Execute(as_image(fixed, mask.affine), as_image(moving, np.linalg.solve(start.rigid, later.affine)))
    except RuntimeError:  # the fit has run out of the later scan
        return None
    ratio = np.linalg.det(np.reshape(transform.GetMatrix(), (3, 3)))
    return float(100 * (ratio - 1)) if -method.GetMetricValue() >= _LEAST_FIT else None
