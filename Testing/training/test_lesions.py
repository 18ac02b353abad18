import json

import nibabel
import numpy as np
import pytest
import torch

from OWTEngine import segment
from OWTEngine.datasets.names import hosts, match_lesions
from OWTEngine.inference.separating import heal, reach
from OWTEngine.training.cache import prepare_data_set
from OWTEngine.training.cases import choose_organs, split_cases
from OWTEngine.training.data import make_sampler
from OWTEngine.training.feeding import feed
from OWTEngine.training.lesion_samples import grown
from OWTEngine.training.samples import draw_batch
from Testing.phantoms import ORGANS, phantom
from Testing.training.tiny import tiny

CPU = torch.device("cpu")
NAMES = {name: organ[0] for name, organ in ORGANS.items()}


def write_cases(folder, tumour):
    """With ``tumour``, the left kidney has a dark core under a label of its own."""
    folder.mkdir()
    for number in range(3):
        scan, labels = phantom(number)
        image, values = scan.voxels.copy(), labels.voxels.copy()
        if tumour:
            core = ~grown(torch.from_numpy(values != NAMES["left_kidney"]), 0, 2).numpy()
            image[core], values[core] = 20, 9
        for kind, voxels in (("image", image), ("label", values)):
            nibabel.save(nibabel.Nifti1Image(voxels.T, scan.affine), folder / f"case{number}_{kind}.nii.gz")
    (folder / "dataset.json").write_text(json.dumps({"labels": NAMES | ({"Kidney tumour": 9} if tumour else {})}))
    return folder


def prepared(folder, tumour, *changes):
    preset = tiny("compact-ct", "organs={}", "schedule.validation=0", *changes)
    cases, _ = split_cases([write_cases(folder / "data", tumour)], [], preset)
    preset = choose_organs(preset, cases)
    return preset, prepare_data_set(cases, preset, folder)


@pytest.mark.parametrize(
    ("name", "organs", "expected"),
    [
        ("liver_lesions", ["liver", "spleen"], ["liver"]),
        ("Kidney tumour", ["liver", "left_kidney", "right_kidney"], ["left_kidney", "right_kidney"]),
        ("left kidney cyst", ["left_kidney", "right_kidney"], ["left_kidney"]),
        ("tumor", ["kidney", "tumor"], ["kidney"]),
        ("liver_lesions", ["spleen", "aorta"], []),
        ("spleen", ["liver", "spleen"], []),
    ],
)
def test_a_lesions_name_tells_its_organs(name, organs, expected):
    assert hosts(name, organs) == expected


def test_a_data_sets_tumours_teach_the_group_in_the_same_organ():
    named = {"liver": [1], "Liver tumour": [2], "spleen": [3], "spleen cyst": [4]}
    assert match_lesions({"liver_lesions": [14]}, named, ["liver", "spleen"]) == {"liver_lesions": [2]}


def test_a_labelled_kidney_tumour_is_nested_in_the_kidneys(tmp_path):
    preset, cases = prepared(tmp_path, True, "lesions={}", "augmentation.painted_lesions=0")
    assert preset.nested == {"kidney_tumour": ["right_kidney", "left_kidney"]}
    assert "kidney_tumour" not in preset.organs
    for case in cases:
        assert case.lesions == (0,)
        assert set(case.arrays()[1][case.lesion_map() == 1]) == {preset.classes.index("left_kidney")}
    batch = draw_batch(cases, preset, 0, range(12), CPU).lesions
    assert batch.lesions.any()
    assert not (batch.lesions & ~batch.host).any()


def test_painting_changes_the_lesions_and_leaves_the_clean_scan_under_them(tmp_path):
    preset, cases = prepared(tmp_path, False, "augmentation.painted_lesions=1")
    assert preset.nested == {"liver_lesions": ["liver"]}
    batch = draw_batch(cases, preset, 0, range(12), CPU).lesions
    change = 400 * (batch.image - batch.clean).abs()
    assert change[batch.lesions].mean() > 12
    assert change[~grown(batch.painted, 2, 3)].mean() < 0.1


def test_workers_draw_the_same_samples_as_the_loop_itself(tmp_path):
    preset, cases = prepared(tmp_path, False)
    own, other = (next(feed(make_sampler(cases, preset), 5, [[0, 1]], CPU, workers))[0] for workers in (0, 1))
    assert torch.equal(own.image, draw_batch(cases, preset, 5, [0, 1], CPU).image)
    assert torch.equal(own.image, other.image)
    assert torch.equal(own.classes, other.classes)
    assert torch.equal(own.lesions.image, other.lesions.image)


def test_healing_reaches_one_pixel_past_a_lesion():
    share = np.zeros((2, 7, 7), np.float32)
    share[1, 3, 3] = 0.9
    healed = heal(np.zeros_like(share), np.ones_like(share), share)
    assert healed.sum() == healed[1, 2:5, 2:5].sum() == 9
    assert np.array_equal(healed, reach(share))


def test_a_noisy_coarse_liver_is_not_one_great_lesion(chest_case):
    """It has several dark masses of up to 8 cm, and most of it is only noisy."""
    assert 2 < segment(chest_case, "liver_lesions").lesion_percent["liver_lesions"] < 20
