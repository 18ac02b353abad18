"""How each lesion candidate changed, and all of them together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from OWTEngine.inference.lesions import axial_diameter_mm
from OWTEngine.studies.follow_up.common import CommonPart
from OWTEngine.studies.follow_up.limits import Limits
from OWTEngine.studies.follow_up.pairing import ball_mm, pair_lesions
from OWTEngine.studies.follow_up.shapes import Shape, moved

NEW, GONE, GROWN, SHRUNK, STABLE = "new", "gone", "grown", "shrunk", "stable"

_IN_VIEW = 0.75  # of a lesion's place that the other scan must show, for it to be new or gone
_LEAST_COMMON = 0.5  # of a paired lesion
_PROBES = 200  # points in a lesion, and as many round it
_RING_MM = 5.0  # beyond a lesion, where its surroundings are sampled
_SHIFTS = np.array(list(product((-5.0, 0.0, 5.0), repeat=3)))  # millimetres by which a second look moves about
_WELL_INSIDE = 0.9  # of an organ's field
_VISIBLE = 0.5  # of a lesion's contrast
_ALIKE = 2 / 3  # of the contrast of the part by which a lesion changed: blur alone leaves less in the other scan


@dataclass(frozen=True)
class LesionChange:
    """One lesion, or several that merged or split. A scan that lacks it has 0 mL, and one that cannot tell None."""

    group: str
    organ: str
    status: str | None  # None if it was not compared: ``remark`` says why
    before_ml: float | None
    after_ml: float | None
    before_diameters_mm: tuple[float, ...]  # the longest axial one of each piece
    after_diameters_mm: tuple[float, ...]
    before_ras: tuple[float, ...]  # its centre, or the place where it would be
    after_ras: tuple[float, ...]
    remark: str = ""

    @property
    def changed(self) -> bool:
        return self.status not in (None, STABLE)


@dataclass(frozen=True)
class Burden:
    """The sum of a group's lesions that were compared."""

    group: str
    before_ml: float
    after_ml: float
    change_percent: float | None  # None if there were none before
    status: str  # grown, shrunk or stable


@dataclass(frozen=True, eq=False)
class Side:
    """What one scan has of an organ's lesions."""

    organ: Shape
    lesions: Sequence[Shape]
    values_at: Callable[[np.ndarray], np.ndarray]  # the scan's, at RAS points
    unenhanced: bool = False

    @cached_property
    def healthy(self) -> np.ndarray:
        """RAS points of the organ outside its lesions."""
        points = self.organ.points[::4]
        return points[np.all([lesion.filled(points) < 0.5 for lesion in self.lesions], 0)]


def lesion_changes(before: Side, after: Side, matrix: np.ndarray, limits: Limits) -> list[LesionChange]:
    """``matrix`` takes the organ's RAS points from the earlier scan to the later."""
    rows = []
    for earlier, later in pair_lesions(before.lesions, after.lesions, matrix):
        first = [before.lesions[number] for number in earlier]
        second = [after.lesions[number] for number in later]
        row = described(before.organ.result.organ.name, first, second, matrix)
        if first and second:
            judged = _paired(row, first, second, matrix, limits)
            doubt = None
            if judged.status == SHRUNK:
                doubt = _why_not_smaller(first, second, before, after, matrix, "later")
            elif judged.status == GROWN:
                doubt = _why_not_smaller(second, first, after, before, np.linalg.inv(matrix), "earlier")
            rows.append(replace(row, remark=doubt) if doubt else judged)
        elif first:
            doubt = _why_not_absent(first[0], before, after, matrix, "later")
            rows.append(replace(row, remark=doubt) if doubt else replace(row, status=GONE, after_ml=0.0))
        else:
            doubt = _why_not_absent(second[0], after, before, np.linalg.inv(matrix), "earlier")
            rows.append(replace(row, remark=doubt) if doubt else replace(row, status=NEW, before_ml=0.0))
    return rows


def described(organ: str, first: Sequence[Shape], second: Sequence[Shape], matrix: np.ndarray) -> LesionChange:
    """The row of a track, without a status."""
    before_ras = _centre(first) if first else moved(_centre(second), np.linalg.inv(matrix))
    after_ras = _centre(second) if second else moved(before_ras, matrix)
    volumes = [round(sum(one.volume_ml for one in side), 2) if side else None for side in (first, second)]
    diameters = [tuple(axial_diameter_mm(one.result.mask) for one in side) for side in (first, second)]
    return LesionChange(
        [*first, *second][0].result.organ.name,
        organ,
        None,
        before_ml=volumes[0],
        after_ml=volumes[1],
        before_diameters_mm=diameters[0],
        after_diameters_mm=diameters[1],
        before_ras=tuple(before_ras.round(1).tolist()),
        after_ras=tuple(after_ras.round(1).tolist()),
    )


def burden(group: str, rows: Sequence[LesionChange], limits: Limits) -> Burden | None:
    """Of the rows that have a status, if they hold most of the group.

    Its limit is the sum of theirs, since one scan's masks all err one way.
    """
    volumes = [(row.before_ml or 0, row.after_ml or 0) for row in rows if row.group == group and row.status]
    all_ml = sum(max(row.before_ml or 0, row.after_ml or 0) for row in rows if row.group == group)
    if sum(map(max, volumes)) <= all_ml / 2 or group not in limits.lesion_mm:
        return None
    before_ml, after_ml = (round(sum(side), 2) for side in zip(*volumes, strict=True))
    limit_ml = 0.0
    for pair in volumes:
        least_mm = ball_mm(min(pair))
        limit_ml += np.pi / 6000 * (least_mm + (limits.lesion(group, least_mm) or 0)) ** 3 - min(pair)
    percent = round(100 * (after_ml / before_ml - 1), 1) if before_ml else None
    return Burden(group, before_ml, after_ml, percent, _status(after_ml - before_ml, limit_ml))


def _paired(
    row: LesionChange, first: Sequence[Shape], second: Sequence[Shape], matrix: np.ndarray, limits: Limits
) -> LesionChange:
    remarks = []
    if max(len(first), len(second)) > 1:
        remarks.append(f"{'merged' if len(first) > len(second) else 'split'}: {len(first)} into {len(second)}")
    before_ml, after_ml = (sum(one.volume_ml for one in side) for side in (first, second))
    if not all(one.whole for one in (*first, *second)):
        earlier = sum(CommonPart.of(one, second[0].known, matrix).volume_ml for one in first)
        later = sum(CommonPart.of(one, first[0].known, np.linalg.inv(matrix)).volume_ml for one in second)
        if earlier < _LEAST_COMMON * before_ml or later < _LEAST_COMMON * after_ml:
            return replace(row, remark="; ".join([*remarks, "much of it is outside one scan"]))
        before_ml, after_ml = earlier, later
        remarks.append("the part that both scans show")
    row = replace(row, before_ml=round(before_ml, 2), after_ml=round(after_ml, 2))
    limit_mm = limits.lesion(row.group, ball_mm(min(before_ml, after_ml)))
    if limit_mm is None:
        return replace(row, remark="; ".join([*remarks, "no limit was measured"]))
    return replace(row, status=_status(ball_mm(after_ml) - ball_mm(before_ml), limit_mm), remark="; ".join(remarks))


def _status(change: float, limit: float) -> str:
    return STABLE if abs(change) <= limit else GROWN if change > 0 else SHRUNK


def _why_not_absent(lesion: Shape, own: Side, other: Side, to_other: np.ndarray, which: str) -> str | None:
    """The other scan has no candidate at this one's place. That means little if it is out of view, or was missed."""
    if other.organ.known(moved(lesion.points, to_other)).mean() < _IN_VIEW:
        return f"outside the {which} scan"
    core = lesion.points[:: len(lesion.points) // _PROBES + 1]
    outward = core - lesion.centre
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    ring = lesion.centre + outward * (ball_mm(lesion.volume_ml) / 2 + _RING_MM)
    ring = ring[lesion.filled(ring) < 0.5]
    here = _contrast(own, core, ring)
    if own.unenhanced and here > 0:
        return "without contrast, a tumour can be unseen until treatment or bleeding makes it bright"
    there = (_contrast(other, moved(core, to_other) + shift, moved(ring, to_other) + shift) for shift in _SHIFTS)
    if any(np.sign(here) * contrast >= _VISIBLE * abs(here) for contrast in there):
        return f"the {which} scan shows something like it there, which the model did not outline"
    return None


def _why_not_smaller(
    larger: Sequence[Shape], smaller: Sequence[Shape], own: Side, other: Side, to_other: np.ndarray, which: str
) -> str | None:
    """Of a faint lesion, the model outlines now all and now a part. Then what it left out looks the same in both."""
    shares = np.array([one.volume_ml for one in larger]) / sum(one.volume_ml for one in larger)
    rim = np.concatenate([one.points[:: int(1 / share)] for one, share in zip(larger, shares, strict=True)])
    laid = moved(rim, to_other)
    left_out = other.organ.known(laid) & np.all([one.filled(laid) < 0.5 for one in smaller], 0)
    here = _contrast(own, rim[left_out], own.healthy)
    there = _contrast(other, laid[left_out], other.healthy)
    alike = np.sign(here) * there >= _ALIKE * abs(here)
    return f"the {which} scan shows more of it than the model outlined" if alike else None


def _contrast(side: Side, core: np.ndarray, ring: np.ndarray) -> float:
    """Within the organ alone, since the fat beside it is as dark as a lesion. NaN if little of either lies there."""
    inner, outer = (points[side.organ.filled(points) > _WELL_INSIDE] for points in (core, ring))
    if min(len(inner), len(outer)) < _PROBES / 10:
        return np.nan
    return float(np.median(side.values_at(inner)) - np.median(side.values_at(outer)))


def _centre(lesions: Sequence[Shape]) -> np.ndarray:
    """Of the largest piece, since that of all may lie between them."""
    return max(lesions, key=lambda one: one.volume_ml).centre
