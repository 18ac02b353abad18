import numpy as np
import pytest

from OWTEngine.scans.pose import Pose
from OWTEngine.scans.scan import Scan

UPRIGHT = np.arange(24).reshape(2, 3, 4)
LPS = np.diag([-2.0, -2, 3, 1])


@pytest.mark.parametrize("pose", Pose.all())
def test_undoing_a_pose_moves_no_voxel_and_the_grid_tells_the_pose(pose):
    voxels = np.flip(UPRIGHT, pose.reversed_axes)
    image = Scan(voxels.swapaxes(1, 2) if pose.swapped else voxels, LPS)
    undone = pose.undo(image)
    assert np.array_equal(undone.voxels, UPRIGHT)
    places = (scan.grid.to_ras(np.argwhere(scan.voxels == 5)) for scan in (image, undone))
    np.testing.assert_allclose(*places)
    assert Pose.of(undone.grid) == pose
    assert pose.mirrored == (np.linalg.det(undone.affine) < 0)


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
