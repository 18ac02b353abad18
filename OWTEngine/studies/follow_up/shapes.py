"""An organ or a lesion of one scan, in the forms that a comparison needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from OWTEngine.inference.result import OrganResult
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan, sides_along

_FIELD_VOXELS = 200_000  # in the box round a large organ
_FINEST_MM = 1.5
_MOST_POINTS = 8_000  # they give the part of an organ that lies beyond a plane to a few thousandths
_END_MM = 3.0  # so near the end of a view or of a tube, a mask is not trusted


@dataclass(frozen=True, eq=False)
class Shape:
    result: OrganResult
    axes: np.ndarray  # three rows: where the head, the back and the patient's left are in this scan, in RAS

    @property
    def volume_ml(self) -> float:
        return int(np.count_nonzero(self.result.mask.voxels)) * self.result.mask.grid.voxel_ml

    @property
    def whole(self) -> bool:
        """Whether the mask ends only where the organ does."""
        return not (self.result.cuts or self.result.organ.facts.tube)

    @cached_property
    def indices(self) -> np.ndarray:
        """(n, 3): an even sample of the mask's voxels. A small mask's are repeated."""
        voxels = self.result.mask.voxels
        filled = np.flatnonzero(voxels)
        count = min(_MOST_POINTS, max(len(filled), _MOST_POINTS // 4))
        places = (np.arange(count) + np.random.default_rng(0).random(count)) * len(filled) / count
        return np.column_stack(np.unravel_index(filled[places.astype(int)], voxels.shape))

    @cached_property
    def points(self) -> np.ndarray:
        """A RAS point somewhere within each of ``indices``, so that a plane can cut a thick slice at any height."""
        within = np.random.default_rng(1).uniform(-0.5, 0.5, self.indices.shape)
        return self.result.mask.grid.to_ras(self.indices + within)

    @cached_property
    def trusted(self) -> np.ndarray:
        """Which of ``points`` are ``known``."""
        return self.known(self.points)

    @cached_property
    def centre(self) -> np.ndarray:
        return self.result.mask.grid.to_ras(self.result.centre)

    @cached_property
    def ends(self) -> np.ndarray:
        """(2, 3): how far it reaches along each of the axes, either way, in millimetres from the RAS origin."""
        return np.quantile(self.points @ self.axes.T, (0.002, 0.998), 0)

    @cached_property
    def ends_seen(self) -> np.ndarray:
        """(2, 3): which of ``ends`` are the organ's own."""
        seen = np.array([[side not in self.result.cuts for side in sides_along(axis)] for axis in self.axes]).T
        seen[:, 0] &= not self.result.organ.facts.tube
        return seen

    def known(self, points: np.ndarray) -> np.ndarray:
        """At which RAS points this scan can tell whether the organ is there."""
        view = self.result.view
        margin = _END_MM * self.axes[0]
        known = view.shows(points + margin) & view.shows(points - margin)
        if self.result.organ.facts.tube:
            heights = points @ self.axes[0]
            known &= (heights > self.ends[0, 0] + _END_MM) & (heights < self.ends[1, 0] - _END_MM)
        return known

    @cached_property
    def field(self) -> Scan:
        """The part of each voxel that the mask fills, on cubes along the body's axes, with a rim of empty ones."""
        mask = self.result.mask
        edge_mm = max(_FINEST_MM, (1000 * mask.voxels.size * mask.grid.voxel_ml / _FIELD_VOXELS) ** (1 / 3))
        return on_cubes(mask, self.axes, edge_mm, rim=2)

    def filled(self, points: np.ndarray) -> np.ndarray:
        """The field at these RAS points: over a half is inside."""
        return ndimage.map_coordinates(self.field.voxels, self.field.grid.to_index(points).T, order=1)


def on_cubes(source: Scan, axes: np.ndarray, edge_mm: float, rim: int) -> Scan:
    """Average onto cubes that lie along ``axes``. All is zero beyond ``source``, for ``rim`` cubes."""
    reach = source.grid.corners(0.5) @ axes.T
    affine = np.eye(4)
    affine[:3, :3] = edge_mm * axes[::-1].T
    affine[:3, 3] = (reach.min(0) - (rim - 0.5) * edge_mm) @ axes
    cubes = Grid(tuple(int(n) for n in np.ceil(np.ptp(reach, axis=0) / edge_mm) + 2 * rim), affine)
    pads = np.ceil(1.5 * edge_mm / source.grid.spacing).astype(int)
    padded = source.grid.crop(tuple(slice(-pad, n + pad) for pad, n in zip(pads, source.grid.shape, strict=True)))
    voxels = np.pad(source.voxels, np.column_stack([pads, pads]))
    return Scan(resample(Scan(voxels, padded.affine), cubes), affine)


def moved(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]
