"""Results lie on a NIfTI scan in Slicer, whatever its sform and qform say."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest

from OWTEngine.organs import Organ
from OWTEngine.scans.placement import lay_on
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Grid
from OWTEngine.scans.write import write_mask, write_picture
from Testing.scans.samples import AXIAL, OBLIQUE, TILTED, assert_same, noise, orientations, read_with_itk
from Testing.scans.test_write import read_with_slicer

SHIFTED = AXIAL + np.outer([40, 20, -25, 0], [0, 0, 0, 1])
MIRRORED = AXIAL @ [[-1, 0, 0, 11], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
# The sform, its code and the qform's, and the scan's right affine. The qform is AXIAL.
HEADERS = {
    "registered": (SHIFTED, 2, 1, AXIAL),
    "scaled to a template": (SHIFTED * [1.2, 1.2, 1.2, 1], 4, 1, AXIAL),
    "scanner's": (SHIFTED, 1, 1, SHIFTED),
    "tilted": (TILTED, 1, 1, TILTED),
    "mirrored": (MIRRORED, 2, 1, MIRRORED),
    "against pixdim": (AXIAL * [2, 2, 2, 1], 2, 0, AXIAL * [2, 2, 2, 1]),
}


def write_scan(path, sform, sform_code, qform_code, qform=AXIAL):
    image = nibabel.Nifti1Image(noise().voxels.T, None)
    image.header.set_qform(qform, qform_code)
    image.header.set_sform(sform, sform_code)
    image.to_filename(path)
    return path


def mask_of(scan):
    return replace(scan, voxels=(scan.voxels > 0).astype(np.uint8))


@pytest.mark.parametrize("name", HEADERS)
def test_results_lie_where_itk_puts_the_scan(tmp_path, name):
    *forms, right = HEADERS[name]
    scan = read_scan(source := write_scan(tmp_path / "in.nii", *forms))
    assert_same(scan, noise(right))
    assert "sform" in scan.notes[0]
    for ending in (".nii.gz", ".nrrd", ".seg.nrrd", ".mha"):
        write_mask(mask_of(scan), path := tmp_path / f"out{ending}", [Organ("liver", 1)])
        assert_same(read_with_itk(path), mask_of(read_with_itk(source)))
        np.testing.assert_allclose(lay_on(read_scan(path).grid, scan).affine, right, atol=1e-4)
    write_picture(scan, tmp_path / "picture.nrrd")
    assert_same(read_with_itk(tmp_path / "picture.nrrd"), read_with_itk(source))


def test_segments_lie_where_slicer_puts_the_scan(tmp_path):
    paths = []
    for index, (*forms, _) in enumerate(HEADERS.values()):
        paths += [write_scan(tmp_path / f"{index}.nii", *forms), tmp_path / f"{index}.seg.nrrd"]
        write_mask(replace(read_scan(paths[-2]), voxels=np.ones((8, 10, 12))), paths[-1], [Organ("liver", 1)])
    found = read_with_slicer(paths)
    for volume, segments in zip(found[::2], found[1::2], strict=True):
        np.testing.assert_allclose(segments["affine"], volume["affine"], atol=1e-3)


def test_a_mask_that_nibabel_placed_is_laid_on_the_scan_and_a_stranger_is_not(tmp_path):
    scan = read_scan(write_scan(tmp_path / "in.nii", SHIFTED, 2, 1))
    np.testing.assert_allclose(lay_on(Grid((8, 10, 12), SHIFTED), scan).affine, AXIAL, atol=1e-4)
    np.testing.assert_array_equal(lay_on(Grid((8, 10, 12), OBLIQUE), scan).affine, OBLIQUE)


def test_forms_that_agree_get_no_note(tmp_path):
    for affine in [*orientations(), *orientations(OBLIQUE)]:
        scan = read_scan(write_scan(tmp_path / "in.nii", affine, 2, 1, affine))
        assert_same(scan, noise(affine))
        assert not scan.notes
