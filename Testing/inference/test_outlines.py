import numpy as np
import pytest

from OWTEngine import InputError, Scan, encode, load_tokens, open_case, read_scan, reconstruct, save_tokens, segment
from OWTEngine.evaluation.metrics import dice
from OWTEngine.scans.scan import bounding_box
from Testing.phantoms import phantom
from Testing.shared import DATA, needs_data

LIVER, SPLEEN = 1, 4


@pytest.fixture(scope="module")
def labelled():
    scan, labels = phantom(shape=(24, 96, 96), spacing=(4.0, 2.7, 2.7))
    labels = Scan(np.where(labels.voxels == 5, 0, labels.voxels), labels.affine)
    return open_case(scan, "ct", labels=labels), labels


def test_tokens_from_labels_give_them_back_as_edited(labelled, tmp_path):
    case, labels = labelled
    save_tokens(case.tokens, tmp_path / "case.owt")
    result = segment(load_tokens(tmp_path / "case.owt"))
    for row in result.measurements[:4]:
        assert dice(result.mask.voxels == row.label, labels.voxels == row.label) > 0.97
        assert (row.mark, row.quality) == ("edited", None)
    assert {(row.found, row.reason) for row in result.measurements[4:]} == {(False, "not outlined")}


@needs_data
def test_a_reference_label_comes_back():
    scan, labels = (read_scan(DATA / f"ct/test/btcv22_{kind}.nii.gz") for kind in ("image", "label"))
    mask = segment(open_case(scan, background=False, lesions=False, labels=labels)).mask.voxels
    assert min(dice(mask == label, labels.voxels == label) for label in range(1, 5)) > 0.97


def test_an_outline_changes_its_organ_and_the_background_alone(labelled):
    case, labels = labelled
    half = labels.voxels == LIVER
    half[:13] = False
    box = bounding_box(half)
    cut = case.with_outline(case.model.description.organs[0], Scan(half[box], labels.grid.crop(box).affine))
    assert dice(segment(cut, "liver").mask.voxels > 0, half) > 0.97
    assert cut.tokens.groups["spleen"] is case.tokens.groups["spleen"]
    error = reconstruct(cut).voxels - case.scan.voxels.astype(float)
    assert error[half].std() < 3
    assert np.abs(error[(labels.voxels == LIVER) & ~half]).mean() < 15  # the background draws what was cut off


def test_a_neighbour_gives_way_to_an_outline_and_an_empty_one_removes_the_organ(labelled):
    case, labels = labelled
    liver, _, _, spleen, *_ = case.model.description.organs
    taken = labels.voxels == SPLEEN
    taken[:14] = False
    outline = taken | (labels.voxels == LIVER)
    changed = case.with_outline(liver, Scan(outline, labels.affine))
    assert dice(changed.mask([liver, spleen]).voxels == LIVER, outline) > 0.97
    assert dice(changed.mask([spleen]).voxels > 0, (labels.voxels == SPLEEN) & ~taken) > 0.9
    removed = case.with_outline(spleen, Scan(np.zeros((1, 1, 1), bool), labels.affine))
    assert segment(removed, "spleen").measurements[0].reason == "not outlined"
    assert np.median(reconstruct(removed, "background").voxels[labels.voxels == SPLEEN]) > 100


def test_outlines_need_their_scan(labelled):
    case, labels = labelled
    with pytest.raises(InputError, match="not on the scan's grid"):
        encode(case.scan, "ct", Scan(labels.voxels[1:], labels.affine))
    with pytest.raises(InputError, match="Give the scan"):
        encode(case.tokens, labels=labels)
    with pytest.raises(InputError, match="Give the scan"):
        open_case(case.tokens).with_outline(case.model.description.organs[0], labels)
