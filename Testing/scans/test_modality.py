from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from OWTEngine import InputError, Scan, read_scan
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid
from Testing.benchmarks.modality import as_scan, simulated_mr, simulated_pet
from Testing.shared import DATA, needs_data

NOT_HOUNSFIELD = {
    "0 to 1": lambda hu: (hu - hu.min()) / np.ptp(hu),
    "window to 255": lambda hu: ((hu + 160).clip(0, 400) * 255 / 400).astype(np.uint8),
    "range to 255": lambda hu: (hu.clip(-1000, 3500) + 1000) * 255 / 4500,
    "window to signed bytes": lambda hu: np.rint((hu + 160).clip(0, 400) * 255 / 400 - 128),
    "stored values": lambda hu: hu.clip(-1024) + 1024,
    "z-scores": lambda hu: (hu - hu.mean()) / hu.std(),
}


def test_ct_is_known_by_its_values_even_when_clipped(chest):
    assert guess_modality(chest) == "CT"
    assert guess_modality(replace(chest, voxels=chest.voxels.clip(-125, 275))) == "CT"


@pytest.mark.parametrize("grain", [0, 10])
def test_a_cylinder_of_tissue_in_air_is_a_ct(grain):
    inside = np.hypot(*np.mgrid[-40:40, -40:40]) < 30
    voxels = np.where(inside, 40, -1000) + np.random.default_rng(0).normal(0, grain, (9, 80, 80))
    assert guess_modality(Scan(voxels, np.diag([3.0, 3, 3, 1]))) == "CT"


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


def cubes(scan, mm):
    steps = mm / scan.grid.spacing
    grid = Grid(tuple((scan.voxels.shape / steps).astype(int)), scan.affine @ np.diag([*steps[::-1], 1]))
    return Scan(resample(scan, grid), grid.affine)


def ordinary_mr(scan):
    """As pipelines leave it: resampled, normalised or with negative values."""
    voxels = scan.voxels.astype(np.float32)
    subtracted = 2 * voxels - np.roll(voxels, 3, axis=1)
    for values in (voxels, subtracted, voxels - voxels.mean(), voxels / voxels.max(), voxels / voxels.std() - 1):
        yield Scan(values, scan.affine)
    yield Scan(np.pad(voxels, ((0, 0), (20, 20), (20, 20)), constant_values=-1024), scan.affine)
    yield cubes(scan, 2.0)
    yield cubes(scan, 3.0)


def test_simulated_mr_is_taken_however_it_was_prepared(chest):
    scan = cubes(chest, 2.0)
    signal = 900 * simulated_mr(np.random.default_rng(0), scan.voxels[::4])
    for altered in ordinary_mr(Scan(signal, scan.affine * [1, 1, 4, 1])):
        assert guess_modality(altered) == guess_modality(altered, "MR") == "MR"
        with pytest.raises(InputError, match="Hounsfield"):
            guess_modality(altered, "CT")


def test_a_simulated_pet_is_refused(chest):
    random = np.random.default_rng(0)
    for _ in range(5):
        with pytest.raises(InputError, match="PET"):
            guess_modality(as_scan(*simulated_pet(random, cubes(chest, 2.0).voxels[::8], 2.0)))


@needs_data
@pytest.mark.parametrize("folder", ["mr/test", "mr_t1/test", "mr_unlabelled"])
def test_real_mr_is_taken_however_it_was_prepared(folder):
    for path in sorted((DATA / folder).glob("*_image.nii.gz"))[:3]:
        assert {guess_modality(scan) for scan in ordinary_mr(read_scan(path))} == {"MR"}
