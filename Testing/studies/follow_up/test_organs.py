"""Alignment and volumes, on masks alone."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from OWTEngine.scans.visit import Visit
from OWTEngine.studies.follow_up import pictures
from OWTEngine.studies.follow_up.alignment import align
from OWTEngine.studies.follow_up.conditions import Conditions
from OWTEngine.studies.follow_up.likeness import same_person
from OWTEngine.studies.follow_up.limits import Limits
from OWTEngine.studies.follow_up.organs import OrganPair, organ_change
from OWTEngine.studies.follow_up.shapes import moved
from Testing.studies.follow_up.bodies import LOBES, UPRIGHT, Scanner, motion

MOTION = motion((8, -6, 15), (40, -70, 300))
ALIKE = Conditions("CT", same_contrast=True, same_phase=False, unenhanced=False, thick=False)
LIMITS = Limits(
    {"alike": {"liver": 6, "spleen": 6, "aorta": 6}, "unlike": {"liver": 20}, "thick": {"liver": 9}},
    {"alike": {"liver": 0.05, "spleen": 0.05, "aorta": 0.05}, "unlike": {"liver": 0.05}, "thick": {"liver": 0.05}},
    slip_mm=2,
    stranger_gap_mm={"liver": 3, "spleen": 3, "pancreas": 3},
    least_stranger=0.6,
)


def paired(before, after):
    return OrganPair(before, after, align({"organ": (before, after)})["organ"])


def change(pair, conditions=ALIKE, limits=LIMITS):
    return organ_change(pair, None, None, conditions, limits)


@pytest.fixture(scope="module")
def before():
    return Scanner().shape()


@pytest.fixture(scope="module")
def grown(before):
    return paired(before, Scanner(MOTION, 5).shape(growth=1.15))


def test_an_organ_that_grew_is_aligned_and_flagged(before, grown):
    truth = moved(1.15 ** (1 / 3) * before.points, MOTION)
    assert np.linalg.norm(moved(before.points, grown.alignment.scaled) - truth, axis=1).max() < 1.5
    assert np.linalg.det(grown.alignment.rigid) == pytest.approx(1)
    row = change(grown)
    assert row.change_percent == pytest.approx(15, abs=1)
    assert (row.changed, row.partial, row.limit_percent) == (True, False, 6)


def test_the_limit_follows_the_scans_and_the_masks(grown):
    assert change(grown, replace(ALIKE, same_contrast=False)).changed is False
    assert change(grown, replace(ALIKE, thick=True)).limit_percent == 9
    doubtful = replace(grown.after, result=replace(grown.after.result, quality=0.85))
    assert change(replace(grown, after=doubtful)).limit_percent == 18
    unmeasured = change(grown, limits=Limits())
    assert unmeasured.changed is None and unmeasured.change_percent == change(grown).change_percent


def drawn_by_a_model(shape):
    return replace(shape, result=replace(shape.result, quality=0.96))


def test_a_neighbour_that_one_mask_took_in_gets_no_verdict(before):
    def row(later):
        return change(paired(drawn_by_a_model(before), drawn_by_a_model(later)))

    lump = Scanner().shape([*LOBES, ((-40, -42, 20), 44)])
    assert row(lump).change_percent > 6 and row(lump).changed is None and "one place" in row(lump).remark
    assert change(paired(before, lump)).changed  # the user's own outlines are believed
    assert row(Scanner().shape([*LOBES, ((-40, -42, 20), 62)])).changed
    assert row(Scanner(MOTION).shape(growth=1.1)).changed


@pytest.mark.parametrize(("alike", "percent"), [(True, 15), (False, 8)])
def test_the_pancreas_is_measured_on_the_voxels_where_the_scans_look_alike(alike, percent):
    """It grew by 15%, and its mask by 8%."""
    first, second = Scanner(), Scanner(MOTION, 4)
    pair = paired(*map(drawn_by_a_model, (first.shape(name="pancreas"), second.shape(name="pancreas", growth=1.08))))
    pictures = first.picture(), second.picture(growth=1.15, gain=1.3, seed=0 if alike else 1)
    limits = Limits({"alike": {"pancreas": 11}}, {"alike": {"pancreas": 0.2}})
    row = organ_change(pair, *(SimpleNamespace(picture=one) for one in pictures), ALIKE, limits)
    assert row.change_percent == pytest.approx(percent, abs=2)
    assert row.change_percent == pytest.approx(100 * (row.after_ml / row.before_ml - 1), abs=0.1)
    assert row.changed == ("registration" in row.remark) == alike


@pytest.mark.parametrize("growth", [1, 0.85])
@pytest.mark.parametrize("first, second", [((-75, 75), (-10, 75)), ((-75, 30), (-35, 75))])
def test_a_cut_organ_is_compared_on_the_part_that_both_show(first, second, growth):
    pair = paired(
        Scanner(heights=first).shape(name="spleen"), Scanner(MOTION, 5, second).shape(LOBES, "spleen", growth)
    )
    row = change(pair)
    assert row.partial and row.before_ml < 0.9 * pair.before.volume_ml
    assert row.change_percent == pytest.approx(100 * (growth - 1), abs=2.5)
    assert row.changed == (growth != 1)


def test_the_less_of_an_organ_is_in_view_the_wider_its_limit(before):
    tip, half = (change(paired(before, Scanner(heights=(low, 75)).shape())).limit_percent for low in (-48, 9))
    assert 6 <= tip < 6.2 and half > 1.5 * tip


def test_opposite_ends_of_an_organ_get_no_verdict():
    row = change(paired(Scanner(heights=(-75, -15)).shape(), Scanner(heights=(15, 75)).shape()))
    assert row.changed is row.change_percent is None and "too little" in row.remark


def test_a_tube_that_was_followed_further_has_not_grown():
    def aorta(scanner, low):
        return scanner.shape([((0, 0, z), 24) for z in range(low, 50, 2)], "aorta")

    later = Scanner(motion(shift=(30, 10, 200)))
    pairs = {"liver": (Scanner().shape(), later.shape()), "aorta": (aorta(Scanner(), -10), aorta(later, -60))}
    pair = OrganPair(*pairs["aorta"], align(pairs)["aorta"])
    assert pair.after.volume_ml > 1.5 * pair.before.volume_ml
    assert change(pair).changed is False


def test_a_body_that_lies_otherwise_than_its_header_says_is_aligned(before):
    mirrored = motion((0, 0, 180), (5, 5, 5)) @ np.diag([-1, 1, 1, 1])
    scanner = Scanner(mirrored)
    scanner.axes = UPRIGHT @ mirrored[:3, :3].T
    assert np.abs(paired(before, scanner.shape()).alignment.rigid - mirrored).max() < 0.5


def test_the_surface_is_red_only_where_it_bulged(before):
    bulge = ((-25, 30, 15), 44)  # at the front, on the patient's left
    front, behind = np.array(pictures.movement(paired(before, Scanner().shape([*LOBES, bulge])), 160), int)
    red = front[..., 0] - front[..., 2] > 80
    assert red.sum() > 200 and np.argwhere(red)[:, 1].mean() > pictures.PIXELS / 2
    assert (behind[..., 0] - behind[..., 2] > 80).sum() < red.sum() / 3


def test_two_people_are_told_apart_by_id_or_else_by_shape(before, grown):
    other = paired(before, Scanner().shape([((0, 0, -20), 80), ((-30, -20, 25), 70), ((35, 0, 10), 40)]))

    def judged(pairs, ids=(None, None)):
        timepoints = (SimpleNamespace(visit=Visit(one)) for one in ids)
        return same_person(*timepoints, dict(zip(LIMITS.stranger_gap_mm, pairs, strict=False)), LIMITS)

    assert judged([grown, grown, grown]) == (True, None)
    assert judged([other, grown, grown]) == (True, None)  # as after an operation
    assert judged([other, other])[0] is False and "shapes" in judged([other, other])[1]
    assert judged([grown, grown], "ab")[0] is False and "IDs differ" in judged([grown, grown], "ab")[1]
    assert judged([grown])[0] is None and judged([grown], "aa") == (True, None)
