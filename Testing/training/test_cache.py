import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from OWTEngine.datasets.labels import Labels
from OWTEngine.datasets.layouts import find_cases
from OWTEngine.scans.body import Framing
from OWTEngine.scans.scan import Grid
from OWTEngine.training.cache import _owners, prepare_data_set
from OWTEngine.training.preset import load_preset
from Testing.datasets.data_sets import save, write_nnunet, write_pictures, write_totalsegmentator
from Testing.phantoms import phantom, write_phantoms


@pytest.fixture
def preset():
    return replace(load_preset("compact-ct"), framing=Framing((6, 4, 4), (-125, 275)), extra_labels={})


def test_every_layout_gives_the_same_arrays_and_knows_what_it_labels(tmp_path, preset):
    folders = write_phantoms(tmp_path / "a", 1), write_nnunet(tmp_path / "b"), write_totalsegmentator(tmp_path / "c")
    prepared = prepare_data_set([find_cases(folder)[0] for folder in folders], preset, tmp_path / "cache")
    image, classes = prepared[0].arrays()
    assert isinstance(image, np.memmap) and image.dtype == np.float16
    assert np.array_equal(np.bincount(classes.ravel())[1:], np.bincount(phantom(0)[1].voxels.ravel())[1:])
    assert image[classes == 2].mean(dtype=float) == pytest.approx((230 + 125) / 400, abs=0.03)
    for case, count in zip(prepared, (5, 4, 3), strict=True):
        assert np.array_equal(case.arrays()[0], image)
        assert np.array_equal(case.arrays()[1], classes * (classes <= count))
        assert case.known.tolist() == [n <= count for n in range(14)]


def test_an_empty_organ_is_absent_but_a_missing_mask_is_unlabelled(tmp_path, preset):
    masks = write_totalsegmentator(tmp_path / "data") / "s0001" / "segmentations"
    (masks / "liver.nii.gz").unlink()
    save(phantom(1)[1], masks / "kidney_left.nii.gz", phantom(1)[1].voxels * 0)
    _, case = prepare_data_set(find_cases(tmp_path / "data"), preset, tmp_path / "cache")
    assert case.known[:4].tolist() == [True, False, True, True]
    assert (case.boxes[3] == -1).all()


@pytest.mark.parametrize("order", [[[1], [2]], [[2], [1]]])
def test_where_segments_overlap_the_smaller_wins(order):
    masks = {1: np.ones((1, 4, 4), bool), 2: np.eye(4, dtype=bool)[None]}
    owners = _owners(Labels(Grid((1, 4, 4), np.eye(4)), lambda values: masks[values[0]]), order)
    assert np.array_equal(owners == order.index([2]) + 1, masks[2])
    assert owners.all()


def test_the_cache_follows_the_files_and_the_preset(tmp_path, preset):
    data = write_totalsegmentator(tmp_path / "data")

    def stem(preset):
        return prepare_data_set(find_cases(data)[:1], preset, tmp_path / "cache")[0].stem

    first = stem(preset)
    written = {path: path.stat().st_mtime_ns for path in first.parent.iterdir()}
    assert stem(preset) == first
    assert written == {path: path.stat().st_mtime_ns for path in first.parent.iterdir()}
    assert stem(replace(preset, organs={"kidneys": [2, 3]})) != first
    save(phantom(0)[1], data / "s0000" / "segmentations" / "liver.nii.gz", phantom(0)[1].voxels * 0)
    assert stem(preset) != first


def test_colour_pictures(tmp_path, preset):
    colour = replace(preset, modality="RGB", organs={"bar": [1]}, framing=Framing((1, 1, 1), field=(32, 48)))
    case = prepare_data_set(find_cases(write_pictures(tmp_path / "data")), colour, tmp_path / "cache")[0]
    image, classes = case.arrays()
    assert (case.modality, image.shape, classes.shape) == ("RGB", (3, 1, 32, 48), (1, 32, 48))
    assert case.boxes[1].tolist() == [[0, 22, 10], [0, 27, 39]]
    assert np.median(image[:, classes == 1], 1) == pytest.approx([0, 200 / 255, 0], abs=0.01)


def test_the_data_readers_need_no_torch():
    code = "import sys, OWTEngine.training.cache, OWTEngine.evaluation.run; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
