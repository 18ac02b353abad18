"""The bundled CT model on the sample scan, under headers that contradict it, and in a small body."""

import numpy as np
import pytest

from OWTEngine import Scan, load_tokens, open_case, save_tokens, segment
from OWTEngine.evaluation.metrics import dice

LIVER, RIGHT_KIDNEY, LEFT_KIDNEY, SPLEEN = 1, 2, 3, 4
CHANGES = {
    "prone": (lambda a: np.rot90(a, 2, (1, 2)), "prone"),
    "on one side": (lambda a: np.rot90(a, 1, (1, 2)), "on one side"),
    "on the other": (lambda a: np.rot90(a, 3, (1, 2)), "on one side"),
    "mirrored": (lambda a: a[..., ::-1], "situs inversus"),
    "rows reversed": (lambda a: a[:, ::-1], "mirror"),
    "transposed": (lambda a: a.swapaxes(1, 2), "mirror"),
    "slices reversed": (lambda a: a[::-1], "slices run the other way"),
    "feet first": (lambda a: a[::-1, :, ::-1], "head is at the header's feet"),
}


@pytest.fixture(scope="module")
def upper(chest):
    """The slices with the abdomen, which is quicker."""
    scan = Scan(chest.voxels[:20], chest.affine)
    return scan, segment(scan)


def test_a_true_header_gets_no_note(upper):
    assert not upper[1].notes


@pytest.mark.parametrize("name", CHANGES)
def test_a_wrong_header_gives_the_right_masks_and_a_note(upper, name):
    scan, clean = upper
    change, words = CHANGES[name]
    result = segment(Scan(np.ascontiguousarray(change(scan.voxels)), scan.affine))
    for label in (LIVER, SPLEEN):
        assert dice(result.mask.voxels == label, change(clean.mask.voxels) == label) > 0.99
    (note,) = result.notes
    assert words in note


def test_in_a_mirror_image_kidneys_are_named_by_the_headers_side_also_from_tokens(upper, tmp_path):
    scan, _ = upper
    save_tokens(open_case(Scan(scan.voxels[..., ::-1], scan.affine)).tokens, tmp_path / "case.owt")
    result = segment(load_tokens(tmp_path / "case.owt"), "liver,kidneys")
    liver, right, left = (row.centre_ras[0] for row in result.measurements)
    assert right > left
    assert abs(liver - left) < abs(liver - right)
    assert "situs inversus" in result.notes[0]


@pytest.mark.parametrize("scale", [0.5, 0.33])
def test_a_small_body_gives_the_same_organs(upper, scale):
    scan, clean = upper
    result = segment(Scan(scan.voxels, scan.affine @ np.diag([scale, scale, scale, 1])))
    for label in (LIVER, SPLEEN):
        assert dice(result.mask.voxels == label, clean.mask.voxels == label) > 0.9
    assert result.measurements[0].volume_ml == pytest.approx(clean.measurements[0].volume_ml * scale**3, rel=0.06)
    assert "child" in result.notes[0]
