"""What changed between two measured scans of one patient."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.inference.folder import describe
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import host_of
from OWTEngine.studies.follow_up.alignment import Alignment, align
from OWTEngine.studies.follow_up.conditions import Conditions
from OWTEngine.studies.follow_up.lesions import Burden, LesionChange, Side, burden, described, lesion_changes
from OWTEngine.studies.follow_up.likeness import same_person
from OWTEngine.studies.follow_up.limits import Limits, limits_of
from OWTEngine.studies.follow_up.organs import OrganChange, OrganPair, organ_change, unpaired_change
from OWTEngine.studies.follow_up.shapes import Shape
from OWTEngine.studies.follow_up.timepoint import Timepoint


class Comparison:
    """``limits`` are for a model whose own you have measured. The bundled models have theirs."""

    def __init__(self, before: Timepoint, after: Timepoint, limits: Limits | None = None) -> None:
        self.before = before
        self.after = after
        self.conditions = Conditions.of(before, after)
        self.limits = limits or _common_limits(before, after)
        shapes = {name: (shape, after.organs[name]) for name, shape in before.organs.items() if name in after.organs}
        if not shapes:
            raise InputError("The two scans show no organ in common. Give two scans of one region.")
        self.pairs = {name: OrganPair(*shapes[name], alignment) for name, alignment in align(shapes).items()}

    @cached_property
    def organs(self) -> list[OrganChange]:
        """Every organ that either scan shows."""
        shown = self.before.organs | self.after.organs
        return [self._organ(name) for name in self.before.rows | self.after.rows if name in shown]

    @cached_property
    def lesions(self) -> list[LesionChange]:
        """Every candidate of either scan, largest first. Those that could not be compared have no status."""
        groups = {group.name: group for one in (self.before, self.after) for group in one.lesion_groups}
        rows = [row for group in groups.values() for row in self._lesions_of(group)]
        return sorted(rows, key=lambda row: -max(row.before_ml or 0, row.after_ml or 0))

    @cached_property
    def burden(self) -> list[Burden]:
        return list(filter(None, (burden(group.name, self.lesions, self.limits) for group in self.after.lesion_groups)))

    @property
    def same_person(self) -> bool | None:
        """None where neither IDs nor shapes can tell."""
        return self._identity[0]

    @property
    def warning(self) -> str | None:
        """That these are two people, or given in the wrong order. The notes start with the same."""
        return " ".join(self._warnings) or None

    @property
    def other_notes(self) -> list[str]:
        return [note for note in self.notes if note not in self._warnings]

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = [*self._warnings, self._identity[1], *self._on_scans(), *self._on_verdicts()]
        return tuple(dict.fromkeys(filter(None, notes)))

    def alignment(self, organ: str) -> Alignment:
        """The organ's own, or if one scan lacks it, that of the nearest organ that both show."""
        if organ in self.pairs:
            return self.pairs[organ].alignment
        own = self.before if organ in self.before.organs else self.after
        centre = own.organs[organ].centre
        return self.pairs[min(self.pairs, key=lambda name: math.dist(own.organs[name].centre, centre))].alignment

    def as_json(self) -> dict[str, Any]:
        """What ``OWTEngine compare --json`` prints."""
        return {
            "before": _facts(self.before),
            "after": _facts(self.after),
            "same_person": self.same_person,
            "organs": [asdict(row) for row in self.organs],
            "lesions": [asdict(row) for row in self.lesions if row.status],
            "lesions_not_compared": [asdict(row) for row in self.lesions if not row.status],
            "burden": [asdict(row) for row in self.burden],
            "notes": self.notes,
        }

    @cached_property
    def _warnings(self) -> list[str]:
        first = self.before.visit.date
        second = self.after.visit.date
        warnings = [self._identity[1] or ""] if self.same_person is False else []
        if first and second and second < first:
            warnings.append(
                f"The scan given as the earlier one is dated {first}, after the other's {second}, so every change "
                "reads backwards. Swap them."
            )
        return warnings

    @cached_property
    def _identity(self) -> tuple[bool | None, str | None]:
        # Shapes are the same whoever drew them, so any bundled model's gaps between strangers will do.
        limits = self.limits if self.limits.stranger_gap_mm else limits_of(describe(self._bundled_name))
        return same_person(self.before, self.after, self.pairs, limits)

    @property
    def _bundled_name(self) -> str:
        return "ct" if self.conditions.modality == "CT" else "mr"

    def _organ(self, name: str) -> OrganChange:
        timepoints = self.before, self.after
        if name not in self.pairs:
            return unpaired_change(name, *timepoints)
        if any(name in one.model.unmeasured and not one.rows[name].edited for one in timepoints):
            before_ml, after_ml = (one.rows[name].volume_ml for one in timepoints)
            return OrganChange(name, before_ml, after_ml, remark="the model's accuracy for it is unknown")
        return organ_change(self.pairs[name], *timepoints, self.conditions, self.limits)

    def _lesions_of(self, group: Organ) -> Iterator[LesionChange]:
        timepoints = {"earlier": self.before, "later": self.after}
        first, second = (_by_organ(one, group) for one in timepoints.values())
        for name in first | second:
            earlier = first.get(name, [])
            later = second.get(name, [])
            pair = self.pairs.get(name)
            if pair and pair.comparable and all(group in one.lesion_groups for one in timepoints.values()):
                plain = self.conditions.unenhanced
                sides = (
                    Side(pair.before, earlier, self.before.values_at, plain),
                    Side(pair.after, later, self.after.values_at, plain),
                )
                for row in lesion_changes(*sides, pair.alignment.scaled, self.limits):
                    yield row if self.conditions.same_phase else _across_phases(row, self.conditions.same_phase is None)
                continue
            matrix = self.alignment(name).scaled
            blind = [which for which, one in timepoints.items() if group not in one.lesion_groups]
            remark = f"not looked for in the {blind[0]} scan" if blind else "its organ could not be compared"
            yield from (replace(described(name, [one], [], matrix), remark=remark) for one in earlier)
            yield from (replace(described(name, [], [one], matrix), remark=remark) for one in later)

    def _on_scans(self) -> Iterator[str]:
        for which, one, other in (("Earlier", self.before, self.after), ("Later", self.after, self.before)):
            for note in one.case.notes:
                yield note if note in other.case.notes else f"{which} scan: {note}"

    def _on_verdicts(self) -> Iterator[str]:
        conditions = self.conditions
        if conditions.modality is None:
            yield "A CT with an MR: attenuation is not compared, and no limit was measured for volumes."
        elif not self.limits.volume_percent:
            yield (
                "What two scans of one day differ by was measured only for the present bundled models, so no change "
                "is judged. For a verdict, give the scans themselves and leave out --model."
            )
        elif conditions.kind != "alike":
            cause = "The slices are thick" if conditions.same_contrast else "The scans may differ in contrast"
            yield f"{cause}, which alone changes volumes, so the limits are wider."
        if conditions.modality == "MR":
            yield "MR signal has no fixed scale, so it is not compared."
        elif conditions.modality and not conditions.same_phase:
            phases = " and ".join(one.phase or "unknown" for one in (self.before, self.after))
            yield f"Attenuation is compared only within one contrast phase. These scans' phases are {phases}."
        if missing := [row.organ.replace("_", " ") for row in self.organs if row.organ not in self.pairs]:
            yield f"Found in one scan only, and so not compared: {', '.join(missing)}."
        if count := sum(not row.status for row in self.lesions):
            yield f"Lesion candidates that could not be compared: {count}. They are in no total."
        for one in (self.before, self.after):
            if one.lesion_groups:
                yield one.model.lesion_notice


def _common_limits(before: Timepoint, after: Timepoint) -> Limits:
    """Two models differ by more than one does from itself."""
    return limits_of(before.model) if before.model.hash == after.model.hash else Limits()


def _by_organ(timepoint: Timepoint, group: Organ) -> dict[str, list[Shape]]:
    """The group's lesions in each of its organs, such as the two kidneys."""
    hosts = {one.name: timepoint.results[one].field for one in timepoint.model.hosts(group) if one in timepoint.results}
    lesions: dict[str, list[Shape]] = {}
    for shape in timepoint.lesions:
        if shape.result.organ.name == group.name:
            lesions.setdefault(host_of(shape.result.field, hosts), []).append(shape)
    return lesions


def _across_phases(row: LesionChange, unsure: bool) -> LesionChange:
    """A lesion that is plain in one phase may be smaller in another, or invisible."""
    if not row.status:
        return row
    remark = "; ".join(filter(None, [row.remark, "the contrast phases " + ("may differ" if unsure else "differ")]))
    return replace(row, status=None, before_ml=row.before_ml or None, after_ml=row.after_ml or None, remark=remark)


def _facts(timepoint: Timepoint) -> dict[str, str | None]:
    date = timepoint.visit.date
    return {"model": timepoint.model.name, "date": date.isoformat() if date else None, "phase": timepoint.phase}
