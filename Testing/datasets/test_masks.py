"""Masks in every format, written by us or by another library, and read by us or by another."""

import json
import shutil
import subprocess
import sysconfig
from dataclasses import replace

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays

from OWTEngine import InputError, Scan, read_scan
from OWTEngine.datasets.labels import read_labels
from OWTEngine.datasets.layouts import find_cases
from OWTEngine.datasets.masks import read_mask
from OWTEngine.organs import ORGANS, Organ
from OWTEngine.scans.colour_table import write_beside
from OWTEngine.scans.contours import fill, trace
from OWTEngine.scans.write import write_mask
from Testing.scans.dicom_writer import write_series
from Testing.scans.samples import POSES, SHARED, needs_shared, noise, save
from Testing.scans.test_write import read_with_slicer

LIVER, _, LEFT_KIDNEY, SPLEEN, PANCREAS = ORGANS[:5]
LESIONS = ORGANS[13]
CHOSEN = [LIVER, LEFT_KIDNEY, SPLEEN, LESIONS]
SHAPE = (8, 21, 23)
PLASTIMATCH = shutil.which("plastimatch", path=sysconfig.get_path("scripts"))


def drawn():
    """A liver with a lesion and a hole, a kidney in two pieces at the scan's edge, and no spleen."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[1:7, 2:14, 3:15] = 1
    labels[2:5, 4:7, 5:8] = 14
    labels[3:5, 9:12, 10:13] = 0
    labels[:4, 17:, 18:] = labels[2, 15, 16] = 3
    return labels


def series(folder, pose="oblique", **options):
    write_series(noise(POSES[pose], SHAPE), folder / "in", **options)
    return read_scan(folder / "in")


def saved(scan, path, labels=None, organs=CHOSEN):
    write_mask(replace(scan, voxels=drawn() if labels is None else labels), path, organs)
    return path


def sizes(mask):
    return {organ.name: int(inside.sum()) for organ, (_, inside) in mask.segments.items()}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(arrays(bool, (7, 8)).filter(np.any))
def test_contours_give_their_mask_back(inside):
    polygons = trace(inside)
    np.testing.assert_array_equal(fill(polygons, inside.shape), inside)
    np.testing.assert_array_equal(fill(map(np.rint, polygons), inside.shape), inside)  # through the outermost pixels


@pytest.mark.parametrize("pose", ["oblique", "tilted", "sagittal"])
@pytest.mark.parametrize("ending", [".nii.gz", ".mha", ".seg.nrrd", ".dcm", ".rtstruct.dcm"])
def test_each_format_gives_back_the_liver_whole_and_its_lesions(tmp_path, pose, ending):
    scan = series(tmp_path, pose)
    mask = read_mask(saved(scan, tmp_path / f"a{ending}"), scan)
    np.testing.assert_array_equal(mask.labels.voxels, drawn())
    assert sizes(mask) == {"liver": 6 * 144 - 18, "left_kidney": 81, "liver_lesions": 27}
    assert SPLEEN in mask.organs


@pytest.mark.parametrize("ending", [".seg.nrrd", ".dcm", ".rtstruct.dcm"])
def test_a_mask_fits_a_copy_of_its_scan_in_another_axis_order(tmp_path, ending):
    scan = series(tmp_path, enhanced=True)
    turned = Scan(scan.voxels.transpose(2, 0, 1), scan.affine[:, [1, 2, 0, 3]])
    labels = read_mask(saved(scan, tmp_path / f"a{ending}"), turned).labels
    np.testing.assert_array_equal(labels.voxels, drawn().transpose(2, 0, 1))


@pytest.mark.parametrize("ending", [".dcm", ".rtstruct.dcm"])
def test_a_slice_that_was_filled_in_takes_its_neighbours_outline(tmp_path, ending):
    scan = series(tmp_path, keep=[0, 1, 2, 3, 4, 6, 7])
    labels = read_mask(saved(scan, tmp_path / f"a{ending}"), scan).labels.voxels
    np.testing.assert_array_equal(np.delete(labels, 5, 0), np.delete(drawn(), 5, 0))
    assert any(np.array_equal(labels[5], drawn()[k]) for k in (4, 6))


@pytest.mark.parametrize("ending", [".dcm", ".rtstruct.dcm"])
def test_a_drawing_on_another_scan_is_refused(tmp_path, ending):
    scan = series(tmp_path)
    path = saved(scan, tmp_path / f"a{ending}")
    with pytest.raises(InputError, match="another scan's frame of reference"):
        read_mask(path, series(tmp_path / "other"))
    thinner = Scan(scan.voxels.repeat(2, 0), scan.affine * [1, 1, 0.5, 1])
    for other in (noise(POSES["axial"], SHAPE), thinner):
        with pytest.raises(InputError, match="not drawn on this scan's slices"):
            read_mask(path, other)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_mask(path, scan)
    with pytest.raises(InputError, match="is not a mask"):
        read_mask(scan.sources[0], scan)


@pytest.mark.parametrize("ending", [".dcm", ".rtstruct.dcm"])
def test_every_other_slice_of_its_own_series_may_be_drawn(tmp_path, ending):
    scan = series(tmp_path)
    sparse = drawn() * np.array([1, 0] * 4, np.uint8)[:, None, None]
    np.testing.assert_array_equal(read_mask(saved(scan, tmp_path / f"a{ending}", sparse), scan).labels.voxels, sparse)


@pytest.mark.parametrize(
    ("first", "slices", "fits"), [(1, 30, False), (20, 29, True), (4, 10, True), (22, 10, True), (-9, 50, True)]
)
def test_a_mask_of_another_size_is_noted_and_a_shifted_one_is_refused(tmp_path, first, slices, fits):
    scan = Scan(np.zeros((30, 8, 8), np.int16), np.diag([2.0, 2, 5, 1]))
    affine = scan.affine.copy()
    affine[2, 3] = 5 * first
    path = save(Scan(np.ones((slices, 8, 8), np.uint8), affine), tmp_path / "a.nii")
    if fits:
        mask = read_mask(path, scan)
        assert any("another size" in note for note in mask.notes)
        assert mask.labels.voxels.any((1, 2)).sum() == min(first + slices, 30) - max(first, 0)
    else:
        with pytest.raises(InputError, match="another grid"):
            read_mask(path, scan)


def test_highdicom_reads_our_seg(tmp_path):
    scan = series(tmp_path)
    seg = highdicom.seg.segread(saved(scan, tmp_path / "a.dcm"))
    uids = [pydicom.dcmread(file).SOPInstanceUID for file in scan.sources]
    layers = seg.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)
    for number, values in enumerate([(1, 14), 3, 4, 14]):
        np.testing.assert_array_equal(layers[..., number], np.isin(drawn(), values))
    colour = highdicom.color.CIELabColor.from_dicom_value(seg.SegmentSequence[0].RecommendedDisplayCIELabValue)
    assert colour.to_rgb() == pytest.approx(LIVER.colour, abs=1)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_we_read_highdicoms_seg_by_its_codes(tmp_path, kind):
    scan = series(tmp_path)
    codes = [highdicom.sr.CodedConcept(value, "SCT", meaning) for value, meaning in (SPLEEN.code, PANCREAS.code)]
    segments = [
        highdicom.seg.SegmentDescription(n, f"Segment {n}", one, one, "MANUAL") for n, one in enumerate(codes, 1)
    ]
    numbers = np.select([drawn() == 1, drawn() == 3], [1, 2]).astype(np.uint8)
    sources = list(map(pydicom.dcmread, scan.sources))
    uid = highdicom.UID
    highdicom.seg.Segmentation(sources, numbers, kind, segments, uid(), 9, uid(), 1, "a", "b", "1", "1").save_as(
        tmp_path / "SEG0001"
    )
    np.testing.assert_array_equal(read_mask(tmp_path / "SEG0001", scan).labels.voxels, np.choose(numbers, [0, 4, 5]))


@pytest.mark.skipif(not PLASTIMATCH, reason="plastimatch is not installed")
def test_rtstruct_agrees_with_plastimatch_both_ways(tmp_path):
    def plastimatch(*arguments):
        subprocess.run([PLASTIMATCH, "convert", *arguments], check=True, capture_output=True, cwd=tmp_path)

    scan = series(tmp_path, "axial")
    saved(scan, tmp_path / "ours.rtstruct.dcm")
    plastimatch("--input", "ours.rtstruct.dcm", "--referenced-ct", "in", "--xor-contours", "--output-prefix", "masks")
    np.testing.assert_array_equal(read_mask(tmp_path / "masks", scan).labels.voxels, drawn())
    plastimatch("--input-prefix", "masks", "--referenced-ct", "in", "--output-dicom", "theirs")
    (theirs,) = (tmp_path / "theirs").glob("rtss*")
    inner = np.s_[:, :16]  # plastimatch leaves a contour open at the scan's edge
    np.testing.assert_array_equal(read_mask(theirs, scan).labels.voxels[inner], drawn()[inner])


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("enhanced", [False, True])
def test_dciodvfy_finds_no_error_in_an_rtstruct(tmp_path, enhanced):
    path = saved(series(tmp_path, enhanced=enhanced), tmp_path / "a.rtstruct.dcm")
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    assert "RTStructureSet" in report
    assert [line for line in report.splitlines() if line.startswith("Error")] == []


def test_a_seg_nrrd_has_lesions_in_a_layer_of_their_own(tmp_path):
    path = saved(noise(shape=SHAPE), tmp_path / "a.seg.nrrd")
    layers = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))
    np.testing.assert_array_equal(layers[..., 0], np.where(drawn() == 14, 1, drawn()))
    np.testing.assert_array_equal(layers[..., 1] == 14, drawn() == 14)
    assert b"kinds: list domain domain domain" in path.read_bytes()  # as Slicer writes and expects it


def test_slicer_opens_both_layers_and_a_nifti_under_organ_names(tmp_path):
    paths = [saved(noise(shape=SHAPE), tmp_path / name) for name in ("a.seg.nrrd", "a.nii.gz")]
    write_beside(paths[1], CHOSEN)
    layered, named = read_with_slicer(paths)
    assert layered["names"].tolist() == ["liver", "left kidney", "spleen", "liver lesions"]
    assert (layered["voxels"] == 1).sum() == np.isin(drawn(), (1, 14)).sum()
    assert named["names"].tolist() == ["liver", "left kidney", "liver lesions"]


def test_values_are_named_by_the_header_the_data_set_the_file_name_or_the_table(tmp_path):
    scan = noise(shape=SHAPE)
    one = replace(scan, voxels=(drawn() == 3).astype(np.uint8))
    assert list(sizes(read_mask(saved(scan, tmp_path / "a.nii", one.voxels, [Organ("a&b", 1)]), scan))) == ["a_b"]
    assert list(sizes(read_mask(save(one, tmp_path / "p7_Kidney_L_mask.nii"), scan))) == ["left_kidney"]
    plain = read_mask(save(replace(scan, voxels=np.where(drawn() == 3, 40, drawn())), tmp_path / "b.nii"), scan)
    assert list(sizes(plain)) == ["liver", "liver_lesions", "label_40"]
    assert "1 as liver" in plain.notes[0]
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"spleen": 1}}))
    assert list(sizes(read_mask(save(one, tmp_path / "c.nii"), scan))) == ["spleen"]


def test_what_is_no_mask_of_this_scan_is_refused(tmp_path):
    scan = noise(shape=SHAPE)
    with pytest.raises(InputError, match="as a scan does"):
        read_mask(save(scan, tmp_path / "scan.nii"), scan)
    nibabel.save(nibabel.Nifti1Image(drawn().T, POSES["oblique"]), tmp_path / "a.nii")
    with pytest.raises(InputError, match="another grid"):
        read_mask(tmp_path / "a.nii", scan)
    for name in ("none.nii.gz", "none.dcm", "none.seg.nrrd"):
        with pytest.raises(InputError, match="Cannot read"):
            read_mask(tmp_path / name, scan)


def test_a_second_result_beside_an_edit_is_no_organ(tmp_path):
    scan = noise(shape=SHAPE)
    save(scan, tmp_path / "p.nii")
    organs = [Organ("pancreas", 3), Organ("pancreas (2)", 1), Organ("spleen (2)", 14)]
    mask = read_mask(saved(scan, tmp_path / "p.seg.nrrd", organs=organs), scan)
    assert sizes(mask) == {"spleen": 27, "pancreas": 81}
    assert "pancreas (2) was left out" in mask.notes[0]
    (case,) = find_cases(tmp_path)
    assert read_labels(case, scan).mask([value for own in case.organs.values() for value in own]).sum() == 27 + 81


@pytest.mark.parametrize("ending", [".dcm", ".rtstruct.dcm"])
def test_seg_and_rtstruct_are_training_labels(tmp_path, ending):
    scan = series(tmp_path)
    saved(scan, tmp_path / f"p_label{ending}")
    (tmp_path / "in").rename(tmp_path / "p_image")
    (case,) = find_cases(tmp_path)
    labels = read_labels(case, read_scan(case.image))
    np.testing.assert_array_equal(labels.mask(case.organs["left kidney"]), drawn() == 3)


@needs_shared
def test_real_masks():
    folder = SHARED / "dicom_seg"
    scan = read_scan(folder / "source")
    liver = read_mask(folder / "liver.dcm", scan).labels.voxels
    assert (liver == 1).sum((1, 2)).tolist() == [36233, 35645, 35220]
    np.testing.assert_array_equal(liver, read_mask(folder / "liver_seg.nrrd", scan).labels.voxels)
    assert list(sizes(read_mask(folder / "partial_overlaps.dcm", scan)).values()) == [9602, 11888, 10743, 6693, 4713]

    folder = SHARED / "ct_no_extension_jpeg2000"
    found = sizes(read_mask(next(folder.glob("*.nii.gz")), read_scan(folder / "series")))
    assert (found["spleen"], found["liver"], found["pancreas"]) == (130634, 366708, 1327)
