from dataclasses import replace

import numpy as np
import pytest

from OWTEngine import Blend, InputError, Scan, measure, segment
from OWTEngine.datasets.masks import Mask
from OWTEngine.inference.case import Case
from OWTEngine.inference.measure import Measurement
from OWTEngine.inference.outlines import labels_on
from OWTEngine.organs import ORGANS, Organ
from OWTEngine.scans.regions import regions_of
from OWTEngine.scans.scan import Grid
from OWTEngine.search.signature import signature_of

LIVER = ORGANS[0]


def rows_for(scan, labels, organs):
    return measure(scan, Mask(scan, tuple(organs), regions_of(labels, organs))).measurements


def test_a_drawn_mask_is_measured_without_a_model():
    affine = np.diag([-2.0, -1, 5, 1])
    scan = Scan(np.random.default_rng(0).normal(50, 10, (10, 30, 30)), affine)
    labels = np.zeros(scan.voxels.shape, np.uint8)
    labels[6:, 10:20, 5:10] = 7
    bone, absent = rows_for(scan, labels, [Organ("bone", 7), LIVER])
    mean = pytest.approx(scan.voxels[labels == 7].mean(), abs=0.01)
    assert bone == Measurement("bone", 7, True, 2.0, mean, 20, (-14, -14.5, 37.5), ("top",), None, "not measured")
    assert not absent.found
    with pytest.raises(InputError, match="not on the scan's grid"):
        labels_on(scan, Scan(labels, affine + np.eye(4, k=3)))


@pytest.mark.parametrize(("method", "threshold"), [("direct", None), ("direct", 0.9), ("indirect", 0.3)])
def test_a_models_rows_are_those_of_the_mask_that_it_delivers(chest, chest_case, method, threshold):
    result = segment(chest_case, "liver,spleen", mask=method, threshold=threshold)
    rows = [replace(row, quality=None, mark="not measured") for row in result.measurements]
    assert rows == rows_for(chest, result.mask.voxels, result.organs)


def test_quality_falls_with_a_threshold_that_spoils_the_mask(chest_case):
    usual, *spoilt = (segment(chest_case, "spleen", threshold=t).measurements[0].quality for t in (0.5, 0.01, 0.99))
    assert max(spoilt) < usual - 0.02


def test_search_reports_the_same_numbers(chest_case):
    (row,) = segment(chest_case, "liver").measurements
    signature = signature_of(chest_case, LIVER)
    assert (signature.volume_ml, signature.centre_ras, signature.cut_off) == (
        row.volume_ml,
        row.centre_ras,
        row.cut_off,
    )


@pytest.mark.parametrize(
    "pose",
    [np.diag([-1, -1, 1, 1]), np.diag([1, 1, -1, 1]), np.eye(4)[[1, 0, 2, 3]]],
    ids=["prone", "reversed", "side"],
)
def test_signatures_and_blends_follow_the_body_and_not_the_header(chest, chest_case, pose):
    tokens = chest_case.tokens
    grid, scan_grid = (Grid(one.shape, pose @ one.affine) for one in (tokens.grid, tokens.scan_grid))
    posed = Case(
        chest_case.model, replace(tokens, grid=grid, scan_grid=scan_grid), Scan(chest.voxels, scan_grid.affine)
    )
    assert signature_of(chest_case, LIVER).cut_off
    np.testing.assert_allclose(signature_of(posed, LIVER).steps, signature_of(chest_case, LIVER).steps, atol=1e-5)
    mixed, own = (Blend(chest_case, other, "spleen").picture().voxels for other in (posed, chest_case))
    assert np.abs(mixed - own).mean() < 0.01
