"""A mask over its scan in three planes, as one picture."""

import numpy as np
from PIL import Image

from OWTEngine.datasets.masks import Mask
from OWTEngine.inference.pictures import grey, overlay
from OWTEngine.organs import Organ

PIXELS = 256  # the side of each plane
_CT_WINDOW = (-160, 240)
_MARGIN = 1.3  # of the organs' extent
_STRIDE = 2  # voxels that are skipped in choosing the planes
_FOCUS_WEIGHT = 4
# Each plane's normal as a RAS axis, and where its columns and rows run: the patient's left or back is on the right.
_PLANES = ((2, (-1, 0, 0), (0, -1, 0)), (1, (-1, 0, 0), (0, 0, -1)), (0, (0, -1, 0), (0, 0, -1)))


def three_planes(mask: Mask, is_ct: bool, focus: str = "") -> Image.Image:
    """Axial, coronal and sagittal. Each shows as much of as many organs as it can, and above all of ``focus``."""
    grid = mask.scan.grid
    points = {organ: _points(mask, organ) for organ in mask.segments}
    extent = np.concatenate(list(points.values())) if points else grid.corners()
    middle = (extent.min(0) + extent.max(0)) / 2
    whole = np.ptp(grid.corners(0.5), axis=0).max()
    side = np.clip(_MARGIN * np.ptp(extent, axis=0).max(), min(whole, 300), whole)
    offsets = (np.arange(PIXELS) - (PIXELS - 1) / 2) * side / PIXELS

    planes = []
    for axis, columns, rows in _PLANES:
        centre = middle.copy()
        centre[axis] = _best_level(points, axis, focus) if points else middle[axis]
        planes.append(centre + offsets[:, None, None] * rows + offsets[:, None] * columns)
    index = np.rint(grid.to_index(np.concatenate(planes, axis=1))).astype(int)
    within = ((index >= 0) & (index < grid.shape)).all(-1)
    nearest = tuple(np.moveaxis(index.clip(0, np.subtract(grid.shape, 1)), -1, 0))
    values = mask.scan.voxels[nearest]
    low, high = _CT_WINDOW if is_ct else np.percentile(values[within], (1, 99.5))
    picture = grey(np.where(within, values, low), (low, max(high, low + 1e-6)))
    return overlay(picture, mask.labels.voxels[nearest] * within, mask.organs)


def _points(mask: Mask, organ: Organ) -> np.ndarray:
    """Some of an organ's voxels, in RAS."""
    box, inside = mask.segments[organ]
    indices = np.argwhere(inside[:, ::_STRIDE, ::_STRIDE]) * (1, _STRIDE, _STRIDE)
    return mask.scan.grid.crop(box).to_ras(indices if len(indices) else np.argwhere(inside))


def _best_level(points: dict[Organ, np.ndarray], axis: int, focus: str) -> float:
    levels = np.concatenate([own[:, axis] for own in points.values()])
    edges = np.linspace(levels.min() - 1, levels.max() + 1, 25)
    score = np.zeros(len(edges) - 1)
    for organ, own in points.items():
        counts = np.histogram(own[:, axis], edges)[0]
        score += np.sqrt(counts / counts.max()) * (_FOCUS_WEIGHT if organ.name == focus else 1)
    best = int(score.argmax())
    return float(np.median(levels[(levels >= edges[best]) & (levels <= edges[best + 1])]))
