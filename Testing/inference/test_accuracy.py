"""The bundled models on held-out real scans."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.ndimage import binary_dilation

from OWTEngine import read_scan, segment
from OWTEngine.evaluation.metrics import dice
from Testing.shared import DATA, needs_data

pytestmark = needs_data


@cache
def mask_and_truth(image):
    return segment(image).mask.voxels, read_scan(str(image).replace("_image", "_label")).voxels


@pytest.mark.parametrize(
    ("pattern", "groups", "least"),
    [
        ("ct/test/*", [[1], [2, 3], [4], [5]], 0.90),
        ("ct/test/*", [[5]], 0.75),
        ("ct/test/*", [[label] for label in range(1, 14)], 0.815),
        ("mr/test/*", [[1], [2, 3], [4]], 0.91),
        ("mr_t1/test/chaos08*", [[1]], 0.92),
        ("ct_other/chaos_liver_only", [[1]], 0.94),
        ("ct_other/totalseg_s0009", [[1]], 0.88),
        ("ct_other/totalseg_s0009", [[2, 3]], 0.88),
    ],
)
def test_mean_dice(pattern, groups, least):
    scores = []
    for image in DATA.glob(f"{pattern}_image.nii.gz"):
        mask, truth = mask_and_truth(image)
        scores += [dice(np.isin(mask, group), np.isin(truth, group)) for group in groups]
    assert np.mean(scores) >= least


def test_real_lesions_are_found():
    images = [DATA / f"lesions/lits00{number}_image.nii.gz" for number in (1, 2)]
    drawn = (segment(image, "liver_lesions").mask.voxels == 14 for image in images)
    truths = (read_scan(str(image).replace("_image", "_label")).voxels == 14 for image in images)
    assert min(map(dice, drawn, truths)) >= 0.6


@pytest.mark.parametrize("name", ["acrin001_chest", "totalseg_s0521_neck"])
def test_other_body_parts_give_no_organs_but_tubes(name):
    result = segment(DATA / f"no_organs/{name}_image.nii.gz")
    assert {row.organ for row in result.measurements if row.found} <= {"aorta", "inferior_vena_cava", "esophagus"}
    assert not result.notes


@pytest.mark.parametrize("visit", [1, 2])
def test_the_livers_volume_is_alike_without_contrast_on_thick_slices(visit):
    paths = (DATA / f"unlabelled/hcc009_visit{visit}_{phase}_image.nii.gz" for phase in ("plain", "contrast"))
    plain, contrast = (segment(path, "liver").measurements[0].volume_ml for path in paths)
    assert plain == pytest.approx(contrast, rel=0.07)


def test_a_removed_kidney_is_not_invented():
    for image in DATA.glob("ct/test/*_image.nii.gz"):
        scan, truth = read_scan(image), read_scan(str(image).replace("_image", "_label")).voxels
        removed = replace(scan, voxels=np.where(binary_dilation(truth == 2), -90, scan.voxels))
        assert [row.found for row in segment(removed, "kidneys").measurements] == [False, True]
