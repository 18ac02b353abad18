import json
import os
from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pytest
from PIL import Image

from OWTEngine.datasets.labels import read_labels, read_picture
from OWTEngine.datasets.layouts import find_cases
from OWTEngine.datasets.names import match, tidy
from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.write import write_mask
from OWTEngine.training.cases import organs_of
from Testing.datasets.data_sets import save, write_nnunet, write_totalsegmentator
from Testing.phantoms import phantom, write_phantoms
from Testing.scans.samples import AXIAL, noise
from Testing.scans.test_placement import MIRRORED, SHIFTED, write_scan

WANTED = {"liver": [1], "right_kidney": [2], "left_kidney": [3]}


def masks(case, wanted=WANTED):
    labels = read_labels(case, read_scan(case.image))
    return {name: labels.mask(values) for name, values in match(wanted, case.organs).items()}


def assert_phantom(case, seed, wanted=WANTED):
    found, truth = masks(case, wanted), phantom(seed)[1].voxels
    assert list(found) == list(wanted)
    for name, values in wanted.items():
        assert np.array_equal(found[name], np.isin(truth, values)), name


@pytest.mark.parametrize("name", ["kidney_left", "Left kidney", "left-kidney", "Kidney_L", "kidneyLeft", "l kidney"])
def test_spellings_of_one_organ_match(name):
    assert tidy(name) == "left_kidney"
    assert match(WANTED, {name: [9], "Liver": [3]}) == {"liver": [3], "left_kidney": [9]}


def test_a_group_takes_both_sides_and_never_one_alone():
    assert match({"kidneys": [1]}, {"kidney_left": [4], "kidney_right": [7]}) == {"kidneys": [4, 7]}
    assert match({"kidneys": [1]}, {"Kidney": [5]}) == {"kidneys": [5]}
    assert match({"kidneys": [1]}, {"kidney_left": [4]}) == {}
    assert match(WANTED, {"kidney": [2]}) == {}


def test_an_earring_is_not_the_right_ear():
    assert match({"r_ear": [1]}, {"r_ear": [8], "ear_r": [9]}) == {"r_ear": [8]}


def test_a_lesion_belongs_to_its_organ_unless_it_is_wanted():
    decathlon = {"liver": [1], "cancer": [2]}
    assert match(WANTED, decathlon) == {"liver": [1, 2]}
    assert match({"liver": [1], "cancer": [9]}, decathlon) == {"liver": [1], "cancer": [2]}
    assert match(WANTED, decathlon | {"spleen": [3]}) == {"liver": [1]}
    named = {"kidney_left": [1], "kidney_right": [2], "kidney_cyst_left": [3]}
    assert match(WANTED, named) == {"right_kidney": [2], "left_kidney": [1, 3]}


def test_pairs(tmp_path):
    write_phantoms(tmp_path, 2)
    (tmp_path / "._phantom0_image.nii.gz").write_bytes(b"macOS")
    (tmp_path / "phantom0_image.json").write_text("{}")
    (tmp_path / "phantom1_label.nii.gz").rename(tmp_path / "phantom1_LABEL.NII.GZ")
    cases = find_cases(tmp_path)
    assert [case.name for case in cases] == ["phantom0", "phantom1"]
    assert organs_of(tmp_path) == {}
    assert_phantom(cases[1], 1)


def test_the_folder_above_two_splits_is_not_taken_for_one_data_set(tmp_path):
    write_phantoms(tmp_path / "train", 1)
    write_phantoms(tmp_path / "test", 1, seed=1)
    with pytest.raises(InputError, match="no labelled scans"):
        find_cases(tmp_path)


@pytest.mark.parametrize("decathlon", [False, True])
def test_nnunet_and_decathlon_go_by_name_not_number(tmp_path, decathlon):
    write_nnunet(tmp_path, decathlon=decathlon)
    assert organs_of(tmp_path) == {"spleen": [1], "left_kidney": [2], "right_kidney": [3], "liver": [4]}
    assert [case.name for case in find_cases(tmp_path)] == ["case_000", "case_001"]
    assert_phantom(find_cases(tmp_path)[1], 1, {"liver": [1], "kidneys": [2, 3]})
    assert find_cases(tmp_path, test=True) == find_cases(tmp_path, test=True)[:1]
    assert_phantom(find_cases(tmp_path, test=True)[0], 2)
    assert_phantom(find_cases(tmp_path / "imagesTs")[0], 2)


def test_nnunet_reads_the_ct_channel_and_regions(tmp_path):
    write_nnunet(tmp_path)
    entries = {"channel_names": {"0": "SUV", "1": "CT"}, "labels": {"background": 0, "kidney": [2, 3]}}
    (tmp_path / "dataset.json").write_text(json.dumps(entries), "utf-16")
    save(phantom(0)[0], tmp_path / "imagesTr" / "case_000_0001.nii.gz")
    assert find_cases(tmp_path)[0].image.name == "case_000_0001.nii.gz"
    assert organs_of(tmp_path) == {"kidneys": [2, 3]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"labels": {"liver": 1,}}', "not valid JSON"),
        ("[]", "does not name its labels"),
        ('{"labels": {"liver": 1.5}}', "whole numbers"),
        ('{"labels": {"liver": true}}', "whole numbers"),
        ('{"labels": {"liver": 1, "liver": 2}}', "twice"),
        ('{"labels": {"background": 0}}', "names no organ"),
    ],
)
def test_a_wrong_dataset_json_is_named(tmp_path, text, cause):
    (tmp_path / "imagesTr").mkdir()
    (tmp_path / "dataset.json").write_text(text)
    with pytest.raises(InputError, match=rf"dataset\.json.*{cause}"):
        find_cases(tmp_path)


def test_totalsegmentator(tmp_path):
    write_totalsegmentator(tmp_path)
    cases = find_cases(tmp_path)
    assert [case.name for case in cases] == ["s0000", "s0001"]
    assert set(organs_of(tmp_path)) == {"liver", "left_kidney", "right_kidney"}
    assert_phantom(cases[1], 1)


def write_layers(path, layers, names, affine):
    """A segmentation as Slicer saves it: in LPS, with the layer as the fastest axis."""
    lps = np.diag([-1, -1, 1, 1]) @ affine
    header = {
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.vstack([[np.nan] * 3, lps[:3, :3].T]),
        "space origin": lps[:3, 3],
    }
    for n, (name, (layer, value)) in enumerate(names.items()):
        header |= {f"Segment{n}_Name": name, f"Segment{n}_Layer": str(layer), f"Segment{n}_LabelValue": str(value)}
    nrrd.write(str(path), np.stack([layer.T for layer in layers]).astype(np.uint8), header)


@pytest.mark.parametrize(
    ("image", "label"),
    [("a_image.nii.gz", "a_label.seg.nrrd"), ("a.nii", "a.seg.nrrd"), ("a/3 Venous.nii", "a/Segmentation.seg.nrrd")],
)
def test_cropped_and_layered_slicer_segmentations(tmp_path, image, label):
    scan, truth = phantom(0)
    box = (slice(1, 16), slice(9, 58), slice(5, 50))
    save(scan, tmp_path / image)
    part = truth.voxels[box]
    names = {"Liver": (0, 1), "Right kidney": (0, 2), "kidney_left": (1, 1), "everything": (2, 1)}
    write_layers(tmp_path / label, [part * (part < 3), part == 3, part > 0], names, truth.grid.crop(box).affine)
    (case,) = find_cases(tmp_path)
    assert case.name == "a"
    assert_phantom(case, 0)


def test_a_segment_called_background_is_no_organ(tmp_path):
    """Slicer's "Grow from seeds" needs one."""
    scan, truth = phantom(0)
    save(scan, tmp_path / "a.nii")
    layers, names = [truth.voxels == 1, truth.voxels != 1], {"Liver": (0, 1), "Background": (1, 1)}
    write_layers(tmp_path / "a.seg.nrrd", layers, names, truth.affine)
    assert organs_of(tmp_path) == {"liver": [1]}


def test_labels_in_another_axis_order_are_the_same_labels(tmp_path):
    write_phantoms(tmp_path, 1)
    path = tmp_path / "phantom0_label.nii.gz"
    turned = nibabel.load(path).as_reoriented(np.array([[2, -1], [0, 1], [1, -1]]))
    nibabel.save(nibabel.Nifti1Image(turned.get_fdata(dtype=np.float32), turned.affine + np.eye(4, k=3) * 1e-3), path)
    assert_phantom(find_cases(tmp_path)[0], 0)


def test_a_picture_is_turned_as_it_is_shown_and_a_palette_holds_values(tmp_path):
    pixels = np.zeros((40, 60, 3), np.uint8)
    pixels[:20, :, 0] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "a_image.JPG", exif=exif, quality=95)
    label = Image.fromarray(np.uint8(pixels[::2, ::2, 0] > 0) * 3)
    label.putpalette([0, 0, 0, 9, 9, 9, 50, 0, 0, 0, 200, 0])
    label.save(tmp_path / "a_label.png")
    image, labels = read_picture(find_cases(tmp_path)[0], (8, 12))
    assert image.shape == (3, 1, 8, 12)
    assert np.array_equal(image[0] > 0.5, labels.mask([3]))
    assert labels.mask([3])[0, :4].all() and labels.values() == [3]


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("adrenal_gland_left", "left_adrenal"),
        ("Right adrenal gland", "right_adrenal"),
        ("adrenal_r", "right_adrenal"),
        ("Adrenal glands", "adrenals"),
        ("portal_vein_and_splenic_vein", "portal_vein"),
        ("Portal and splenic veins", "portal_vein"),
        ("Oesophagus", "esophagus"),
        ("gall bladder", "gallbladder"),
        ("IVC", "inferior_vena_cava"),
        ("postcava", "inferior_vena_cava"),
        ("arota", "aorta"),
        ("Liver lesion", "liver_lesions"),
    ],
)
def test_usual_spellings_match_the_organ_table(spelling, name):
    assert tidy(spelling) == name
    assert match({name: [1]}, {spelling: [9], "bladder": [2], "superior_vena_cava": [3]}) == {name: [9]}


def test_the_livers_lesions_take_its_tumours_under_any_name():
    wanted = {"liver": [1], "liver_lesions": [14]}
    assert match(wanted, {"liver": [1], "cancer": [2]}) == {"liver": [1], "liver_lesions": [2]}
    named = {"liver": [1], "liver metastases": [2], "liver_lesions": [3], "kidney": [4], "kidney cyst": [5]}
    assert match(wanted, named) == {"liver": [1], "liver_lesions": [2, 3]}
    assert match(wanted, {"liver": [1]}) == {"liver": [1]}
    assert match({"liver": [1]}, named) == {"liver": [1, 2, 3]}


def test_totalsegmentators_test_cases_are_kept_from_training(tmp_path):
    meta = write_totalsegmentator(tmp_path) / "meta.csv"
    meta.write_text("image_id;age;split\r\ns0000;61;val\r\ns0001;55;test\r\n", "utf-8-sig")
    assert [case.name for case in find_cases(tmp_path)] == ["s0000"]
    assert [(case.name, case.for_training) for case in find_cases(tmp_path, test=True)] == [("s0001", False)]
    meta.write_text("image_id;split\ns0000;train\ns0001;train\ns0002;test\n")
    assert [case.for_training for case in find_cases(tmp_path, test=True)] == [True, True]
    meta.write_text("image_id,split\ns0000,train\ns0001,test\n")
    with pytest.raises(InputError, match="semicolons"):
        find_cases(tmp_path)


@pytest.mark.parametrize("sform", [SHIFTED, MIRRORED], ids=["shifted", "mirrored"])
@pytest.mark.parametrize("drawn_in", ["nibabel", "ITK", "Slicer"])
def test_labels_fit_a_scan_that_programs_place_differently(tmp_path, sform, drawn_in):
    scan = read_scan(write_scan(tmp_path / "a_image.nii", sform, 2, 1))
    mask = replace(scan, voxels=np.uint8(scan.voxels > 0))
    if drawn_in == "Slicer":
        write_mask(mask, tmp_path / "a_label.seg.nrrd", [Organ("liver", 1)])
    else:
        save(replace(mask, affine=sform if drawn_in == "nibabel" else AXIAL), tmp_path / "a_label.nii")
    (case,) = find_cases(tmp_path)
    assert np.array_equal(masks(case)["liver"], noise().voxels > 0)
    assert read_labels(case, scan).grid.matches(scan.grid)


@pytest.mark.parametrize("ending", [".nii", ".img"])
def test_the_stamp_notices_another_scan_of_equal_size_and_date(tmp_path, ending):
    stamps = set()
    for seed in range(2):
        save(noise(seed=seed), path := tmp_path / f"a_image{ending}")
        for file in tmp_path.iterdir():
            os.utime(file, (0, 0))
        stamps.add(find_cases(path.parent)[0].stamp())
    assert len(stamps) == 2
