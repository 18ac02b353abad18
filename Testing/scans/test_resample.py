import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from OWTEngine.scans.resample import SHARP, resample
from OWTEngine.scans.scan import Grid, Scan, bounding_box

SCAN = Scan(np.random.default_rng(0).random((20, 70, 50), np.float32), np.diag([2.0, -2, 3, 1]))
TURNED = Rotation.from_euler("xz", [9, 14], degrees=True).as_matrix()
SWAPPED = np.array([[0, 0, 1], [1, 0, 0], [0, -1, 0]])


@pytest.mark.parametrize("axes", [np.eye(3) * 0.7, np.eye(3) * [1, -1.1, 2.3], SWAPPED * 0.9, TURNED * 0.8])
def test_linear_interpolation_matches_scipy(axes):
    affine = np.eye(4)
    affine[:3] = np.c_[axes, [30, -70, 20]]
    target = Grid((9, 12, 40), affine)
    where = SCAN.grid.to_index(target.to_ras(np.moveaxis(np.indices(target.shape), 0, -1)))
    expected = map_coordinates(SCAN.voxels, np.moveaxis(where, -1, 0), order=1)
    np.testing.assert_allclose(resample(SCAN, target, smooth=False), expected, atol=1e-4)


def test_the_window_is_clipped_and_the_outside_is_zero():
    larger = SCAN.grid.crop((slice(-2, 22), slice(-40, 70), slice(0, 53)))
    expected = np.pad(np.clip((SCAN.voxels - 0.25) * 2, 0, 1), ((2, 2), (40, 0), (0, 3)))
    before = SCAN.voxels.copy()
    np.testing.assert_allclose(resample(SCAN, larger, SHARP, (0.25, 0.75)), expected, atol=1e-5)
    np.testing.assert_array_equal(SCAN.voxels, before)


def test_a_coarser_grid_averages_instead_of_aliasing():
    stripes = Scan(np.indices((4, 4, 64))[2] % 2, np.eye(4))
    coarse = resample(stripes, Grid((4, 4, 16), np.diag([4.0, 1, 1, 1])))
    np.testing.assert_allclose(coarse[..., 1:-1], 0.5, atol=1e-6)


def test_bounding_box_keeps_its_margin_inside_the_array():
    mask = np.zeros((5, 9), bool)
    assert bounding_box(mask) is None
    mask[0, 3:5] = True
    assert bounding_box(mask, 2) == (slice(0, 3), slice(1, 7))
