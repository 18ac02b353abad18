from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from OWTEngine import InputError, Scan, read_scan
from OWTEngine.scans.modality import guess_modality
from Testing.shared import DATA, needs_data

NOT_HOUNSFIELD = {
    "0 to 1": lambda hu: (hu - hu.min()) / np.ptp(hu),
    "window to 255": lambda hu: ((hu + 160).clip(0, 400) * 255 / 400).astype(np.uint8),
    "range to 255": lambda hu: (hu.clip(-1000, 3500) + 1000) * 255 / 4500,
    "stored values": lambda hu: hu.clip(-1024) + 1024,
    "z-scores": lambda hu: (hu - hu.mean()) / hu.std(),
}


def test_ct_is_known_by_its_values_even_when_clipped(chest):
    assert guess_modality(chest) == "CT"
    assert guess_modality(replace(chest, voxels=chest.voxels.clip(-125, 275))) == "CT"


@pytest.mark.parametrize("expected", [None, "CT"])
@pytest.mark.parametrize("change", NOT_HOUNSFIELD.values(), ids=NOT_HOUNSFIELD)
def test_a_rescaled_ct_is_refused(chest, change, expected):
    with pytest.raises(InputError, match="Hounsfield"):
        guess_modality(replace(chest, voxels=change(chest.voxels.astype(float))), expected)


@pytest.mark.parametrize("expected", [None, "CT", "MR"])
def test_a_label_map_is_refused(chest_case, expected):
    mask = replace(chest_case.mask(chest_case.model.description.organs), modality=None)
    with pytest.raises(InputError, match="label map"):
        guess_modality(mask, expected)


def test_pet_is_refused_by_its_header_or_its_blur():
    uptake = np.exp(20 * gaussian_filter(np.random.default_rng(0).standard_normal((30, 90, 90)), 4)) * 900
    with pytest.raises(InputError, match="modality is PET"):
        guess_modality(Scan(uptake, np.eye(4), "PT"))
    with pytest.raises(InputError, match="blurred as a PET"):
        guess_modality(Scan(uptake, np.diag([2.0, 2, 2, 1])))


@needs_data
def test_real_mr_is_taken_and_normalised_mr_needs_the_model_named():
    scans = [read_scan(path) for path in (DATA / "mr/train").glob("*_image.nii.gz")]
    assert {guess_modality(scan) for scan in scans} == {"MR"}
    normalised = replace(scans[0], voxels=scans[0].voxels / scans[0].voxels.max())
    with pytest.raises(InputError, match="--model mr"):
        guess_modality(normalised)
    assert guess_modality(normalised, "MR") == "MR"
