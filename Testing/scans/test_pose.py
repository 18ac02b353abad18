import numpy as np
import pytest

from OWTEngine.scans.body import Framing, prepare
from OWTEngine.scans.pose import Pose
from OWTEngine.scans.scan import Grid, Scan, bounding_box

UPRIGHT = np.arange(336.0).reshape(6, 7, 8)
LPS = np.diag([-2.0, -2, 3, 1])


@pytest.mark.parametrize("pose", Pose.all())
def test_a_header_that_is_put_right_gives_the_upright_body_on_a_grid_that_tells_the_pose(pose):
    voxels = np.flip(UPRIGHT, pose.reversed_axes)
    posed = voxels.swapaxes(1, 2) if pose.swapped else voxels
    image, _ = prepare(
        Scan(np.pad(posed, 2, constant_values=-1000), pose.to_body @ LPS), Framing((3, 2, 2), (-1000, 1000))
    )
    body = image.voxels[bounding_box(image.voxels > 0.1)]
    np.testing.assert_allclose(2000 * body - 1000, UPRIGHT, atol=0.01)
    assert Pose.of(Grid(UPRIGHT.shape, pose.to_body.T @ image.affine)) == pose
    assert pose.mirrored == (np.linalg.det(pose.to_body) < 0)


@pytest.mark.parametrize(
    ("number", "words"),
    [
        (1, "slices run the other way"),
        (4, "situs inversus"),
        (6, "prone"),
        (12, "header's left"),
        (10, "header's right"),
    ],
)
def test_the_note_says_what_disagrees(number, words):
    assert words in Pose(number).note
    assert not Pose().note


@pytest.mark.parametrize("pose", Pose.all())
def test_flipping_a_posed_array_gives_the_flipped_pose(pose):
    def laid(pose):
        voxels = np.flip(UPRIGHT, pose.reversed_axes)
        return voxels.swapaxes(1, 2) if pose.swapped else voxels

    for axes in ((0,), (1,), (0, 2)):
        assert np.array_equal(np.flip(laid(pose), axes), laid(pose.flipped(axes)))
