"""Public files from real scanners and programs, against their known readings."""

import numpy as np
import pytest

from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.find import find_scans
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.segmentation import read_segments
from OWTEngine.scans.write import write_mask
from Testing.scans.samples import SHARED, assert_same, needs_shared, read_with_itk, refusal

pytestmark = needs_shared


@pytest.mark.parametrize(
    ("name", "size", "spacing", "first_lps", "values"),
    [
        (
            "nifti_not_orthonormal/ct.nii.gz",
            (185, 128, 101),
            (1.5, 1.5, 1.5),
            (135.05, -84.417, 348.883),
            (-1254, 3210),
        ),
        ("ct_no_extension_jpeg2000", (512, 512, 20), (0.9766, 0.9766, 2), (-249.512, -437.512, -804.5), (-1024, 1839)),
        ("ct_gantry_tilt", (512, 512, 4), (0.418, 0.418, 5), (-106.791, -256.619, -61.952), (-1024, -770)),
        ("ct_uneven_spacing", (512, 512, 5), (0.4297, 0.4297, 5), (-123.5, -115.2, 18.108), (-1024, -770)),
        ("ct_enhanced_multiframe", (512, 512, 2), (0.3887, 0.3887, 10), (99.5, -301.5, -159), (-1024, 172)),
        ("mr_enhanced_multiframe", (256, 256, 8), (1, 1, 1.2), (100.294, -150.605, 116.949), (0, 1081.75)),
        ("mr_jpeg_lossless", (256, 256, 4), (1, 1, 1), (-100.794, -161.075, 130.051), (0, 254)),
        (
            "slicer_seg_nrrd/CTChest4.nrrd",
            (128, 128, 34),
            (3.0469, 3.0469, 10),
            (193.096, 216.396, -340.25),
            (-3024, 3070),
        ),
        ("dicom_seg", (512, 512, 3), (0.8105, 0.8105, 1), (-235.2, -226.8, -128.69), (-3024, 1381)),
    ],
)
def test_readings(name, size, spacing, first_lps, values):
    scan = read_scan(SHARED / name)
    assert scan.voxels.shape[::-1] == size
    np.testing.assert_allclose(scan.grid.spacing[::-1], spacing, atol=1e-3)
    np.testing.assert_allclose(scan.affine[:3, 3] * [-1, -1, 1], first_lps, atol=1e-3)
    np.testing.assert_allclose((scan.voxels.min(), scan.voxels.max()), values, atol=0.01)
    assert bool(scan.notes) == (name == "ct_uneven_spacing")


def test_tilt_stays_as_shear():
    scan = read_scan(SHARED / "ct_gantry_tilt")
    np.testing.assert_allclose(scan.affine[:3, 2], (0, 0, 5), atol=1e-3)
    assert scan.grid.voxel_ml * 1000 == pytest.approx(0.41796875**2 * 4.8515, rel=1e-4)


def test_lossless_jpeg():
    assert read_scan(SHARED / "mr_jpeg_lossless").voxels.mean() == pytest.approx(127.048, abs=1e-3)


def test_labels_with_reversed_rows_lie_on_their_series(tmp_path):
    folder = SHARED / "ct_no_extension_jpeg2000"
    scan, labels = read_scan(folder / "series"), read_scan(folder / "example_seg_dicom.nii.gz")
    for label, mean in ((1, 79.6), (5, 89.3)):
        indices = np.rint(scan.grid.to_index(labels.grid.to_ras(np.argwhere(labels.voxels == label)))).astype(int)
        assert scan.voxels[*indices.T].mean() == pytest.approx(mean, abs=0.05)
    with pytest.raises(InputError, match="empty UIDs"):
        write_mask(Scan(scan.voxels > 0, scan.affine, sources=scan.sources), tmp_path / "a.dcm", [Organ("liver", 1)])


def test_mixed_orientations_are_two_stacks():
    refusal(SHARED / "mr_mixed_orientations", "2 series.*sagittal.*axial")
    for source in (sources := list(find_scans([SHARED / "mr_mixed_orientations"]))):
        assert read_scan(source.path, source.series).voxels.shape == (2, 288, 288)
    assert len(sources) == 2


def test_four_dimensions():
    refusal(SHARED / "nifti_4d/example4d.nii.gz", "2 frames")
    scan = read_scan(SHARED / "nifti_4d/example4d.nii.gz", frame=1)
    assert scan.voxels.shape == (24, 96, 128)
    np.testing.assert_allclose(scan.affine[:3, 3], (117.855, -35.723, -7.249), atol=1e-3)


def test_the_mask_of_a_skewed_nifti_opens_in_simpleitk(tmp_path):
    scan = read_scan(SHARED / "nifti_not_orthonormal/ct.nii.gz")
    mask = Scan((scan.voxels > 0).astype(np.uint8), scan.affine, sources=scan.sources)
    write_mask(mask, tmp_path / "a.nii.gz", [])
    assert_same(read_with_itk(tmp_path / "a.nii.gz"), mask, atol=1e-3)


def test_layered_segmentation():
    grid, segments = read_segments(SHARED / "slicer_seg_nrrd/SegmentationOverlapping.seg.nrrd")
    counts = [8487, 1216, 2712, 3259, 34450, 33700, 154589, 19139]
    assert [inside.sum() for inside in segments.values()] == counts
    assert list(segments)[-1] == "overlapping sphere"
    np.testing.assert_allclose(grid.affine, read_scan(SHARED / "slicer_seg_nrrd/CTChest4.nrrd").affine, atol=1e-4)
    assert len(read_segments(SHARED / "slicer_seg_nrrd/Segmentation.seg.nrrd")[1]) == 7
