"""Which organs are believed, from shares that the test draws."""

from dataclasses import replace

import numpy as np
import pytest

from OWTEngine import Scan, encode, load_tokens, save_tokens, segment
from OWTEngine.inference.attention import Attention
from OWTEngine.inference.finding import NOTHING_THERE, OUT_OF_VIEW, TOO_DOUBTFUL, Findings
from OWTEngine.inference.folder import describe
from OWTEngine.inference.quality import judge
from OWTEngine.organs import ORGANS

CELL_MM = np.array([3, 4, 4])
BOXES = {  # in cells
    "liver": np.s_[60:90, 20:50, 10:40],
    "right_kidney": np.s_[40:60, 45:57, 20:32],
    "spleen": np.s_[65:85, 40:58, 55:70],
    "gallbladder": np.s_[55:63, 20:27, 25:32],
    "aorta": np.s_[20:100, 40:45, 44:49],
}
PELVIS = np.s_[5:25, 30:42, 28:40]


@pytest.fixture(scope="module")
def model():
    """Its atlas is BOXES."""
    ct = describe("ct")
    atlas = {name: [CELL_MM * [s.start for s in box], CELL_MM * [s.stop for s in box]] for name, box in BOXES.items()}
    least_ml = {organ.name: organ.facts.least_ml for organ in ORGANS}
    return replace(ct, groups=(ct.groups[0], *ORGANS[:13]), least_ml=least_ml, options={"atlas": atlas})


def find(model, *drawn, slices=np.s_[:]):
    """Each of ``drawn`` is a name, a box and a share. Gives the volumes and the reasons by name."""
    cells = np.zeros((13, 100, 80, 80), np.float32)
    for name, box, share in drawn:
        cells[model.select(name)[0].label - 1][box] = share
    findings = Findings(Attention(np.zeros(0), cells[:, slices], 1), model)
    volumes = {organ.name: round(one.volume_ml) for organ, one in findings.found.items()}
    return volumes, {organ.name: reason for organ, reason in findings.reasons().items()}


def usual(*names):
    return [(name, BOXES[name], 1) for name in names]


def test_each_missing_organ_has_its_reason(model):
    drawn = [*usual("liver"), ("gallbladder", BOXES["gallbladder"], 0.6)]
    volumes, reasons = find(model, *drawn, slices=np.s_[54:])
    assert volumes == {"liver": 1296}
    assert [reasons[name] for name in ("right_kidney", "spleen", "gallbladder")] == [
        OUT_OF_VIEW,
        NOTHING_THERE,
        TOO_DOUBTFUL,
    ]


def test_outside_the_abdomen_only_tubes_are_found(model):
    volumes, reasons = find(model, *usual("aorta", "gallbladder"))
    assert volumes.keys() == {"aorta"}
    assert reasons["liver"] == OUT_OF_VIEW


def test_a_shrunken_kidney_in_its_place_beats_a_larger_lookalike_elsewhere(model):
    small = ("right_kidney", np.s_[47:53, 48:54, 23:28], 1)
    volumes, _ = find(model, *usual("liver", "spleen"), small, ("right_kidney", np.s_[2:11, 30:38, 28:36], 1))
    assert volumes["right_kidney"] == 9


@pytest.mark.parametrize(("share", "found"), [(1, True), (0.7, False)])
def test_a_kidney_in_the_pelvis_must_be_sure(model, share, found):
    volumes, _ = find(model, *usual("liver", "spleen"), ("right_kidney", PELVIS, share))
    assert ("right_kidney" in volumes) == found


def test_quality_needs_a_validated_model(model):
    occupancy = np.array([0.95, 0.95, 0.05, 0.05])
    liver = model.organs[0]
    marks = [
        judge(replace(model, calibration=c), liver, occupancy, occupancy > 0.5)
        for c in ({}, {"liver": 1}, {"liver": 5})
    ]
    assert [mark for _, mark in marks] == ["not measured", "good", "poor"]


def test_reasons_are_kept_in_a_token_file(chest, tmp_path):
    tokens = encode(Scan(chest.voxels[8:], chest.affine))
    save_tokens(tokens, tmp_path / "case.owt")
    rows = segment(load_tokens(tmp_path / "case.owt"), "liver,kidneys").measurements
    assert [row.reason for row in rows] == [None, OUT_OF_VIEW, OUT_OF_VIEW]


def test_a_tube_says_where_its_mask_stops(chest_case):
    result = segment(chest_case, "liver,inferior_vena_cava")
    liver, cava = result.measurements
    top = result.mask.grid.to_ras(np.argwhere(result.mask.voxels == cava.label))[:, 2].max()
    assert (cava.stops, cava.cut_off) == ((f"top at S {top:.0f} mm",), ("bottom",))
    assert not liver.stops
