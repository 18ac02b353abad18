"""Find the body in a scan and lay it on an upright grid with values from 0 to 1."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from OWTEngine.scans.resample import SHARP, resample
from OWTEngine.scans.scan import Box, Grid, Scan, bounding_box

type Window = tuple[float, float]
_THINNEST_MM = 12  # the table, cables and blankets are thinner
MARGIN_MM = 6


@dataclass(frozen=True)
class Framing:
    """How a scan is prepared. The grid's axes run to the head (k), the back (j) and the patient's left (i)."""

    spacing: tuple[float, ...]  # millimetres along (k, j, i)
    window: Window | None = None  # in the scan's units; without one, from zero to a percentile
    percentile: float = 99.0  # among the voxels that are not air
    field: tuple[int, ...] | None = None  # rows and columns, centred on the body; without one, the body's size


def prepare(scan: Scan, framing: Framing) -> tuple[Scan, Window]:
    """Return the body on the framing's grid, and the values of the scan that 0 and 1 stand for."""
    low, high = window = framing.window or _percentile_window(scan.voxels, framing.percentile)
    air = min(low + 0.03 * (high - low), -117) if framing.window else low + 0.08 * (high - low)
    air = max(air, float(scan.voxels[::2, ::4, ::4].min()) + 1) if framing.window else air
    body, filled = _boxes(scan, air)
    grid = _upright(scan.grid.crop(body), framing)
    unpadded = Scan(scan.voxels[filled], scan.grid.crop(filled).affine)
    voxels = np.clip(resample(unpadded, grid, SHARP, window), 0, 1, order="C")
    return Scan(voxels, grid.affine, scan.modality), window


def _percentile_window(voxels: np.ndarray, percentile: float) -> Window:
    sample = voxels if voxels.size < 2**23 else voxels[::2, ::3, ::3]
    lowest = float(sample.min())
    signal = sample[sample > lowest]
    if not signal.size:
        return lowest, lowest + 1
    low = min(lowest, 0) if lowest < 0.1 * signal.mean() else lowest
    near = 0.03 * (float(np.percentile(signal, 99)) - lowest)
    if lowest < -near and np.sum(np.abs(signal) < near / 2) > 10 * np.sum(signal < lowest + near) and signal.max() > 0:
        low = 0  # air is at zero: what lies below is padding, or the outcome of a subtraction
        signal = signal[signal > 0]
    return low, float(np.percentile(signal[signal >= low + (signal.mean() - low) / 2], percentile))


def _boxes(scan: Scan, air: float) -> tuple[Box, Box]:
    """The box round the body, which is thicker than the table, and the box round all that is denser than air.

    Flips and padding move neither.
    """
    spacing = scan.grid.spacing
    axis = int(np.abs(scan.affine[2, 2::-1] / spacing).argmax())  # head to foot
    slices = np.moveaxis(scan.voxels, axis, 0)
    shadow = slices.max(0) > air
    along, filled = bounding_box(slices.max((1, 2)) > air), bounding_box(shadow)
    if along is None or filled is None:
        whole = tuple(slice(0, size) for size in scan.voxels.shape)
        return whole, whole
    widths = [max(round(_THINNEST_MM / mm), 1) for mm in np.delete(spacing, axis)]
    for side, width in enumerate(widths):
        if width <= shadow.shape[side]:
            shadow = sliding_window_view(shadow, width, side).all(-1)
    body = filled
    if solid := bounding_box(shadow):
        margins = [round(MARGIN_MM / mm) for mm in np.delete(spacing, axis)]
        body = tuple(
            slice(side.start - margin, side.stop + width - 1 + margin)
            for side, width, margin in zip(solid, widths, margins, strict=True)
        )
    return body[:axis] + along + body[axis:], filled[:axis] + along + filled[axis:]


def _upright(body: Grid, framing: Framing) -> Grid:
    """A grid that starts on a voxel of the body's box, so that equal spacings need no interpolation."""
    flip = np.array([-1, -1, 1])
    corners, step = body.corners() * flip, np.array(framing.spacing[::-1])  # in LPS
    start, size = corners.min(0), (np.ptp(corners, axis=0) / step + 1.499).astype(int)
    if framing.field:
        field = np.array(framing.field[::-1])
        start[:2] += (size[:2] - field) // 2 * step[:2]
        size[:2] = field
    affine = np.diag([*(step * flip), 1.0])
    affine[:3, 3] = start * flip
    return Grid(tuple(int(n) for n in size[::-1]), affine)
