"""Each output is read back by another library than the one that wrote it."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK

from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.segmentation import read_segments
from OWTEngine.scans.write import check_output, write_mask, write_picture
from Testing.scans.samples import (
    AXIAL,
    OBLIQUE,
    POSES,
    TILTED,
    assert_same,
    assert_same_in_patient,
    noise,
    orientations,
    read_with_itk,
    save,
)

ORGANS = [Organ("liver", 1), Organ("left_kidney", 3), Organ("spleen", 4), Organ("опухоль", 9)]


def blocks(affine=AXIAL):
    """The liver touches the scan's edge, and there is no spleen."""
    voxels = np.zeros((16, 30, 40), np.uint8)
    voxels[:9, 2:20, 3:18], voxels[7:15, 12:27, 22:36], voxels[12, 3, 3] = 1, 3, 9
    return Scan(voxels, affine)


def read_with_slicer(paths):
    if not (python := os.environ.get("OWT_SLICER_PYTHON")):
        pytest.skip("OWT_SLICER_PYTHON names no Python with slicer-core; Testing/run sets it")
    subprocess.run([python, Path(__file__).with_name("read_with_slicer.py"), *paths], check=True)
    return [dict(np.load(f"{path}.npz")) for path in paths]


@pytest.mark.parametrize("ending", [".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".mha"])
def test_masks_open_in_simpleitk(tmp_path, capfd, ending):
    for affine in [*orientations(), *orientations(OBLIQUE)] + [TILTED] * (".nii" not in ending):
        write_mask(blocks(affine), tmp_path / f"a{ending}", ORGANS)
        assert_same(read_with_itk(tmp_path / f"a{ending}"), blocks(affine))
    assert capfd.readouterr() == ("", "")


def test_nifti_opens_in_nibabel_with_its_shear(tmp_path):
    for affine in [*orientations(), *orientations(OBLIQUE), TILTED]:
        write_mask(blocks(affine), tmp_path / "A.NII.GZ", ORGANS)
        image = nibabel.load((tmp_path / "A.NII.GZ").replace(tmp_path / "b.nii.gz"))
        assert_same(Scan(np.asarray(image.dataobj).T, image.affine), blocks(affine))
        assert image.get_data_dtype() == np.uint8
        if affine is not TILTED:
            np.testing.assert_allclose(image.get_qform(), affine, atol=1e-3)


@pytest.mark.parametrize("sform", [TILTED, AXIAL + np.eye(4, k=3) * 5, None])
def test_a_nifti_mask_lies_on_its_input_in_both_libraries(tmp_path, sform):
    image = nibabel.Nifti1Image(blocks().voxels.T, None)
    image.set_qform(AXIAL, 1)
    image.set_sform(sform, 0 if sform is None else 2)
    image.to_filename(source := tmp_path / "in.nii.gz")
    write_mask(read_scan(source), output := tmp_path / "out.nii.gz", ORGANS)
    assert_same(read_with_itk(output), read_with_itk(source))
    np.testing.assert_array_equal(nibabel.load(output).affine, nibabel.load(source).affine)


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_a_picture_says_that_it_is_generated(tmp_path, ending, dtype):
    picture = Scan(noise().voxels.astype(dtype).transpose(2, 0, 1)[::-1], OBLIQUE)
    write_picture(picture, path := tmp_path / f"a{ending}")
    assert_same(read_with_itk(path), picture)
    image = SimpleITK.ReadImage(path)
    assert any("model-generated" in image.GetMetaData(key) for key in image.GetMetaDataKeys())


def test_slicer_reads_segments_and_surfaces(tmp_path):
    masks = [blocks(affine) for affine in POSES.values()]
    paths = [tmp_path / f"{index}{ending}" for index in range(len(masks)) for ending in (".seg.nrrd", ".stl")]
    for index, path in enumerate(paths):
        write_mask(masks[index // 2], path, ORGANS)
    found = read_with_slicer(paths)
    for mask, segments, surface in zip(masks, found[::2], found[1::2], strict=True):
        assert_same_in_patient(Scan(segments["voxels"], segments["affine"]), mask)
        assert segments["names"].tolist() == ["liver", "left kidney", "spleen", "опухоль"]
        assert segments["labels"].tolist() == [1, 3, 4, 9]
        assert segments["terminology"].tolist() == [organ.terminology for organ in ORGANS]
        np.testing.assert_allclose(segments["colours"] * 255, [organ.colour for organ in ORGANS], atol=0.01)

        triangles = surface["triangles"].astype(float)
        volumes = np.linalg.det(triangles) / 6  # signed, so facing inwards would show
        assert surface["open_edges"] == 0
        assert volumes.sum() / 1000 == pytest.approx(np.count_nonzero(mask.voxels) * mask.grid.voxel_ml, rel=0.04)
        centre = volumes @ triangles.sum(axis=1) / 4 / volumes.sum()
        np.testing.assert_allclose(centre, mask.grid.to_ras(np.argwhere(mask.voxels).mean(axis=0)), atol=0.2)


def test_segments_come_back_by_name(tmp_path):
    write_mask(blocks(TILTED), tmp_path / "a.seg.nrrd", [Organ("background", 0), *ORGANS])
    grid, segments = read_segments(tmp_path / "a.seg.nrrd")
    np.testing.assert_allclose(grid.affine, TILTED, atol=1e-12)
    assert list(segments) == [organ.title for organ in ORGANS]
    for organ in ORGANS:
        np.testing.assert_array_equal(segments[organ.title], blocks().voxels == organ.label)
    with pytest.raises(InputError, match="names no segments"):
        read_segments(save(noise(), tmp_path / "b.nrrd"))


def test_empty_masks(tmp_path):
    empty = Scan(np.zeros((4, 5, 6), np.uint8), AXIAL)
    write_mask(empty, tmp_path / "a.seg.nrrd", ORGANS)
    write_mask(empty, tmp_path / "a.stl", ORGANS)
    assert_same(read_with_itk(tmp_path / "a.seg.nrrd"), empty)
    assert (tmp_path / "a.stl").read_bytes()[80:] == bytes(4)


def test_an_input_is_never_overwritten(tmp_path):
    source = save(noise(), tmp_path / "scans" / "a.nii.gz")
    before, mask = source.read_bytes(), replace(blocks(), sources=(source,))
    os.link(source, tmp_path / "hard.nii.gz")
    (tmp_path / "soft").symlink_to(source.parent, target_is_directory=True)
    for name in ("scans/a.nii.gz", "scans/../scans/a.nii.gz", "scans/new/../a.nii.gz", "hard.nii.gz", "soft/a.nii.gz"):
        with pytest.raises(InputError, match="is an input"):
            write_mask(mask, tmp_path / name, ORGANS)
        with pytest.raises(InputError, match="is an input"):
            write_picture(mask, tmp_path / name)
    assert source.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "kind"), [("a.png", "mask"), ("a", "mask"), ("a.seg.nrrd", "picture"), ("a.dcm", "picture")]
)
def test_unknown_extensions(tmp_path, name, kind):
    with pytest.raises(InputError, match=r"End the name in one of \.nii\.gz"):
        check_output(tmp_path / name, [], kind)


def test_a_failed_write_keeps_the_earlier_result(tmp_path, monkeypatch):
    def full_disk(image, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    write_mask(blocks(), path := tmp_path / "a.nii.gz", ORGANS)
    monkeypatch.setattr(nibabel.Nifti1Image, "to_stream", full_disk)
    with pytest.raises(InputError, match="No space"):
        write_mask(blocks(OBLIQUE), path, ORGANS)
    assert list(tmp_path.iterdir()) == [path]
    assert_same(read_scan(path), blocks())
