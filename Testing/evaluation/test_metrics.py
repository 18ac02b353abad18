import numpy as np
import pytest
from scipy.spatial.distance import cdist
from skimage.metrics import structural_similarity

from OWTEngine.evaluation.metrics import dice, ssim, surface_dice
from OWTEngine.evaluation.perceptual import Perceptual


def cube(shift=0):
    mask = np.zeros((20, 20, 20), bool)
    mask[4 + shift : 12 + shift, 5:13, 6:14] = True
    return mask


def test_dice():
    assert dice(cube(), cube(2)) == 0.75
    assert dice(cube(), ~cube()) == dice(cube(), cube() * 0) == 0
    assert dice(cube() * 0, cube() * 0) == 1


def test_surface_dice_is_in_millimetres():
    assert surface_dice(cube(), cube(1), (2, 1, 1), 2) == 1
    assert surface_dice(cube(), cube(1), (5, 1, 1), 2) < 0.85
    assert surface_dice(cube(), cube() * 0, (1, 1, 1)) == 0


def test_surface_dice_against_every_pair_of_faces():
    random, spacing = np.random.default_rng(0), np.array([3.0, 1.0, 0.7])
    masks = random.random((2, 4, 6, 5)) < 0.15

    def faces(mask):
        steps = np.eye(3, dtype=int)
        pairs = [(at, step) for at in np.ndindex(mask.shape) for step in steps if (at + step < mask.shape).all()]
        pairs = [(at, step) for at, step in pairs if mask[at] != mask[tuple(at + step)]]
        return [(at + step / 2) * spacing for at, step in pairs], np.array([spacing[s == 0].prod() for _, s in pairs])

    (one, areas), (other, other_areas) = map(faces, masks)
    near = cdist(one, other) <= 1.1
    expected = (areas @ near.any(1) + other_areas @ near.any(0)) / (areas.sum() + other_areas.sum())
    assert 0.2 < expected < 0.9
    assert surface_dice(*masks, spacing, 1.1) == pytest.approx(expected)


@pytest.mark.parametrize("box", [np.s_[:, :, :], np.s_[10:12, 0:3, 20:25], np.s_[-1:, -1:, -1:]])
def test_ssim_equals_that_of_the_whole_volume(box):
    one = np.random.default_rng(0).random((24, 30, 36))
    other = one.copy()
    other[box] *= 0.3
    assert ssim(one, other) == pytest.approx(structural_similarity(one, other, data_range=1), abs=1e-9)


def test_sampled_lpips_estimates_the_mean_over_all_slices():
    truth = np.zeros((1, 20, 4, 4))
    drawn = truth.copy()
    drawn[:, 5:10] = 0.8
    perceptual = Perceptual(lambda a, b: np.abs(a - b).mean((1, 2, 3)).tolist(), 2)
    assert perceptual(drawn, truth) == {"lpips": pytest.approx(0.2), "lpips_slices": 2}
    assert perceptual(truth, truth) == {"lpips": 0, "lpips_slices": 0}
