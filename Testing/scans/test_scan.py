import numpy as np
import pytest

from OWTEngine import InputError, Scan

VOXELS = np.zeros((2, 3, 4))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((VOXELS[0], np.eye(4)), "3D array"),
        ((VOXELS[None], np.eye(4)), "3D array"),
        ((VOXELS[:0], np.eye(4)), "3D array"),
        ((VOXELS.tolist(), np.eye(4)), "real numbers"),
        ((VOXELS.astype(complex), np.eye(4)), "real numbers"),
        ((VOXELS, "RAS"), "4 x 4"),
        ((VOXELS, np.eye(3)), "4 x 4"),
        ((VOXELS, np.diag([1, 0, 1, 1])), "independent axes"),
        ((VOXELS, np.diag([1, np.nan, 1, 1])), "finite"),
        ((VOXELS, np.eye(4) + np.eye(4, k=-3)), "last row"),
        ((VOXELS, np.eye(4), 1), "modality"),
    ],
)
def test_what_is_inconsistent_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Scan(*arguments)
