"""Lay each organ of the earlier scan on the same organ of the later one. Organs move apart as the patient breathes."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import SimpleITK
from scipy import ndimage

from OWTEngine.scans.scan import Scan
from OWTEngine.studies.follow_up.shapes import Shape, moved, on_cubes

_CUBES = 14_000  # in the box round an organ, while it is registered
_FINEST_MM = 2.0
_BLUR = 0.8  # cubes
_SAMPLES = 1_000  # near the surface
_LEAST_SAMPLES = 60
_STEPS = 40
_MOST_SCALE = 1.6  # a fit that changes lengths by more has run away


@dataclass(frozen=True, eq=False)
class Alignment:
    """Both matrices are 4 x 4, and take RAS points of the earlier scan to the later one."""

    scaled: np.ndarray  # allows for the organ's growth, so that a point goes to the same piece of anatomy
    rigid: np.ndarray  # the same without the growth, so that pictures keep their millimetres
    fitted: bool = True  # false for a first guess that registration could not improve


def align(pairs: Mapping[str, tuple[Shape, Shape]]) -> dict[str, Alignment]:
    """Of each pair, by name. The largest organ goes first, and tells the others how the body turned."""
    if not pairs:
        return {}
    largest = max(pairs, key=lambda name: min(shape.volume_ml for shape in pairs[name]))
    before, after = pairs[largest]
    turn = np.eye(4)
    turn[:3, :3] = after.axes.T @ before.axes
    with quiet(), ThreadPoolExecutor(2) as pool:
        first = _register(before, after, _shifted(before, after, _body(pairs, turn)))
        body = _body(pairs, first.rigid)
        others = {name: pair for name, pair in pairs.items() if name != largest}
        fits = {name: pool.submit(_register, *pair, _shifted(*pair, body)) for name, pair in others.items()}
        return {name: fits[name].result() if name in fits else first for name in pairs}


@contextmanager
def quiet() -> Iterator[None]:
    """ITK prints a warning where masks do not overlap, which ``fitted`` says already."""
    shown = SimpleITK.ProcessObject.GetGlobalWarningDisplay()
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield
    finally:
        SimpleITK.ProcessObject.SetGlobalWarningDisplay(shown)


def _body(pairs: Mapping[str, tuple[Shape, Shape]], start: np.ndarray) -> np.ndarray:
    """``start``, shifted by the median of what the organs ask for."""
    gaps = np.array([_gap(*pair, start) for pair in pairs.values()]).T
    shift = [np.nanmedian(axis) if np.isfinite(axis).any() else np.nan for axis in gaps]
    centres = [(after.centre - moved(before.centre, start)) @ after.axes.T for before, after in pairs.values()]
    axes = next(iter(pairs.values()))[1].axes
    return _translation(np.where(np.isnan(shift), np.median(centres, 0), shift) @ axes) @ start


def _shifted(before: Shape, after: Shape, start: np.ndarray) -> np.ndarray:
    return _translation(np.nan_to_num(_gap(before, after, start)) @ after.axes) @ start


def _gap(before: Shape, after: Shape, start: np.ndarray) -> np.ndarray:
    """Millimetres along the body's axes: between the centres, or else between the ends that both show, or NaN."""
    seen = before.ends_seen & after.ends_seen
    laid = moved(before.points, start) @ after.axes.T
    by_ends = after.ends - np.quantile(laid, (0.002, 0.998), 0)
    by_centres = after.centre @ after.axes.T - laid.mean(0)
    return np.select([seen.all(0), seen[0], seen[1]], [by_centres, *by_ends], np.nan)


def _register(before: Shape, after: Shape, start: np.ndarray) -> Alignment:
    """Refine the rigid ``start`` by least squares between the blurred masks, where both scans show the organ."""
    box_mm3 = np.prod(before.field.grid.spacing * before.field.grid.shape)
    edge_mm = max(_FINEST_MM, (box_mm3 / _CUBES) ** (1 / 3))
    fixed, fixed_known = _blurred(before, edge_mm)
    moving, moving_known = _blurred(after, edge_mm)
    near_surface = fixed_known & (np.abs(fixed.voxels - 0.5) < 0.45)
    if np.count_nonzero(near_surface) < _LEAST_SAMPLES:
        return Alignment(start, start, fitted=False)
    centre = fixed.grid.to_ras(np.argwhere(near_surface))
    radius_mm = float(np.sqrt(centre.var(0).sum()))
    centre = centre.mean(0)
    laid = np.linalg.solve(start, moving.affine)

    # A tube looks the same all along, so that only its neighbours can tell how far it slid, or grew.
    tube = before.result.organ.facts.tube
    transform = SimpleITK.TranslationTransform(3) if tube else SimpleITK.Similarity3DTransform()
    method = method_over(Scan(near_surface, fixed.affine), _SAMPLES)
    method.SetMetricAsMeanSquares()
    method.SetMetricMovingMask(as_image(moving_known.astype(np.uint8), laid))
    method.SetOptimizerAsRegularStepGradientDescent(edge_mm / 2, edge_mm / 100, _STEPS, 0.6, 1e-12)
    if isinstance(transform, SimpleITK.Similarity3DTransform):
        transform.SetCenter(centre.tolist())
        # A turn slides most of a round surface along itself, so that it needs longer steps than growth does.
        method.SetOptimizerScales([0.4 * radius_mm**2] * 3 + [1] * 3 + [2 * radius_mm**2])
    method.SetInitialTransform(transform)
    try:
        method.Execute(as_image(fixed.voxels, fixed.affine), as_image(moving.voxels, laid))
    except RuntimeError:  # no sample lies where the later scan shows the organ
        return Alignment(start, start, fitted=False)

    origin, *units = (np.array(transform.TransformPoint(point)) for point in np.eye(4, 3, -1).tolist())
    fit = _translation(origin)
    fit[:3, :3] = (units - origin).T
    scale = np.cbrt(np.linalg.det(fit))
    if method.GetMetricNumberOfValidPoints() < _LEAST_SAMPLES or not 1 / _MOST_SCALE < scale < _MOST_SCALE:
        return Alignment(start, start, fitted=False)
    shrink = _translation(centre) @ np.diag([1 / scale] * 3 + [1]) @ _translation(-centre)
    return Alignment(start @ fit, start @ fit @ shrink)


def method_over(mask: Scan, samples: int) -> SimpleITK.ImageRegistrationMethod:
    """A registration that looks at about so many voxels of the fixed image, within a boolean mask."""
    method = SimpleITK.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # so that every run sums in the same order
    method.SetMetricFixedMask(as_image(mask.voxels.astype(np.uint8), mask.affine))
    method.SetMetricSamplingStrategy(method.REGULAR)
    method.SetMetricSamplingPercentage(min(samples / np.count_nonzero(mask.voxels), 1), seed=1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    return method


def _blurred(shape: Shape, edge_mm: float) -> tuple[Scan, np.ndarray]:
    """The mask on coarse cubes, and the cubes at which it is known. Where a scan cuts it, it has no edge."""
    coarse = on_cubes(shape.field, shape.axes, edge_mm, rim=2)
    known = np.ones(coarse.voxels.shape, bool)
    if not shape.whole:
        places = coarse.grid.to_ras(np.argwhere(known))
        known = ndimage.binary_erosion(shape.known(places).reshape(known.shape), border_value=1)
    filled, weight = (ndimage.gaussian_filter(one * known, _BLUR) for one in (coarse.voxels, np.float32(1)))
    return Scan(filled / np.maximum(weight, 1e-6), coarse.affine), known


def as_image(voxels: np.ndarray, affine: np.ndarray) -> SimpleITK.Image:
    image = SimpleITK.GetImageFromArray(voxels)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    return image


def _translation(millimetres: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, 3] = millimetres
    return matrix
