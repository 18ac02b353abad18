"""Whether two scans are of one person."""

from collections.abc import Mapping

import numpy as np

from OWTEngine.studies.follow_up.limits import Limits
from OWTEngine.studies.follow_up.organs import OrganPair
from OWTEngine.studies.follow_up.timepoint import Timepoint

TELLING = ("liver", "right_kidney", "left_kidney", "spleen", "pancreas")  # their shapes are a person's own
_LEAST_ORGANS = 2


def strangeness(gaps: Mapping[str, float], usual: Mapping[str, float]) -> float | None:
    """The geometric mean over organs of: the gap between its aligned surfaces / that gap between two strangers.

    So it is about 1 for two people. The most unlike organ is left out of three or more, since an operation or a wrong
    mask can change any one. None where too few organs are in both scans to tell.
    """
    ratios = sorted(max(gap / usual[name], 0.01) for name, gap in gaps.items() if name in usual)
    if len(ratios) < _LEAST_ORGANS:
        return None
    return float(np.exp(np.mean(np.log(ratios[: max(len(ratios) - 1, _LEAST_ORGANS)]))))


def gaps_of(pairs: Mapping[str, OrganPair]) -> dict[str, float]:
    telling = {name: pair for name, pair in pairs.items() if name in TELLING}
    return {name: gap for name, pair in telling.items() if (gap := pair.gap_mm) is not None}


def same_person(
    before: Timepoint, after: Timepoint, pairs: Mapping[str, OrganPair], limits: Limits
) -> tuple[bool | None, str | None]:
    """The answer, None if there is none, and what the user must be told of it."""
    by_id = before.visit.same_patient(after.visit)
    if by_id is False:
        return False, "These scans seem to be of two different people: their DICOM patient IDs differ."
    score = strangeness(gaps_of(pairs), limits.stranger_gap_mm)
    if score is not None and score >= limits.least_stranger:
        aside = ", although their DICOM patient IDs agree" if by_id else ""
        return False, f"These scans seem to be of two different people: their organs' shapes are unlike{aside}."
    if by_id or score is not None:
        return True, None
    return None, "Check that both scans are of one person: they have no DICOM IDs, and their shapes could not tell."
