"""Whether a scan looks like a CT, an MRI or a PET, whatever the scale of its values.

A network with one hidden layer weighs a few dozen figures of histogram and texture.
``python -m Testing.benchmarks.modality`` fits its weights and measures it.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan

KINDS = ("CT", "MR", "PT")
WEIGHTS = Path(__file__).with_name("appearance.json")
_PLANES = 6
_PIXEL_MM = 3.0  # fine enough to tell an MRI's edges from a PET's, and coarse enough to hide how it was resampled
_DISTANCES = (1, 2, 4, 8)  # in those pixels, at which texture is measured
_BODY = 0.08  # of the body's contrast with the air: what differs less from the air is taken for air
_TINY = 1e-3  # of that contrast: keeps the logarithm of a flat region finite


def likelihoods(scan: Scan) -> dict[str, float] | None:
    """The probability of each of ``KINDS``. None if too little is in view to tell."""
    if (figures := describe(scan)) is None:
        return None
    weights = _weights()
    hidden = np.maximum(figures @ weights["hidden"] + weights["hidden_bias"], 0)
    scores = hidden @ weights["output"] + weights["output_bias"]
    odds = np.exp(scores - scores.max())
    return dict(zip(KINDS, (odds / odds.sum()).tolist(), strict=True))


def describe(scan: Scan) -> np.ndarray | None:
    """Figures that change neither with a factor nor with an offset of the values."""
    planes = _planes(scan)
    if min(planes.shape[1:]) <= 3 * max(_DISTANCES):
        return None
    rim = np.concatenate([planes[:, [0, -1]].ravel(), planes[:, :, [0, -1]].ravel()])
    planes -= np.percentile(rim, 25)  # the air, even where the body reaches the rim
    distance = np.abs(planes)
    if not distance.any():
        return None
    planes /= np.percentile(distance[distance > distance.mean() / 2], 90)
    body = np.abs(planes) > _BODY
    values = np.sort(planes[body])
    shares = np.array([0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.97, 0.995, 1])
    levels = np.arcsinh(values[(shares * (len(values) - 1)).astype(int)])
    # A CT's fat and soft tissue each have one value throughout the body, so its histogram has narrow peaks.
    counts = [max(int(share * len(values)), 1) for share in (0.05, 0.15, 0.3, 0.5)]
    peaks = [np.min(values[count:] - values[:-count], initial=1) for count in counts]
    saturated = np.mean(values > values[-1] - 0.01)
    sharper, smoother = sorted((_texture(planes, body), _texture(planes.mT, body.mT)), key=lambda one: -one[:4].prod())
    return np.concatenate([levels, np.log(np.array([*peaks, saturated, *sharper, *smoother[:8]]) + _TINY)])


def _planes(scan: Scan) -> np.ndarray:
    """A few slices as acquired, or axial ones if the voxels are cubes, with pixels of ``_PIXEL_MM``."""
    spacing = scan.grid.spacing
    upright = np.abs(scan.affine[2, 2::-1]) / spacing
    axis = int((spacing * (1 + 0.3 * upright)).argmax())
    slices = np.moveaxis(scan.voxels, axis, 0)
    chosen = slices[((np.arange(_PLANES) + 0.5) / _PLANES * len(slices)).astype(int)]
    if (unpadded := chosen[chosen > chosen.min()][::7]).size:  # padding may lie far below the air
        chosen = np.maximum(chosen, np.percentile(unpadded, 1, method="lower"))
    pixel = np.delete(spacing, axis)
    shape = ((np.array(chosen.shape[1:]) - 1) * pixel / _PIXEL_MM).astype(int) + 1
    target = Grid((_PLANES, *shape.tolist()), np.diag([_PIXEL_MM, _PIXEL_MM, 1, 1]))
    return resample(Scan(chosen, np.diag([*pixel[::-1], 1, 1])), target)


def _texture(planes: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Curvature along the rows, at each distance: its low quantiles are grain, and its high ones edges."""
    figures: list[float] = []
    rows = planes[:, ::2]
    for step in _DISTANCES:
        middle = rows[..., step:-step]
        curvature = np.abs(rows[..., 2 * step :] + rows[..., : -2 * step] - 2 * middle)
        inside = body[:, ::2, step:-step]
        figures += _quantiles(curvature[inside], (0.2, 0.5, 0.9, 0.98))
        if step <= 2:  # a CT's grain is alike in all tissues; a PET's grows with the uptake
            for part in (~inside, inside & (middle < 0.4), middle > 0.7):
                figures += _quantiles(curvature[part], (0.3, 0.8))
    return np.array(figures)


def _quantiles(values: np.ndarray, shares: tuple[float, ...]) -> list[float]:
    ordered = np.sort(values) if values.size else np.zeros(1)
    return [float(ordered[int(share * len(ordered))]) for share in shares]


@cache
def _weights() -> dict[str, np.ndarray]:
    return {name: np.array(values) for name, values in json.loads(WEIGHTS.read_text()).items()}
