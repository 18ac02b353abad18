"""How each organ changed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from OWTEngine.organs import Organ
from OWTEngine.studies.follow_up.alignment import Alignment
from OWTEngine.studies.follow_up.common import CommonPart, common_parts, slip_per_mm
from OWTEngine.studies.follow_up.conditions import Conditions
from OWTEngine.studies.follow_up.limits import Limits
from OWTEngine.studies.follow_up.shapes import Shape
from OWTEngine.studies.follow_up.surfaces import mean_gap_mm
from OWTEngine.studies.follow_up.timepoint import Timepoint
from OWTEngine.studies.follow_up.tracking import TRACKED, tracked_percent

_LEAST_COMMON = 0.1  # of the organ that either scan shows
_LEAST_ADRIFT = 0.3  # of an adult's organ, where the scans share neither its top nor its bottom: any two slivers fit
_VEINS = ("portal_vein", "inferior_vena_cava")  # outlined as far as contrast has filled them
_FILLING = ("stomach", "gallbladder")
_BORNE_OUT = 0.3  # of a change in volume: so much must show in the organ's overall size, or it lies in one place only
_BEYOND_DOUBT = 2  # times the limit: a change so large counts wherever it lies


@dataclass(frozen=True)
class OrganChange:
    """None stands for what could not be measured or judged."""

    organ: str
    before_ml: float | None = None
    after_ml: float | None = None
    change_percent: float | None = None
    changed: bool | None = None  # beyond what two scans of one day differ by
    limit_percent: float | None = None  # what they differ by
    partial: bool = False  # the numbers are of the part that both scans show
    before_hu: float | None = None
    after_hu: float | None = None
    change_hu: float | None = None
    attenuation_changed: bool | None = None
    limit_hu: float | None = None
    remark: str = ""


@dataclass(frozen=True, eq=False)
class OrganPair:
    """An organ that both scans show."""

    before: Shape
    after: Shape
    alignment: Alignment

    @property
    def organ(self) -> Organ:
        return self.before.result.organ

    @cached_property
    def parts(self) -> tuple[CommonPart, CommonPart]:
        return common_parts(self.before, self.after, self.alignment.scaled)

    @property
    def partial(self) -> bool:
        return not (self.before.whole and self.after.whole)

    @property
    def comparable(self) -> bool:
        """What a cut leaves in common is known only through the alignment."""
        if not self.partial:
            return True
        facts = self.organ.facts
        anchored = facts.tube or (self.before.ends_seen & self.after.ends_seen)[:, 0].any()
        least_ml = 0 if anchored else _LEAST_ADRIFT * (facts.usual_ml or 0)
        enough = all(part.fraction >= _LEAST_COMMON and part.volume_ml > least_ml for part in self.parts)
        return self.alignment.fitted and enough

    @cached_property
    def slip_per_mm(self) -> float:
        return slip_per_mm(self.before, self.after, self.alignment.scaled)

    @property
    def doubt(self) -> float:
        """Of the worse mask. One that the user drew has none."""
        qualities = (shape.result.quality for shape in (self.before, self.after))
        return max(0 if quality is None else 1 - quality for quality in qualities)

    @cached_property
    def gap_mm(self) -> float | None:
        """What is left between the surfaces when place and size are taken out: how unlike the shapes are."""
        return mean_gap_mm(self.before, self.after, self.alignment.scaled)


def organ_change(
    pair: OrganPair, before: Timepoint, after: Timepoint, conditions: Conditions, limits: Limits
) -> OrganChange:
    name = pair.organ.name
    if not pair.comparable:
        return OrganChange(name, partial=True, remark="the scans show too little of it in common")
    earlier, later = (part.volume_ml for part in pair.parts)
    percent = 100 * (later / earlier - 1)
    limit = limits.volume(name, conditions, pair.doubt, pair.slip_per_mm)
    registered = False
    if limit and name in TRACKED and conditions.modality == "CT" and not pair.partial and pair.doubt:
        tracked = tracked_percent(pair.before, pair.after, (before.picture, after.picture), pair.alignment)
        # A stretch cannot follow a tumour or an operation, so it may only correct what the masks cannot tell.
        if tracked is not None and abs(tracked - percent) <= limit:
            registered = True
            percent = tracked
            later = earlier * (1 + tracked / 100)
            limit = limits.volume(name, conditions, 0, 0)
    in_one_place = limit is not None and not registered and _in_one_place(pair, percent, limit)
    by_phase = name in _VEINS and conditions.modality == "CT" and not conditions.same_phase
    remarks = {
        "the later volume is from registration of the scans": registered,
        "the outlines differ in one place only, so check them": in_one_place,
        "the part that both scans show": pair.partial,
        "its outline depends on the contrast phase": by_phase,
        "it fills and empties": name in _FILLING,
        "no limit was measured": limit is None,
    }
    row = OrganChange(
        name,
        round(earlier, 1),
        round(later, 1),
        round(percent, 1) + 0.0,  # never -0.0
        changed=None if limit is None or in_one_place or by_phase else abs(round(percent, 1)) > limit,
        limit_percent=limit,
        partial=pair.partial,
        remark="; ".join(remark for remark, holds in remarks.items() if holds),
    )
    if not conditions.compares_attenuation or name not in before.means or name not in after.means:
        return row
    first, second = (_mean(part, one) for part, one in zip(pair.parts, (before, after), strict=True))
    change = round(second - first, 1) + 0.0
    limit = limits.attenuation(name, conditions)
    changed = None if limit is None else abs(change) > limit
    return replace(row, before_hu=first, after_hu=second, change_hu=change, attenuation_changed=changed, limit_hu=limit)


def _in_one_place(pair: OrganPair, percent: float, limit: float) -> bool:
    """Whether a change that just passes the limit may be a neighbour that one of the model's masks took in."""
    if pair.organ.facts.tube or not pair.doubt or not limit < abs(percent) < _BEYOND_DOUBT * limit:
        return False
    overall = 100 * (np.linalg.det(pair.alignment.scaled) - 1)
    return bool(overall / percent < _BORNE_OUT)


def unpaired_change(name: str, before: Timepoint, after: Timepoint) -> OrganChange:
    """Of an organ that one scan alone shows. It gets no verdict, since the model may have missed it in the other."""
    own, other, which = (before, after, "later") if name in before.organs else (after, before, "earlier")
    if name not in other.rows:
        remark = f"the {which} scan's model does not know it"
    else:
        remark = ": ".join(filter(None, [f"not found in the {which} scan", other.rows[name].reason]))
    volume_ml = own.rows[name].volume_ml
    return OrganChange(name, volume_ml if own is before else None, volume_ml if own is after else None, remark=remark)


def _mean(part: CommonPart, timepoint: Timepoint) -> float:
    result = part.shape.result
    if part.fraction == 1:
        return round(timepoint.means[result.organ.name], 1)
    voxels = result.mask.grid.to_ras(part.shape.indices[part.kept])
    return round(float(np.mean(timepoint.values_at(voxels), dtype=float)), 1)
