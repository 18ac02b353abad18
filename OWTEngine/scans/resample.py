"""Move voxels from one grid to another."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.threads import in_threads

type Kernel = tuple[Callable[[np.ndarray], np.ndarray], int]  # weight by distance, and the distance where it ends
LINEAR: Kernel = (lambda distance: 1 - distance, 1)
SHARP: Kernel = (lambda distance: np.sinc(distance) * np.sinc(distance / 3), 3)  # Lanczos

_BAND = 32  # outputs for each matrix product: weights are banded, so small products skip most zeros
_SLICES = 4  # slices converted at a time, so that they stay in the processor's cache
_Bands = list[tuple[slice, slice, np.ndarray]]


def resample(
    scan: Scan, target: Grid, kernel: Kernel = LINEAR, window: tuple[float, float] | None = None, smooth: bool = True
) -> np.ndarray:
    """Return float32 voxels on ``target``, zero outside the scan.

    ``window`` is clipped and scaled to 0..1 first. ``smooth`` averages over the voxels that a coarser target skips.
    """
    mapping = np.linalg.solve(scan.affine, target.affine)
    steps, offsets = mapping[2::-1, 2::-1], mapping[2::-1, 3]  # target (k, j, i) to source (k, j, i)
    axes = np.abs(steps).argmax(1)
    drift = np.abs(steps) * target.shape
    drift[range(3), axes] = 0
    if len(set(axes)) < 3 or drift.max() > 0.05:
        return _oblique(scan, target, kernel, window)

    shape = [target.shape[axis] for axis in axes]
    if not all(shape):
        return np.zeros(target.shape, np.float32)
    voxels, strides = scan.voxels, steps[range(3), axes]
    if window is not None:  # an 8-bit model magnifies rounding, so a reoriented scan must give the same bits
        order = np.argsort(axes)
        voxels, strides, offsets, axes = voxels.transpose(order), strides[order], offsets[order], axes[order]
        shape = list(target.shape)
        back = strides < 0
        voxels = np.flip(voxels, tuple(np.flatnonzero(back)))
        offsets = np.round(256 * np.where(back, np.array(voxels.shape) - 1 - offsets, offsets)) / 256
        strides = np.abs(strides)
    sides = zip(voxels.shape, offsets.round(9).tolist(), strides.round(12).tolist(), shape, strict=True)
    used, (across, rows, columns) = zip(*(_sampling(*side, kernel, smooth) for side in sides), strict=True)
    voxels = voxels[used]
    if window is None and shape[1] * shape[2] > voxels[0].size:
        result = _in_plane(_along(voxels.astype(np.float32, copy=False), across, 0), rows, columns, None)
    else:
        result = _along(_in_plane(voxels, rows, columns, window), across, 0)
    return result.transpose(np.argsort(axes))


@lru_cache(256)  # all slabs of a picture have the same rows and columns
def _sampling(size: int, start: float, step: float, count: int, kernel: Kernel, smooth: bool) -> tuple[slice, _Bands]:
    """The part of an axis that is read, and the weights on it."""
    weights = _weights(size, start, step, count, kernel, smooth)
    used = _span(weights)
    return used, _bands(weights[:, used])


def _weights(size: int, start: float, step: float, count: int, kernel: Kernel, smooth: bool) -> np.ndarray:
    """A (count, size) matrix that samples an axis at ``start``, ``start + step``, ..."""
    function, reach = kernel
    positions = start + step * np.arange(count)
    distance = np.abs(np.clip(positions, 0, size - 1)[:, None] - np.arange(size)) / (max(abs(step), 1) if smooth else 1)
    weights = np.zeros(distance.shape, np.float32)
    weights[distance < reach] = function(distance[distance < reach])
    weights /= weights.sum(1, keepdims=True)
    slack = max(abs(step), 1) / 2 + 1e-3
    weights[(positions < -slack) | (positions > size - 1 + slack)] = 0
    return weights


def _span(weights: np.ndarray) -> slice:
    used = np.flatnonzero(weights.any(0))
    return slice(used[0], used[-1] + 1) if used.size else slice(0, 1)


def _bands(weights: np.ndarray) -> _Bands:
    blocks = [slice(start, min(start + _BAND, len(weights))) for start in range(0, len(weights), _BAND)]
    return [(block, span, weights[block, span].copy()) for block in blocks for span in [_span(weights[block])]]


def _along(voxels: np.ndarray, bands: _Bands, axis: int, out: np.ndarray | None = None) -> np.ndarray:
    shape = list(voxels.shape)
    shape[axis] = bands[-1][0].stop
    out = np.empty(shape, np.float32) if out is None else out
    if axis == 2:
        source, result = voxels.reshape(-1, voxels.shape[2]), out.reshape(-1, shape[2])
        for block, span, weights in bands:
            np.matmul(source[:, span], weights.T, out=result[:, block])
    else:
        source, result = (a if axis else a.reshape(1, len(a), -1) for a in (voxels, out))
        for block, span, weights in bands:
            np.matmul(weights, source[:, span], out=result[:, block])
    return out


def _in_plane(voxels: np.ndarray, rows: _Bands, columns: _Bands, window: tuple[float, float] | None) -> np.ndarray:
    out = np.empty((len(voxels), rows[-1][0].stop, columns[-1][0].stop), np.float32)

    def convert(start: int) -> None:
        part = voxels[start : start + _SLICES].astype(
            np.float32, "K" if window is None else "C", copy=window is not None
        )
        if window is not None:
            np.clip(part, *window, out=part)
            part -= window[0]
        _along(_along(part, rows, 1), columns, 2, out[start : start + _SLICES])

    starts = range(0, len(voxels), _SLICES)
    if window is None:  # pictures and masks share out whole slabs and organs instead
        for start in starts:
            convert(start)
    else:
        in_threads(convert, starts)
        out /= window[1] - window[0]
    return out


def _oblique(scan: Scan, target: Grid, kernel: Kernel, window: tuple[float, float] | None) -> np.ndarray:
    """Window and average along the scan's own axes, then turn with ITK."""
    import SimpleITK

    factors = np.maximum(0.75 * target.spacing.min() / scan.grid.spacing, 1)
    shape = tuple(int(n) for n in np.ceil(scan.voxels.shape / factors))
    own = Grid(shape, scan.affine @ np.diag([*factors[::-1], 1]))
    image = SimpleITK.GetImageFromArray(resample(scan, own, kernel, window))
    mapping = np.linalg.solve(own.affine, target.affine)
    transform = SimpleITK.AffineTransform(mapping[:3, :3].ravel().tolist(), mapping[:3, 3].tolist())
    return SimpleITK.GetArrayFromImage(SimpleITK.Resample(image, target.shape[::-1], transform, SimpleITK.sitkLinear))
