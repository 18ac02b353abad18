"""Each simulated patient comes with labels that are right for the picture."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from OWTEngine.scans.body import Framing
from OWTEngine.scans.scan import bounding_box
from OWTEngine.training.preset import Augmentation, load_preset
from OWTEngine.training.simulation import kidneys, patients
from OWTEngine.training.simulation.patch import Patch
from OWTEngine.training.simulation.vary import vary
from Testing.phantoms import phantom

SPACING = (4.0, 3.0, 3.0)
LIVER, RIGHT_KIDNEY = 1, 2


def unit(hu):
    return (hu + 125) / 400


def patch_of(seed, **chances):
    preset = load_preset("compact-ct")
    preset = replace(preset, framing=Framing(SPACING, (-125, 275)), augmentation=Augmentation(**chances))
    scan, labels = phantom(shape=(32, 96, 96), spacing=SPACING)
    image = torch.from_numpy(unit(scan.voxels).clip(0, 1)).float()
    return Patch(image, torch.from_numpy(labels.voxels).long(), preset, np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(3))
def test_ascites_is_fluid_and_no_part_of_the_liver(seed):
    patch = patch_of(seed)
    liver = patch.classes == LIVER
    patients.ascites(patch)
    lost = liver & (patch.classes != LIVER)
    assert unit(-10) < patch.image[lost].median() < unit(50)
    assert (liver | (patch.classes != LIVER)).all()


def test_a_bulging_tumour_joins_its_organ_and_takes_no_other():
    before = patch_of(0).classes
    grown = 0
    for seed in range(4):
        patch = patch_of(seed)
        patients.bulging_tumour(patch)
        assert not before[patch.classes != before].any()
        grown += int((patch.classes != before).sum())
    assert grown > 500


@pytest.mark.parametrize("name", ["bowel_contrast", "metal", "organ_contrast", "coronal_slices"])
def test_a_change_of_looks_keeps_the_labels(name):
    plain, patch = patch_of(0), patch_of(2, **{name: 1.0})
    vary(patch, "CT")
    assert torch.equal(patch.classes, plain.classes)
    assert 0.05 < (patch.image - plain.image).abs().max() <= 1


@pytest.mark.parametrize("change", [kidneys.shrink, kidneys.lower])
def test_a_changed_kidney_takes_its_label_and_box_along(change):
    patch = patch_of(0)
    image, classes = (np.pad(x.numpy(), ((50, 0), (0, 0), (0, 0)), "edge") for x in (patch.image, patch.classes))
    old = classes == RIGHT_KIDNEY
    boxes = np.full((3, 2, 3), -1)
    boxes[RIGHT_KIDNEY] = np.transpose([(side.start, side.stop - 1) for side in bounding_box(old)])
    change(kidneys.Body(image, classes, boxes, np.array(SPACING)), RIGHT_KIDNEY, np.random.default_rng(1))
    new = classes == RIGHT_KIDNEY
    assert np.median(image[new]) > unit(50) > unit(-60) > np.median(image[old & ~new])
    assert boxes[RIGHT_KIDNEY, 0].tolist() == [side.start for side in bounding_box(new)]
    if change is kidneys.shrink:
        assert new.sum() < 0.6 * old.sum()
    else:
        assert np.argwhere(new)[:, 0].mean() < np.argwhere(old)[:, 0].mean() - 60 / SPACING[0]
