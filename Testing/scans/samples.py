"""Small scans and checks that the tests of reading and writing share."""

from itertools import permutations, product
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK
from scipy.spatial.transform import Rotation

from OWTEngine.errors import InputError
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from Testing.scans.dicom_writer import PATIENT_ID, PATIENT_NAME

SHARED = Path(__file__).parents[3] / "shared" / "files"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/files is absent")
LPS = np.diag([-1.0, -1, 1, 1])
AXIAL = np.array([[-0.8, 0, 0, 40], [0, -0.9, 0, 55], [0, 0, 2.5, -120], [0, 0, 0, 1]])
TILTED = AXIAL.copy()
TILTED[:3, :2] = Rotation.from_euler("x", 20, degrees=True).as_matrix() @ AXIAL[:3, :2]
OBLIQUE = AXIAL.copy()
OBLIQUE[:3] = Rotation.from_euler("xyz", [25, -40, 70], degrees=True).as_matrix() @ AXIAL[:3]
ROWS_REVERSED = AXIAL @ np.diag([1, -1, 1, 1])  # a DICOM column direction of (0, -1, 0)
SAGITTAL = np.array([[0, 0, 2.5, 40], [-0.8, 0, 0, 55], [0, -0.9, 0, -120], [0, 0, 0, 1]])
POSES = {"axial": AXIAL, "tilted": TILTED, "oblique": OBLIQUE, "rows reversed": ROWS_REVERSED, "sagittal": SAGITTAL}


def noise(affine=AXIAL, shape=(8, 10, 12), seed=0):
    return Scan(np.random.default_rng(seed).integers(-1000, 2000, shape, np.int16), affine)


def orientations(affine=AXIAL):
    """All 48 axis orders and flips."""
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        yield affine[:, [*order, 3]] * [*signs, 1]


def save(scan, path, compress=True):
    """Write with another library than ours."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if ".nii" in path.name:
        nibabel.Nifti1Image(scan.voxels.T, scan.affine, dtype=scan.voxels.dtype).to_filename(path)
        return path
    image, lps, spacing = SimpleITK.GetImageFromArray(scan.voxels), LPS @ scan.affine, scan.grid.spacing[::-1]
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    SimpleITK.WriteImage(image, path, compress)
    return path


def read_with_itk(path):
    image, lps = SimpleITK.ReadImage(path), np.eye(4)
    lps[:3, :3], lps[:3, 3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()
    return Scan(SimpleITK.GetArrayFromImage(image), LPS @ lps)


def assert_same(scan, expected, atol=1e-4):
    np.testing.assert_array_equal(scan.voxels, expected.voxels)
    np.testing.assert_allclose(scan.affine, expected.affine, atol=atol)


def assert_same_in_patient(scan, expected):
    """Each non-zero voxel has its equal at the same place, whatever the two grids' order and extent."""
    indices = np.argwhere(expected.voxels)
    there = scan.grid.to_index(expected.grid.to_ras(indices))
    np.testing.assert_allclose(there, np.rint(there), atol=0.01)
    assert there.min() > -0.5
    np.testing.assert_array_equal(scan.voxels[*np.rint(there).astype(int).T], expected.voxels[*indices.T])
    assert np.count_nonzero(scan.voxels) == len(indices)


def refusal(path, match, **options):
    with pytest.raises(InputError, match=match) as caught:
        read_scan(path, **options)
    message = str(caught.value)
    assert not any(part in message for part in ("\n", PATIENT_ID, *PATIENT_NAME.split("^")))
    return message
