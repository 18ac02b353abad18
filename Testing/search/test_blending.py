from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from OWTEngine import Blend, InputError, Scan, blend, open_case, reconstruct
from OWTEngine.inference.case import Case
from Testing.search.archive import stretched


@pytest.fixture(scope="module")
def other(chest):
    """Narrower, brighter, and somewhere else."""
    return open_case(Scan(chest.voxels + 40, stretched(chest, 0.8).affine + np.eye(4, k=3) * 90), background=False)


def facts(picture):
    inside = picture.voxels > picture.voxels.min()
    centre = picture.grid.to_ras(np.argwhere(inside).mean(0))
    return inside.sum() * picture.grid.voxel_ml, np.median(picture.voxels[inside]), centre


def test_the_mix_runs_from_one_organ_to_the_other_in_the_first_ones_place(chest_case, other):
    mix = Blend(chest_case, other, "liver")
    ours, theirs = (facts(reconstruct(case, "liver")) for case in (chest_case, other))
    for weight in (0, 0.5, 1):
        volume, grey, centre = facts(mix.picture(weight, mix.grid))
        assert volume == pytest.approx(ours[0] + weight * (theirs[0] - ours[0]), rel=0.08)
        assert grey == pytest.approx(ours[1] + weight * (theirs[1] - ours[1]), abs=4)
        assert centre == pytest.approx(ours[2], abs=4)


@pytest.mark.parametrize("plain", [False, True])
def test_weight_zero_is_the_first_reconstruction(chest, chest_case, other, plain):
    mixed = blend(chest_case, other, "liver,spleen", 0, plain=plain)
    # Blends have no fine tokens, and a plain one is of each organ's group with the lesions left in it.
    own = reconstruct(open_case(chest, background=False, lesions=not plain).tokens, "liver,spleen")
    drawn = own.voxels > own.voxels.min()
    assert np.array_equal(mixed.affine, own.affine)
    assert np.count_nonzero(np.abs(mixed.voxels - own.voxels) > 5) < 0.02 * drawn.sum()


def test_a_lesion_of_either_case_fades_with_its_weight(chest, chest_case):
    (liver, lesions) = chest_case.model.description.select("liver,liver_lesions")
    inside = chest_case.mask([liver]).voxels > 0
    depth = ndimage.distance_transform_edt(np.pad(inside, 1), chest.grid.spacing)[1:-1, 1:-1, 1:-1]
    ball = ndimage.distance_transform_edt(depth < depth.max(), chest.grid.spacing) < 15
    sick = open_case(Scan(chest.voxels - 60 * ball, chest.affine), background=False, lesions=False)
    sick = sick.with_outline(lesions, Scan(ball, chest.affine))
    assert lesions in sick.groups
    core = ndimage.binary_erosion(ball, np.ones((1, 3, 3)))
    for plain in (False, True):
        for pair, weight, darker in (((sick, chest_case), 0, 60), ((chest_case, sick), 0.75, 45)):
            mix = blend(*pair, "liver", weight, plain=plain).voxels
            assert np.mean(chest.voxels[core] - mix[core]) == pytest.approx(darker, abs=10)


def test_what_cannot_be_mixed(chest_case, other):
    for weight in (-0.1, 1.1, float("nan")):
        with pytest.raises(InputError, match="weight"):
            blend(chest_case, other, "liver", weight)
    with pytest.raises(InputError, match="No liver was found in the second scan"):
        blend(chest_case, Case(other.model, replace(other.tokens, groups={})), "liver")
    with pytest.raises(InputError, match="different models"):
        blend(chest_case, Case(other.model, replace(other.tokens, model="another")), "liver")


def test_an_aligned_mix_ends_where_the_alignment_puts_the_second_organ(chest_case):
    matrix = np.eye(4)
    matrix[:3] = [[0.96, -0.28, 0, 10], [0.28, 0.96, 0, -20], [0, 0, 1, 15]]
    mix = Blend(chest_case, chest_case, "spleen", matrix)
    (volume, _, start), (moved_volume, _, end) = (facts(mix.picture(weight, mix.grid)) for weight in (0, 1))
    assert moved_volume == pytest.approx(volume, rel=0.05)
    assert (matrix @ [*end, 1])[:3] == pytest.approx(start, abs=1.5)
