"""The model's grid may be turned, mirrored or finer than usual. These tests lay one case's tokens on such grids."""

from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from OWTEngine import Blend, Scan, reconstruct
from OWTEngine.inference.case import Case
from OWTEngine.scans.scan import Grid
from OWTEngine.search.pictures import thumbnail
from OWTEngine.search.question import signatures_of
from OWTEngine.search.ranking import ShapeTable

PRONE = np.diag([-1, -1, 1, 1])
MIRRORED = np.diag([-1, 1, 1, 1])
UPSIDE_DOWN = np.diag([1, 1, -1, 1])
ON_ONE_SIDE = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
HALF = np.diag([0.5, 0.5, 0.5, 1])


def moved(case, matrix):
    tokens = case.tokens
    grid, scan_grid = (Grid(one.shape, matrix @ one.affine) for one in (tokens.grid, tokens.scan_grid))
    scan = Scan(case.scan.voxels, scan_grid.affine)
    return Case(case.model, replace(tokens, grid=grid, scan_grid=scan_grid), scan)


def look(case, name):
    ((organ, signature),) = signatures_of(case, name).items()
    return signature, np.array(Image.open(BytesIO(thumbnail(case, organ))), float)


def millilitres(picture):
    return np.count_nonzero(picture.voxels > picture.voxels.min()) * picture.grid.voxel_ml


@pytest.mark.parametrize("matrix", [PRONE, MIRRORED, UPSIDE_DOWN, ON_ONE_SIDE])
def test_a_liver_is_the_same_however_it_lies(chest_case, matrix):
    ours, our_picture = look(chest_case, "liver")
    theirs, their_picture = look(moved(chest_case, matrix), "liver")
    assert ShapeTable(ours.levels[None].copy(), np.array([ours.fragment])).distances(theirs)[0] < 0.02
    assert np.abs(our_picture - their_picture).mean() < 1


def test_a_kidney_of_a_mirror_image_has_the_shape_of_the_side_that_names_it(chest_case):
    _, ours = look(chest_case, "left_kidney")
    _, theirs = look(moved(chest_case, MIRRORED), "left_kidney")
    assert np.abs(ours[:, ::-1] - theirs).mean() < 0.2 * np.abs(ours - theirs).mean()


@pytest.mark.parametrize("matrix", [HALF, HALF @ MIRRORED @ ON_ONE_SIDE])
def test_a_small_body_keeps_its_true_size(chest_case, matrix):
    small = moved(chest_case, matrix)
    adult_ml = millilitres(reconstruct(chest_case, "liver"))
    assert look(small, "liver")[0].volume_ml == pytest.approx(adult_ml / 8, rel=0.08)
    for first, second, volumes in ((chest_case, small, (1, 1 / 8)), (small, chest_case, (1 / 8, 1))):
        mix = Blend(first, second, "liver")
        drawn = [millilitres(mix.picture(weight, mix.grid)) / adult_ml for weight in (0, 1)]
        assert drawn == pytest.approx(volumes, rel=0.08)
