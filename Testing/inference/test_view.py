"""Which organs are marked as cut off."""

from dataclasses import replace

import numpy as np
import pytest

from OWTEngine import Scan, open_case, segment
from OWTEngine.inference.view import View

AFFINE = np.diag([-1.5, -1.5, 3.0, 1])
# Millimetres from the body's centre, towards the head, the back and the left.
HEAD, BACK, LEFT = np.ogrid[-60:60:3.0, -120:120:1.5, -150:150:1.5]
BALL = HEAD**2 + BACK**2 + (LEFT - 98) ** 2 < 35**2  # 7 mm under the skin, with lung on top of it


def cut_off(shown=True, padding=-1024, lowest=-4000, order=(0, 1, 2)):
    voxels = np.where((BACK / 105) ** 2 + (LEFT / 140) ** 2 < 1, 40, -1000)
    voxels = np.where((HEAD > 10) & ((BACK / 95) ** 2 + (LEFT / 132) ** 2 < 1), -850, voxels)
    voxels = np.where(BALL, 100, voxels) + np.random.default_rng(0).integers(-20, 20, BALL.shape)
    affine = AFFINE.copy()
    affine[:, 2::-1] = AFFINE[:, 2::-1][:, order]
    scan = Scan(np.where(shown, voxels, padding).clip(lowest).transpose(order), affine)
    return tuple(View.of(scan).cuts(Scan((BALL & shown).transpose(order), affine)))


@pytest.mark.parametrize("lowest", [-4000, -125])
@pytest.mark.parametrize("shown", [True, np.hypot(BACK, LEFT) < 145])
def test_skin_and_lung_cut_nothing(shown, lowest):
    assert cut_off(shown, lowest=lowest) == ()


@pytest.mark.parametrize("padding", [-3024, -1024, -1000, 0])
@pytest.mark.parametrize(
    ("shown", "sides"),
    [
        (np.hypot(BACK, LEFT) < 120, ("left",)),
        (np.hypot(BACK - 90, LEFT - 98) < 105, ("front",)),
        (LEFT + 0.37 * BACK < 115, ("left",)),
        (HEAD > -20, ("bottom",)),
        ((HEAD < 20) & (np.hypot(BACK, LEFT) < 120), ("left", "top")),
    ],
    ids=["round", "round and shifted", "turned", "blank slices", "both"],
)
def test_a_padded_edge_cuts(shown, sides, padding):
    assert cut_off(shown, padding) == sides


def test_a_tilted_end_cuts():
    assert "bottom" in cut_off(HEAD + 0.15 * BACK > -20)


def test_the_order_of_the_axes_does_not_count():
    assert cut_off(np.hypot(BACK, LEFT) < 120, order=(2, 0, 1)) == ("left",)


@pytest.mark.parametrize("diameter", [230, 260])
def test_a_round_field_is_seen_in_the_scan_and_in_its_tokens(chest, chest_case, diameter):
    right, front, _ = np.moveaxis(chest.grid.to_ras(np.moveaxis(np.indices(chest.voxels[:1].shape), 0, -1)), -1, 0)
    (whole,) = segment(chest_case, "spleen").measurements
    # The field's edge runs through the spleen's centre, at 30 degrees behind the patient's left.
    x, y, _ = whole.centre_ras + diameter / 2 * np.array([0.87, 0.5, 0])
    case = open_case(
        replace(chest, voxels=np.where(np.hypot(right - x, front - y) < diameter / 2, chest.voxels, -1024))
    )
    assert "left" not in whole.cut_off
    for source in (case, case.tokens):
        assert "left" in segment(source, "spleen").measurements[0].cut_off


def test_a_view_shows_gas_within_the_body_and_nothing_beyond_the_scan():
    voxels = np.full((4, 20, 20), -1024, np.int16)
    voxels[:, 4:16, 4:16] = 40
    voxels[:, 9:11, 9:11] = -1024
    tissue, gas, padding, above = (5, 5, 1), (10, 10, 1), (1, 10, 1), (5, 5, 4)
    shown = View.of(Scan(voxels, np.eye(4))).shows(np.array([tissue, gas, padding, above], float))
    assert shown.tolist() == [True, True, False, False]
