"""Lay a saved mask on its scan."""

from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.fields import Field
from OWTEngine.scans.placement import lay_on
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Box, Grid, Scan, bounding_box

_SLACK = 0.1  # voxels by which two grids may differ through rounding


class Placer:
    """For masks on the ``saved`` grid. It must have the scan's voxels, in any axis order; unless ``cropped``, all."""

    def __init__(self, saved: Grid, scan: Scan, path: Path, cropped: bool = False) -> None:
        image = self._image = scan.grid
        own = lay_on(saved, scan)
        mapping = np.linalg.solve(image.affine, own.affine).round()
        self._exact = Grid(own.shape, image.affine @ mapping)
        steps = np.abs(mapping[:3, :3])
        apart = np.abs(image.to_index(own.corners()) - image.to_index(self._exact.corners())).max()
        if apart > _SLACK or not np.array_equal(steps @ steps.T, np.eye(3)) or not _fits(self._exact, image, cropped):
            raise _elsewhere(own, image, path)
        self._as_it_is = own.shape == image.shape and np.array_equal(mapping, np.eye(4))
        self.grid = own if self._as_it_is else image  # the scan's, but for rounding

    def whole(self, inside: np.ndarray) -> np.ndarray:
        """On all of the scan's grid."""
        return inside if self._as_it_is else self._onto(inside, self._exact, self._image)

    def region(self, inside: np.ndarray, within: Box | None = None) -> Field | None:
        """None if it is empty. ``within`` is the box of the saved grid that ``inside`` fills, if not all of it."""
        if (tight := bounding_box(inside)) is None:
            return None
        own = self._exact.crop(within or self._exact.whole).crop(tight)
        box = self._image.box_round(own)
        if self._as_it_is:
            return Field(box, inside[tight].copy())
        target = self._image.crop(box)
        if not all(target.shape):
            return None
        voxels = self._onto(inside[tight], own, target)
        return Field(box, voxels) if voxels.any() else None

    @staticmethod
    def _onto(inside: np.ndarray, own: Grid, target: Grid) -> np.ndarray:
        return resample(Scan(inside, own.affine), target, smooth=False) > 0.5


def _fits(own: Grid, image: Grid, cropped: bool) -> bool:
    """Whether a grid with the scan's voxels lies as a mask of it would: one of the scan's size is not shifted."""
    covered = np.array([side.stop - side.start for side in image.box_round(own)])
    size = np.ptp(image.to_index(own.corners(0.5)), axis=0).round()  # along the scan's axes
    if np.array_equal(size, image.shape):
        return np.array_equal(covered, size)
    return cropped and bool(covered.all())


def _elsewhere(own: Grid, image: Grid, path: Path) -> InputError:
    shift = np.linalg.norm(own.corners().mean(0) - image.corners().mean(0))
    cosines = (own.affine[:3, :3] / own.spacing[::-1]).T @ (image.affine[:3, :3] / image.spacing[::-1])
    turn = np.degrees(np.arccos(min(np.abs(cosines).max(1).min(), 1)))
    return InputError(
        f"{path.name} lies on another grid than the scan: {_describe(own)} against {_describe(image)}, with "
        f"centres {shift:.1f} mm apart and axes turned by {turn:.1f} degrees. Export the labels on the scan's grid."
    )


def _describe(grid: Grid) -> str:
    return f"{limits.size_text(grid.shape)} voxels of {' x '.join(f'{mm:.4g}' for mm in grid.spacing[::-1])} mm"
