from dataclasses import replace

import nibabel
import numpy as np
import pytest
from PIL import Image

from OWTEngine.datasets import layouts
from OWTEngine.datasets.check import check_cases
from OWTEngine.datasets.layouts import find_cases
from OWTEngine.errors import InputError
from OWTEngine.training.cases import organs_of
from Testing.datasets.data_sets import save, write_nnunet, write_pictures, write_totalsegmentator
from Testing.phantoms import phantom, write_phantoms

ORGANS = {"liver": [1], "right_kidney": [2], "left_kidney": [3]}


def faults(cases, organs=ORGANS, **options):
    with pytest.raises(InputError) as caught:
        check_cases(cases, organs, **options)
    return dict(line[1:].split("] ", 1) for line in str(caught.value).splitlines() if line[0] == "[")


def test_one_report_names_every_faulty_case_and_no_other(tmp_path):
    write_phantoms(tmp_path, 11)
    path = lambda n, kind="label": tmp_path / f"phantom{n}_{kind}.nii.gz"  # noqa: E731
    labels = [phantom(n)[1] for n in range(11)]
    save(replace(labels[0], affine=labels[0].affine + np.eye(4, k=3) * 4), path(0))
    save(labels[1], path(1), labels[1].voxels[:-1])
    save(labels[2], path(2), np.where(labels[2].voxels == 3, np.uint8(255), labels[2].voxels))
    save(labels[3], path(3), labels[3].voxels * 0)
    save(labels[4], path(4), labels[4].voxels * np.float32(0.7))
    path(5).unlink()
    path(6, "image").write_bytes(path(6, "image").read_bytes()[:900])
    path(7, "image").unlink()
    save(replace(labels[8], affine=labels[8].affine + np.eye(4, k=3) * 0.01), path(8))  # only rounding
    causes = ["4.0 mm apart", "64 x 64 x 15", "values: 255", "empty", "fractions", "no labels", "truncated", "no scan"]
    found = faults(find_cases(tmp_path))
    assert list(found) == [f"phantom{n}" for n in range(8)]
    for text, cause in zip(found.values(), causes, strict=True):
        assert cause in text


def test_unwanted_organs_and_a_removed_kidney_do_not_block(tmp_path):
    write_phantoms(tmp_path, 2)
    labels = phantom(1)[1]
    save(labels, tmp_path / "phantom1_label.nii.gz", labels.voxels * ~np.isin(labels.voxels, [3, 5]))
    notes = check_cases(find_cases(tmp_path), ORGANS | {"aorta": [6]})
    assert len(notes) == 2
    assert "no case labels aorta" in notes[0] and "left_kidney is empty in phantom1." in notes[1]
    (note,) = check_cases(find_cases(tmp_path), ORGANS | {"pancreas": [5]})
    assert "left_kidney, pancreas are empty in phantom1." in note


def test_a_value_that_dataset_json_does_not_name(tmp_path):
    write_nnunet(tmp_path)
    save(phantom(0)[1], tmp_path / "labelsTr" / "case_000.nii.gz")
    assert "unknown label values: 5." in faults(find_cases(tmp_path))["case_000"]


def test_one_scan_in_both_splits_is_found_under_another_name_and_orientation(tmp_path):
    write_phantoms(tmp_path / "train", 2)
    write_phantoms(tmp_path / "test", 1, seed=5)
    for kind in ("image", "label"):
        original = nibabel.load(tmp_path / "train" / f"phantom1_{kind}.nii.gz")
        turned = original.as_reoriented(np.array([[1, -1], [2, 1], [0, -1]]))
        nibabel.save(turned, tmp_path / "test" / f"other_{kind}.nii")
    ((name, text),) = faults(find_cases(tmp_path / "train"), held_out=find_cases(tmp_path / "test")).items()
    assert name.startswith("other") and "same scan as phantom1" in text


def test_the_wrong_modality_and_the_wrong_organs(tmp_path):
    cases = find_cases(write_totalsegmentator(tmp_path))
    assert "reads as CT" in faults(cases, modalities=["MR"])["s0001"]
    with pytest.raises(InputError, match=r"labels none of heart\. It has left_kidney, right_kidney, liver"):
        check_cases(cases, {"heart": [1]})


def test_a_case_folder_without_its_scan_is_not_passed_over(tmp_path):
    (write_totalsegmentator(tmp_path) / "s0001" / "ct.nii.gz").unlink()
    save(phantom(2)[0], tmp_path / "s0002" / "ct.nii.gz")
    found = faults(find_cases(tmp_path))
    assert list(found) == ["s0001", "s0002"] and "no scan" in found["s0001"] and "no labels" in found["s0002"]


def test_data_without_names_can_be_checked_with_no_organs_in_mind(tmp_path):
    assert check_cases(find_cases(write_phantoms(tmp_path, 1)), organs_of(tmp_path)) == []


def test_faulty_pictures(tmp_path):
    write_pictures(tmp_path, 4)
    Image.new("RGB", (96, 64), "red").save(tmp_path / "picture0_label.png")
    Image.new("L", (64, 64), 1).save(tmp_path / "picture1_label.png")
    (tmp_path / "picture2_image.png").write_bytes((tmp_path / "picture2_image.png").read_bytes()[:80])
    found = faults(find_cases(tmp_path), {"square": [1]})
    assert list(found) == ["picture0", "picture1", "picture2"]
    assert "colours" in found["picture0"] and "64 x 64" in found["picture1"] and "damaged" in found["picture2"]


def test_only_changed_cases_are_read_again(tmp_path, monkeypatch):
    cases = find_cases(write_phantoms(tmp_path / "data", 2))
    check_cases(cases, ORGANS, cache=tmp_path)
    read, original = [], layouts.read_scan
    monkeypatch.setattr(layouts, "read_scan", lambda path: read.append(path) or original(path))
    save(phantom(1)[1], cases[1].label, phantom(1)[1].voxels * 0)
    assert list(faults(cases, cache=tmp_path)) == ["phantom1"]
    assert read == [cases[1].image]
