"""A NIfTI header can place its scan in two ways, the sform and the qform, and programs choose differently."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_SCANNER = 1  # the code of a form that the scanner gave; the others come from a registration
_ORTHOGONAL = 1e-4  # ITK takes no sform whose axes are further from right angles
_ROUNDING = 2e-3  # millimetres a voxel, and ten times that for the origin: a qform is stored less exactly


@dataclass(frozen=True, eq=False)
class Forms:
    """Affines from (i, j, k, 1) to RAS millimetres. At least one is there."""

    sform: np.ndarray | None
    qform: np.ndarray | None
    spacing: np.ndarray  # the header's own, along (i, j, k)
    header: Any  # nibabel's

    @property
    def in_slicer(self) -> np.ndarray | None:
        """Where ITK, and so Slicer, puts the scan (SetImageIOOrientationFromNIfTI). None if it refuses the file."""
        registered = self.header["sform_code"] != _SCANNER
        if self.sform is None or is_sheared(self.sform) or (registered and self.qform is not None):
            return self.qform
        return self.sform * [*np.where(self.spacing > 0, self.spacing, 1) / _lengths(self.sform), 1]

    @property
    def chosen(self) -> np.ndarray:
        """The sform, unless Slicer takes a qform that shows the same patient: no tilt is lost and no side changes."""
        if self.sform is None or self.qform is None:
            return self.qform if self.sform is None else self.sform  # type: ignore[return-value]
        moved = self.in_slicer is self.qform and not agree(self.sform, self.qform)
        return self.qform if moved and not is_sheared(self.sform) and not self._contradict else self.sform

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        used = "sform" if self.chosen is self.sform else "qform"
        if self._contradict:
            notes.append(
                "The header's sform and qform contradict each other. The sform was used: check left and right."
            )
        elif self.sform is not None and self.qform is not None and not agree(self.sform, self.qform):
            notes.append(f"The header's sform and qform place the scan differently. The {used} was used.")
        if self.in_slicer is not None and not agree(self.in_slicer, self.chosen):
            notes.append("3D Slicer does not follow this scan's sform. Saved results lie where Slicer puts the scan.")
        return tuple(notes)

    @property
    def _contradict(self) -> bool:
        """Whether an axis points more than 45 degrees elsewhere in one than in the other."""
        if self.sform is None or self.qform is None:
            return False
        cosines = (self.sform * self.qform)[:3, :3].sum(0) / _lengths(self.sform) / _lengths(self.qform)
        return bool((cosines < 0.7).any())


def _lengths(affine: np.ndarray) -> np.ndarray:
    return np.linalg.norm(affine[:3, :3], axis=0)


def is_sheared(affine: np.ndarray, tolerance: float = _ORTHOGONAL) -> bool:
    directions = affine[:3, :3] / _lengths(affine)
    return bool(np.abs(directions @ directions.T - np.eye(3)).max() > tolerance)


def agree(one: np.ndarray, other: np.ndarray) -> bool:
    return bool((np.abs(one - other) <= _ROUNDING * np.array([1, 1, 1, 10])).all())
