"""Several volumes in one series, stored in no order."""

import copy

import numpy as np
import pydicom
import pytest

from OWTEngine.scans.find import find_scans
from OWTEngine.scans.read import read_scan
from Testing.scans.dicom_writer import item, write_series
from Testing.scans.samples import assert_same, noise, refusal

SERIES = {"SeriesInstanceUID": "2.25.1234", "StudyInstanceUID": "2.25.1", "Modality": "MR"}
SHUFFLED = np.random.default_rng(1).permutation(16)


def private(maker, tag, vr, value):
    dataset = item(Manufacturer=maker)
    dataset.add_new(tag, vr, value)
    return dataset


def write_classic(folder, tags, numbers=SHUFFLED, seeds=(0, 1)):
    """``tags(volume, k)`` gives what a slice says of itself."""
    for volume, seed in enumerate(seeds):

        def edit(dataset, k, volume=volume):
            dataset.update(tags(volume, k))
            dataset.InstanceNumber = int(numbers[8 * volume + k])

        write_series(noise(seed=seed), folder, name=f"{{k}}_{volume}", edit=edit, **SERIES)


def assert_volumes(folder, labels):
    message = refusal(folder, f"{len(labels)} series")
    for seed, label in enumerate(labels):
        assert label in message
        assert_same(read_scan(folder, series=label.lower()), noise(seed=seed))


CLASSIC = {
    ("W", "F"): lambda n, k: item(ImageType=["DERIVED", "PRIMARY", "WF"[n]]),
    ("b-value 50", "b-value 800"): lambda n, k: item(DiffusionBValue=[50, 800][n], AcquisitionNumber=k),
    ("b-value 0", "b-value 400"): lambda n, k: private("SIEMENS", 0x0019100C, "IS", 400 * n),
    ("b-value 0", "b-value 500"): lambda n, k: private("GE MEDICAL SYSTEMS", 0x00431039, "IS", [500 * n, 8, 0, 0]),
    ("b-value 0", "b-value 600"): lambda n, k: private("Philips", 0x20011003, "FL", 600 * n),
    ("echo time 2.3", "echo time 4.6"): lambda n, k: item(EchoTime=[2.3, 4.6][n]),
    ("kV 80", "kV 140"): lambda n, k: item(KVP=[80, 140][n]),
    ("pass 1 by trigger time", "pass 2 by trigger time"): lambda n, k: item(TriggerTime=900 * n + 20 * k),
    ("pass 1 by acquisition", "pass 2 by acquisition"): lambda n, k: item(AcquisitionNumber=4 * n + k // 2),
}


@pytest.mark.parametrize("labels", CLASSIC, ids=str)
def test_single_slices(tmp_path, labels):
    write_classic(tmp_path, CLASSIC[labels])
    assert_volumes(tmp_path, labels)


ENHANCED = {
    ("WATER", "FAT"): lambda n, k: item(MRImageFrameTypeSequence=[item(FrameType=["DIXON", ("WATER", "FAT")[n]])]),
    ("b-value 0", "b-value 800"): lambda n, k: item(MRDiffusionSequence=[item(DiffusionBValue=800 * n)]),
    ("echo time 1.2", "echo time 2.4"): lambda n, k: item(MREchoSequence=[item(EffectiveEchoTime=1.2 * (n + 1))]),
    ("time point 1", "time point 2"): lambda n, k: item(FrameContentSequence=[item(TemporalPositionIndex=n + 1)]),
    ("dimension 2 index 1", "dimension 2 index 2"): lambda n, k: item(
        FrameContentSequence=[item(DimensionIndexValues=[k + 1, n + 1])]
    ),
}


@pytest.mark.parametrize("labels", ENHANCED, ids=str)
def test_frames_of_one_file(tmp_path, labels):
    (path,) = write_series(noise(), tmp_path, enhanced=True, **SERIES)
    dataset = pydicom.dcmread(path)
    frames = [divmod(int(index), 8) for index in SHUFFLED]
    groups = [copy.deepcopy(dataset.PerFrameFunctionalGroupsSequence[k]) for _, k in frames]
    for group, frame in zip(groups, frames, strict=True):
        group.update(ENHANCED[labels](*frame))
    dataset.PerFrameFunctionalGroupsSequence = groups
    dataset.NumberOfFrames = len(frames)
    dataset.PixelData = np.array([noise(seed=volume).voxels[k] + 1024 for volume, k in frames]).tobytes()
    dataset.save_as(path)
    assert_volumes(tmp_path, labels)
    assert len({source.name for source in find_scans([tmp_path])}) == 2


def test_two_tags_at_once(tmp_path):
    numbers = np.random.default_rng(0).permutation(32)
    write_classic(tmp_path, lambda n, k: item(EchoNumbers=n // 2, TemporalPositionIdentifier=n % 2), numbers, range(4))
    refusal(tmp_path, "4 series.*echo 1, time point 0")
    for frame in range(4):
        assert_same(read_scan(tmp_path, frame=frame), noise(seed=frame))


@pytest.mark.parametrize("numbers", [SHUFFLED, np.arange(16).reshape(8, 2).T.ravel(), np.zeros(16)])
def test_order_alone_tells_nothing_apart(tmp_path, numbers):
    write_classic(tmp_path, lambda n, k: {}, numbers)
    refusal(tmp_path, "no tag says which volume")


def test_copies_under_new_uids_are_one_volume(tmp_path):
    write_classic(tmp_path, lambda n, k: {}, seeds=(0, 0))
    assert_same(read_scan(tmp_path), noise())


def test_water_and_fat_at_alternate_positions_are_never_joined(tmp_path):
    for start, kind in enumerate("WF"):
        write_series(noise(), tmp_path, keep=range(start, 8, 2), ImageType=["DERIVED", kind], **SERIES)
    np.testing.assert_array_equal(read_scan(tmp_path, series="F").voxels, noise().voxels[1::2])
