"""Place the slices of a series on one even grid."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.dicom.archives import closing_zips
from OWTEngine.scans.dicom.headers import Slice
from OWTEngine.scans.dicom.phases import heights
from OWTEngine.scans.dicom.pixels import read_planes
from OWTEngine.scans.dicom.series import Series
from OWTEngine.scans.dicom.visit import read_visit
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.stored import LPS, affine_from
from OWTEngine.scans.values import stack

MAX_GAP_MM = 15.0  # of missing anatomy that interpolation may fill
_THICKEST_MM = 10.0  # no slice covers more, so the rest of a longer step is missing
_ROUNDING_MM = 0.1  # some scanners give positions to one decimal


@closing_zips()
def read_series(series: Series) -> Scan:
    if series.problem:
        raise series.problem
    path = series.files[0] if len(series.files) == 1 else series.folder
    slices = _in_order(series)
    first = slices[0]
    levels = heights(slices)
    offsets = np.abs(levels - levels[0])
    positions = np.array([one.position for one in slices])
    span = positions[-1] - positions[0]
    astray = np.linalg.norm(positions - positions[0] - np.outer(offsets / offsets[-1], span), axis=1).max()
    if astray > max(2 * _ROUNDING_MM, min(first.spacing) / 2):
        raise InputError(
            f"The slices in {path} do not line up: one lies {astray:.1f} mm to the side of the rest. "
            "Export each acquisition as its own series."
        )
    _check_gaps(levels, path)
    even = np.abs(offsets - np.linspace(0, offsets[-1], len(slices))).max() <= _ROUNDING_MM
    depth = len(slices)
    notes: list[str] = []
    if not even:
        depth, notes = _even_out(offsets, levels)
    affine = LPS @ affine_from(np.array([*first.axes, span / (depth - 1)]), positions[0])
    grid = Grid((depth, *first.pixels.shape), affine)
    limits.check_grid(grid, path)
    planes = read_planes(slices, series.header.modality)
    voxels = stack(planes if even else _interpolate(planes, offsets, depth), grid.shape)
    visit = read_visit(first.path)
    return Scan(voxels, affine, series.header.modality or None, series.files_on_disk, (*series.notes, *notes), visit)


def _in_order(series: Series) -> list[Slice]:
    """Along the slice normal, unless one file holds them all the other way round."""
    slices = [series.slices[index] for index in heights(series.slices).argsort()]
    backwards = len(series.files) == 1 and (np.diff([one.frame for one in slices]) < 0).all()
    return slices[::-1] if backwards else slices


def _check_gaps(levels: np.ndarray, path: Path) -> None:
    """Against the shortest step, so that gaps are refused however many there are."""
    steps = np.abs(np.diff(levels))
    if steps.max() - min(steps.min(), _THICKEST_MM) > MAX_GAP_MM + _ROUNDING_MM:
        raise InputError(
            f"Slices are missing from {path}: there is a gap of {_gap(levels, int(steps.argmax()))}, and at most "
            f"{MAX_GAP_MM:g} mm of missing slices are filled in. Copy or export the whole series again."
        )


def _gap(levels: np.ndarray, index: int) -> str:
    below, above = levels[index : index + 2]
    return f"{abs(above - below):.3g} mm between the slices at {below:.1f} and {above:.1f} mm"


def _even_out(offsets: np.ndarray, levels: np.ndarray) -> tuple[int, list[str]]:
    """The number of even slices that keeps the detail of the finer part, and what to tell the user."""
    steps = np.diff(offsets)
    usual = [np.quantile(steps[max(index - 2, 0) : index + 3], 0.5, method="lower") for index in range(len(steps))]
    gaps = [_gap(levels, index) for index, step in enumerate(steps) if step > 1.5 * min(usual[index], _THICKEST_MM)]
    depth = round(offsets[-1] / np.quantile(steps, 0.2, method="lower")) + 1
    notes = [
        f"Slice steps are uneven ({steps.min():.3g} to {steps.max():.3g} mm), "
        f"so the scan was resampled to {depth} slices {offsets[-1] / (depth - 1):.3g} mm apart."
    ]
    if gaps:
        more = f", and {len(gaps) - 3} more" if len(gaps) > 3 else ""
        notes.append(f"Slices seem to be missing, and were interpolated: a gap of {', '.join(gaps[:3])}{more}.")
    return depth, notes


def _interpolate(planes: Iterator[np.ndarray], offsets: np.ndarray, depth: int) -> Iterator[np.ndarray]:
    below = next(planes)
    above = next(planes)
    index = 1
    for offset in np.linspace(0, offsets[-1], depth):
        while offset > offsets[index]:
            below = above
            above = next(planes)
            index += 1
        weight = np.float32((offset - offsets[index - 1]) / (offsets[index] - offsets[index - 1]))
        plane = below * (1 - weight) + above * weight
        yield plane if "f" in (below.dtype.kind, above.dtype.kind) else np.rint(plane)
