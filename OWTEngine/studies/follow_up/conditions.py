"""How alike two scans were taken. That decides what can be compared, and which limits hold."""

from dataclasses import dataclass

import numpy as np

from OWTEngine.inference.phase import UNENHANCED
from OWTEngine.studies.follow_up.timepoint import Timepoint

_THICK_MM = 6.5  # of a CT's slices
_BLOOD = ("aorta", "portal_vein")
_SAME_BLOOD_HU = 20
_SAME_SEQUENCE = 0.3  # the most by which ln(an organ's signal / the liver's) differs between two scans of one sequence


@dataclass(frozen=True)
class Conditions:
    modality: str | None  # None for a CT with an MR
    same_contrast: bool  # both CT scans have contrast, or neither; both MR scans look like one sequence
    same_phase: bool | None  # None where that cannot be told
    unenhanced: bool  # both
    thick: bool  # either CT's slices

    @classmethod
    def of(cls, before: Timepoint, after: Timepoint) -> "Conditions":
        modality = before.model.modality
        if modality != after.model.modality:
            return cls(None, same_contrast=False, same_phase=False, unenhanced=False, thick=False)
        if modality != "CT":
            same = _same_sequence(before, after)
            return cls(modality, same_contrast=same, same_phase=same, unenhanced=False, thick=False)
        return cls(
            modality,
            same_contrast=before.enhanced is not None and before.enhanced == after.enhanced,
            same_phase=_same_phase(before, after),
            unenhanced=before.phase == after.phase == UNENHANCED,
            thick=max(before.slice_mm, after.slice_mm) > _THICK_MM,
        )

    @property
    def kind(self) -> str:
        """Which limits on volume hold. Contrast swells organs, and thick slices shave them."""
        return "unlike" if not self.same_contrast else "thick" if self.thick else "alike"

    @property
    def compares_attenuation(self) -> bool:
        return self.modality == "CT" and bool(self.same_phase)


def _same_phase(before: Timepoint, after: Timepoint) -> bool | None:
    if before.phase and after.phase:
        return before.phase == after.phase
    if {before.enhanced, after.enhanced} == {True, False}:
        return False
    # Two scans that fall between the named phases are still of one phase if their blood is equally bright.
    gaps = [abs(before.means.get(name, np.nan) - after.means.get(name, np.nan)) for name in _BLOOD]
    return all(gap <= _SAME_BLOOD_HU for gap in gaps) or None


def _same_sequence(before: Timepoint, after: Timepoint) -> bool:
    names = [name for name in before.means if name in after.means and name not in before.model.unmeasured]
    signals = np.array([[one.means[name] for name in names] for one in (before, after)])
    if len(names) < 2 or signals.min() <= 0:
        return False
    gains = np.log(signals[1] / signals[0])
    return bool(np.abs(gains - gains[0]).max() <= _SAME_SEQUENCE)
