from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from OWTEngine import InputError, Scan, open_case, reconstruct, segment
from OWTEngine.evaluation.metrics import dice
from OWTEngine.inference.case import Case
from OWTEngine.scans.resample import SHARP, resample
from OWTEngine.scans.scan import Grid

LIVER, RIGHT_KIDNEY, LEFT_KIDNEY, SPLEEN = 1, 2, 3, 4
FLOOR = -125


@pytest.fixture(scope="module")
def mask(chest_case):
    return segment(chest_case).mask.voxels


@pytest.fixture(scope="module")
def abdomen(chest):
    """The lowest slices alone, which is quicker."""
    scan = Scan(chest.voxels[:16], chest.affine)
    return scan, segment(scan).mask.voxels


def test_organs_are_where_anatomy_puts_them(chest_case):
    rows = {row.organ: row for row in segment(chest_case).measurements}
    assert 1500 < rows["liver"].volume_ml < 3000
    assert 150 < rows["spleen"].volume_ml < 500
    right = {name: row.centre_ras[0] for name, row in rows.items() if row.found}
    assert min(right["liver"], right["right_kidney"]) > 0 > max(right["spleen"], right["left_kidney"])
    assert rows["liver"].cut_off == ("bottom",)


def test_measurements_are_those_of_the_mask(chest, chest_case, mask):
    (liver,) = segment(chest_case, "liver").measurements
    where = np.argwhere(mask == LIVER)
    assert liver.volume_ml == pytest.approx(len(where) * 3.046876**2 * 10 / 1000, rel=0.005)
    assert liver.mean_intensity == pytest.approx(chest.voxels[mask == LIVER].mean(), abs=0.5)
    assert liver.length_mm == pytest.approx(10 * (np.ptp(where[:, 0]) + 1))
    np.testing.assert_allclose(liver.centre_ras, chest.grid.to_ras(where.mean(0)), atol=0.5)


def test_all_groups_together_redraw_the_scan(chest, chest_case, mask):
    error = reconstruct(chest_case).voxels - chest.voxels.clip(FLOOR, 275).astype(float)
    assert np.sqrt(np.mean(error[mask == LIVER] ** 2)) < 10
    assert np.sqrt(np.mean(error[chest.voxels > FLOOR] ** 2)) < 25


def test_the_liver_draws_itself_alone_and_the_same_beside_other_groups(chest_case, mask):
    alone = reconstruct(chest_case, "liver").voxels
    assert (alone[mask == SPLEEN] == FLOOR).all()
    assert dice(alone > FLOOR, mask == LIVER) > 0.99
    np.testing.assert_array_equal(reconstruct(chest_case, "liver,spleen").voxels[mask == LIVER], alone[mask == LIVER])
    # Where two groups both claim a voxel on their common edge, the stronger one draws it.
    difference = np.abs(reconstruct(chest_case).voxels - alone)[mask == LIVER]
    assert np.mean(difference > 0) < 0.005


def test_a_discarded_group_has_no_effect(chest_case):
    groups = dict(chest_case.tokens.groups)
    groups["spleen"] = replace(groups["spleen"], levels=-groups["spleen"].levels[::-1])
    altered = replace(chest_case.tokens, groups=groups)
    kept = "liver,background"
    np.testing.assert_array_equal(reconstruct(altered, kept).voxels, reconstruct(chest_case, kept).voxels)


def test_the_indirect_mask_agrees_with_the_direct_one(chest_case, mask):
    assert dice(segment(chest_case, mask="indirect").mask.voxels == LIVER, mask == LIVER) > 0.95


def test_a_higher_threshold_gives_a_smaller_mask(chest_case):
    volumes = [segment(chest_case, "spleen", threshold=t).measurements[0].volume_ml for t in (0.2, 0.5, 0.8)]
    assert volumes[0] > volumes[1] > volumes[2] > 0


def test_a_chest_without_the_abdomen_gives_no_organs_but_tubes(chest):
    result = segment(Scan(chest.voxels[18:], chest.affine))
    assert set(np.unique(result.mask.voxels)) <= {0, *(organ.label for organ in result.organs if organ.facts.tube)}
    rows = [row for organ, row in zip(result.organs, result.measurements, strict=True) if not organ.facts.tube]
    assert {(row.mark, row.reason) for row in rows} == {("not found", "out of view")}
    assert not result.notes


@pytest.mark.parametrize("shape", [(1, 40, 40), (3, 2, 2), (9, 33, 17)])
def test_tiny_and_empty_scans_give_no_organs(shape):
    scan = Scan(np.full(shape, -1000, np.int16), np.eye(4))
    assert not segment(scan).mask.voxels.any()
    assert reconstruct(scan).voxels.shape == shape


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    order=st.permutations(range(3)),
    flips=st.lists(st.booleans(), min_size=3, max_size=3),
    padding=st.lists(st.integers(0, 7), min_size=6, max_size=6),
)
def test_any_reorientation_and_padding_gives_the_same_masks(abdomen, order, flips, padding):
    scan, expected = abdomen
    widths = np.reshape(padding, (3, 2))

    def rearrange(voxels, fill):
        voxels = np.flip(np.pad(voxels, widths, constant_values=fill), np.flatnonzero(flips))
        return np.ascontiguousarray(voxels.transpose(order))

    sizes = np.add(scan.voxels.shape, widths.sum(1))
    affine = np.eye(4)
    affine[:3, 3] = scan.grid.to_ras(np.where(flips, sizes - 1, 0) - widths[:, 0])
    affine[:3, 2::-1] = (scan.affine[:3, 2::-1] * np.where(flips, -1, 1))[:, order]
    result = segment(Scan(rearrange(scan.voxels, -1024), affine))
    for label in (LIVER, RIGHT_KIDNEY, LEFT_KIDNEY, SPLEEN):
        assert dice(result.mask.voxels == label, rearrange(expected, 0) == label) >= 0.99
    assert result.measurements[LEFT_KIDNEY - 1].centre_ras[0] < 0
    assert result.measurements[LIVER - 1].cut_off == ("bottom",)


@pytest.mark.parametrize("kind", ["oblique", "tilted gantry"])
def test_a_turned_or_sheared_grid_gives_the_same_spleen(chest, chest_case, kind):
    axes = np.diag([-2.5, -2.5, 3.0])
    if kind == "oblique":
        axes = Rotation.from_euler("xz", [8, 20], degrees=True).as_matrix() @ axes
    else:
        axes[2, 1] = 0.4
    (expected,) = segment(chest_case, "spleen").measurements
    affine = np.eye(4)
    affine[:3] = np.c_[axes, [0, 20, expected.centre_ras[2]] - axes @ (75, 70, 35)]
    # Within the model's window: between 10 mm slices, the lung's -900 HU would take 3 mm off the spleen's dome.
    voxels = resample(chest, Grid((70, 140, 150), affine), SHARP, (-125, 275)) * 400 - 125
    (found,) = segment(Scan(voxels, affine), "spleen").measurements
    assert found.volume_ml == pytest.approx(expected.volume_ml, rel=0.08)  # its 10 mm slices are resampled twice
    np.testing.assert_allclose(found.centre_ras, expected.centre_ras, atol=3)


def test_a_model_is_not_used_on_another_modality(chest):
    with pytest.raises(InputError, match="is for MR, but this scan reads as CT"):
        open_case(chest, "mr")


@pytest.mark.parametrize("names", ["background", "background,spleen", "all"])
def test_redrawing_over_the_kept_background_changes_nothing(chest_case, names):
    groups, grid = chest_case.model.description.select(names), chest_case.tokens.grid
    afresh = chest_case.picture(groups, replace(grid), sharp=False)
    np.testing.assert_array_equal(chest_case.picture(groups, grid).voxels, afresh.voxels)


@pytest.mark.parametrize(
    "use",
    [lambda case: segment(case, mask="indirect"), reconstruct, lambda case: reconstruct(case, "liver,background")],
)
def test_a_background_that_is_needed_and_absent_is_an_error(chest_case, mask, use):
    organs = {name: group for name, group in chest_case.tokens.groups.items() if name != "background"}
    case = Case(chest_case.model, replace(chest_case.tokens, groups=organs), chest_case.scan)
    with pytest.raises(InputError, match="needs the background group"):
        use(case)
    assert np.array_equal(segment(case).mask.voxels, mask)


def test_values_that_are_not_numbers_count_as_air(abdomen):
    scan, expected = abdomen
    found = segment(Scan(np.where(scan.voxels < -900, np.nan, scan.voxels), scan.affine)).mask.voxels
    assert np.array_equal(found, expected)


def test_tokens_give_a_mean_intensity_only_if_they_kept_the_values(abdomen):
    scan, mask = abdomen
    case = open_case(Scan(scan.voxels + np.where(mask == LIVER, 200, 0), scan.affine))
    result = segment(case.tokens, "liver,spleen", threshold=0.2)
    liver, spleen = result.measurements
    assert liver.found
    assert liver.mean_intensity is None
    assert "No mean intensity is given for: liver." in result.notes[-1]
    assert spleen.mean_intensity == pytest.approx(case.scan.voxels[result.mask.voxels == SPLEEN].mean(), abs=3)
