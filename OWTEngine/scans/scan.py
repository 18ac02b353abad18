"""Voxels with their place in the patient."""

import math
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans.visit import Visit

type Box = tuple[slice, ...]  # one slice for each array axis, with start and stop set

LONG_BYTES = 2**28  # of a scan's voxels
_CORNERS = np.array(list(product((False, True), repeat=3)))


@dataclass(frozen=True, eq=False)
class Grid:
    """``shape`` is (k, j, i), as arrays are; ``affine`` takes (i, j, k, 1) to RAS millimetres and may hold shear."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        """Millimetres a step along (k, j, i)."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)[::-1]

    @property
    def steps(self) -> np.ndarray:
        """Three rows: a step along k, along j and along i, in RAS millimetres."""
        return self.affine[:3, 2::-1].T

    @property
    def whole(self) -> Box:
        return tuple(slice(0, size) for size in self.shape)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    def to_ras(self, kji: np.ndarray) -> np.ndarray:
        return np.asarray(kji)[..., ::-1] @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, ras: np.ndarray) -> np.ndarray:
        return ((np.asarray(ras) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T)[..., ::-1]

    def corners(self, margin: float = 0.0) -> np.ndarray:
        """RAS positions of the eight corner voxels, moved outwards by ``margin`` voxels."""
        return self.to_ras(np.where(_CORNERS, np.add(self.shape, margin - 1), -margin))

    def matches(self, other: "Grid") -> bool:
        """Whether both have the same voxels, to within what file headers round away: a twentieth of one."""
        slack = self.spacing.min() / 20
        return self.shape == other.shape and np.allclose(self.corners(0.5), other.corners(0.5), rtol=0, atol=slack)

    def crop(self, box: Box) -> "Grid":
        affine = self.affine.copy()
        affine[:3, 3] = self.to_ras(np.array([side.start for side in box]))
        return Grid(tuple(side.stop - side.start for side in box), affine)

    def box_round(self, other: "Grid") -> Box:
        """The voxels of this grid whose centres may lie within ``other``."""
        corners = self.to_index(other.corners(0.5))
        box = []
        for along, size in zip(corners.T.tolist(), self.shape, strict=True):
            start = min(max(math.ceil(min(along) - 1e-4), 0), size)
            box.append(slice(start, min(max(math.floor(max(along) + 1e-4) + 1, start), size)))
        return tuple(box)


@dataclass(frozen=True, eq=False)
class Scan:
    """A 3D array indexed (k, j, i): a scan in its own units, a reconstruction or a mask."""

    voxels: np.ndarray
    affine: np.ndarray  # takes (i, j, k, 1) to RAS millimetres
    modality: str | None = None  # the DICOM code ("CT", "MR", "PT"), where the file states one
    sources: tuple[Path, ...] = ()  # the files that it was read from
    notes: tuple[str, ...] = ()  # what the user should know about the reading, as sentences
    visit: Visit = field(default_factory=Visit)  # what DICOM says of the patient and the date

    @property
    def is_long(self) -> bool:
        """Whether work on it must spare memory, at a cost in time, to stay under 2.5 GB."""
        return self.voxels.nbytes > LONG_BYTES

    def __post_init__(self) -> None:
        voxels = self.voxels
        affine = self.affine
        if not isinstance(voxels, np.ndarray) or voxels.dtype.kind not in "biuf":
            raise InputError("A scan's voxels are not an array of real numbers. Give a numpy array.")
        if voxels.ndim != 3 or not voxels.size:
            raise InputError(f"A scan's voxels have the shape {voxels.shape}. Give a 3D array, indexed (k, j, i).")
        if not isinstance(affine, np.ndarray) or affine.shape != (4, 4) or affine.dtype.kind not in "iuf":
            raise InputError("A scan's affine is not a 4 x 4 numpy array. Give the one from (i, j, k, 1) to RAS.")
        if not np.isfinite(affine).all() or np.abs(affine[3] - (0, 0, 0, 1)).max() > 1e-6 or not self.grid.voxel_ml:
            raise InputError(
                "A scan's affine does not place its voxels in space. "
                "Give finite numbers, three independent axes and a last row of 0, 0, 0, 1."
            )
        if not isinstance(self.modality, str | None):
            raise InputError('A scan\'s modality is not text. Give "CT", "MR" or None.')

    @property
    def grid(self) -> Grid:
        return Grid(self.voxels.shape, self.affine)


def sides_along(step: np.ndarray) -> tuple[str, ...]:
    """The patient's sides at the start and at the end of an axis, given one step along it in RAS."""
    axis = int(np.abs(step).argmax())
    sides = (("left", "right"), ("back", "front"), ("bottom", "top"))[axis]
    return sides if step[axis] > 0 else sides[::-1]


def holds(box: Box, point: np.ndarray) -> bool:
    return all(side.start <= place < side.stop for side, place in zip(box, point, strict=True))


def placed(inner: Box, outer: Box) -> Box:
    """``inner`` indexes the part ``outer`` of a grid. The same voxels, as a box of the whole grid."""
    return tuple(slice(a.start + int(b.start), a.start + int(b.stop)) for a, b in zip(outer, inner, strict=True))


def bounding_box(mask: np.ndarray, margin: int | tuple[int, ...] = 0) -> Box | None:
    """The box round the true elements, widened by ``margin`` within the array; None if there are none."""
    box = []
    for axis, extra in enumerate(np.broadcast_to(margin, mask.ndim)):
        filled = np.flatnonzero(mask.any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        if not filled.size:
            return None
        box.append(slice(int(max(filled[0] - extra, 0)), int(min(filled[-1] + 1 + extra, mask.shape[axis]))))
    return tuple(box)
