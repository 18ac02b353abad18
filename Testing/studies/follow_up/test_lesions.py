"""Pairing and status, on masks alone."""

from dataclasses import replace

import numpy as np
import pytest

from OWTEngine.studies.follow_up.lesions import Side, burden, lesion_changes
from OWTEngine.studies.follow_up.limits import Limits
from Testing.studies.follow_up.bodies import Scanner, motion

MOTION = motion((5, -8, 12), (-30, 50, 120))
LIMITS = Limits(lesion_mm={"liver_lesions": [1.5, 0.05, 6]})
FIRST, SECOND = Scanner(), Scanner(MOTION, 4)


def side(scanner, lesions, missed=()):
    """Each lesion is a list of balls. ``missed`` are in the picture, but have no mask."""
    balls = [ball for lesion in (*lesions, *missed) for ball in lesion]
    shapes = [shape for lesion in lesions if (shape := scanner.shape(lesion, "liver_lesions"))]
    return Side(scanner.shape([((0, 0, 0), 140)]), shapes, lambda points: 110.0 - 50 * scanner.within(balls, points))


def changes(earlier, later, first=FIRST, second=SECOND, error=(0, 0, 0), limits=LIMITS, missed=()):
    matrix = motion(shift=error) @ second.matrix
    rows = lesion_changes(side(first, earlier, missed), side(second, later), matrix, limits)
    return sorted(rows, key=lambda row: row.before_ras[0])


def ball(x, diameter, z=0):
    return [((x, 0, z), diameter)]


@pytest.mark.parametrize("error", [(0, 0, 0), (4, -3, 5)])
def test_each_course_gets_its_status(error):
    earlier = [ball(-45, 16), ball(-20, 20, 35), ball(0, 26, -30), ball(20, 18, 30)]
    later = [ball(45, 15), ball(20, 18, 30), ball(0, 18, -30), ball(-20, 28, 35)]
    rows = changes(earlier, later, error=error)
    assert [row.status for row in rows] == ["gone", "grown", "shrunk", "stable", "new"]
    assert rows[0].after_ml == rows[4].before_ml == 0
    assert rows[1].before_ml == pytest.approx(4.19, rel=0.1) and rows[1].after_ml == pytest.approx(11.5, rel=0.1)
    assert rows[1].after_diameters_mm == pytest.approx((28,), abs=2)
    total = burden("liver_lesions", rows, LIMITS)
    assert total.after_ml == pytest.approx(sum(row.after_ml for row in rows)) and total.status == "stable"
    assert burden("liver_lesions", rows[1:2] + rows[3:], LIMITS).status == "grown"
    assert burden("liver_lesions", [replace(rows[1], status=None), rows[4]], LIMITS) is None  # most was not compared


def test_without_contrast_a_bright_candidate_is_not_new_but_a_dark_one_is():
    earlier, dark = (replace(one, unenhanced=True) for one in (side(FIRST, []), side(SECOND, [ball(0, 26)])))
    bright = replace(dark, values_at=lambda points: 220 - dark.values_at(points))
    statuses = [lesion_changes(earlier, later, SECOND.matrix, LIMITS)[0].status for later in (dark, bright)]
    assert statuses == ["new", None]


def test_merged_and_split_lesions_are_one_row():
    apart = [ball(-16, 18), ball(16, 20)]
    joined = [ball(-14, 32) + ball(14, 32)]
    (merged,) = changes(apart, joined)
    assert (merged.status, merged.remark, len(merged.before_diameters_mm)) == ("grown", "merged: 2 into 1", 2)
    (split,) = changes(joined, apart)
    assert (split.status, split.remark, len(split.after_diameters_mm)) == ("shrunk", "split: 1 into 2", 2)


def test_a_small_lesion_beside_a_large_one_stays_itself_when_misaligned():
    both = [ball(-10, 50), ball(25, 12)]
    rows = changes(both, both, error=-9 * MOTION[:3, 0])
    assert [(row.status, row.remark) for row in rows] == [("stable", "")] * 2


def test_a_lesion_outside_the_other_scan_is_neither_new_nor_gone():
    short = Scanner(heights=(-75, 15))
    lesions = [ball(0, 20, 45)]
    (row,) = changes(lesions, lesions, first=short)
    assert (row.status, row.before_ml, row.remark) == (None, None, "outside the earlier scan")
    (row,) = changes(lesions, lesions, second=short)
    assert (row.status, row.after_ml, row.remark) == (None, None, "outside the later scan")
    assert burden("liver_lesions", [row], LIMITS) is None


def test_a_lesion_that_one_scan_cuts_has_not_grown():
    (row,) = changes([ball(0, 50, 5)], [ball(0, 50, 5)], first=Scanner(heights=(-75, 15)))
    assert (row.status, row.remark) == ("stable", "the part that both scans show")
    assert row.after_ml < 0.8 * np.pi / 6 * 5**3


def test_a_lesion_that_the_model_missed_before_is_not_new():
    (row,) = changes([], [ball(20, 16)], missed=[ball(20, 16)], error=(3, 3, 0))
    assert row.status is None and "did not outline" in row.remark
    assert changes([], [ball(20, 30)], missed=[ball(20, 8)])[0].status == "new"


@pytest.mark.parametrize("outlined", [14, 22])
def test_a_lesion_of_which_the_model_outlined_only_a_part_has_not_grown(outlined):
    (row,) = changes([ball(20, outlined)], [ball(20, 28)], missed=[ball(20, 28)], error=(3, 3, 0))
    assert row.status is None and "earlier scan shows more" in row.remark
    assert changes([ball(20, outlined)], [ball(20, 28)], error=(3, 3, 0))[0].status == "grown"


def test_a_speck_must_grow_further():
    assert [changes([ball(0, mm)], [ball(0, mm + 4)])[0].status for mm in (5, 12)] == ["stable", "grown"]


def test_without_a_measured_limit_no_lesion_has_grown():
    (row,) = changes([ball(0, 20)], [ball(0, 30)], limits=Limits())
    assert row.status is None and row.after_ml > row.before_ml
