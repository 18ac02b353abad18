"""From stored planes to one array in real units, without a second copy of the whole."""

from collections.abc import Iterable

import numpy as np

_INT16 = np.iinfo(np.int16)


def rescale(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    if slope == 1 and intercept == 0:
        return stored
    if slope == 1 and stored.dtype.kind in "iu" and intercept.is_integer() and abs(intercept) <= _INT16.max:
        shift = int(intercept)
        if int(stored.min()) + shift >= _INT16.min and int(stored.max()) + shift <= _INT16.max:
            return stored.astype(np.int16) + np.int16(shift)  # a cast that wraps round is undone by the sum
    return stored.astype(np.float64) * slope + intercept


def stack(planes: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Fill a finite array of uint8 if the planes are, else of int16 if that loses nothing, else of float32."""
    voxels = np.empty(0, np.uint8)
    with np.errstate(invalid="ignore", over="ignore"):
        for k, plane in enumerate(planes):
            if k == 0:
                voxels = np.empty(shape, np.uint8 if plane.dtype == np.uint8 else np.int16)
            elif voxels.dtype == np.uint8 and plane.dtype != np.uint8:
                voxels = _widen(voxels, k, np.int16)
            voxels[k] = plane
            exact = voxels.dtype != np.int16 or np.can_cast(plane.dtype, np.int16) or np.array_equal(voxels[k], plane)
            if not exact:
                voxels = _widen(voxels, k, np.float32)
                voxels[k] = plane
    if voxels.dtype == np.float32:
        _make_finite(voxels)
    return voxels


def _widen(voxels: np.ndarray, filled: int, dtype: type) -> np.ndarray:
    wider: np.ndarray = np.empty(voxels.shape, dtype)
    wider[:filled] = voxels[:filled]
    return wider


def _make_finite(voxels: np.ndarray) -> None:
    """NaN and the infinities mark where nothing was measured: they take the lowest value that was."""
    if broken := [plane for plane in voxels if not np.isfinite(plane).all()]:
        lowest = min(plane.min(where=np.isfinite(plane), initial=np.inf) for plane in voxels)
        for plane in broken:
            plane[~np.isfinite(plane)] = lowest if np.isfinite(lowest) else 0
