"""The paper's decoders draw brightness, with a faint haze and stray islands round the organ."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from OWTEngine import Blend, InputError, index
from OWTEngine.inference.case import Case
from OWTEngine.inference.folder import describe
from OWTEngine.inference.layers import Layer
from OWTEngine.scans.scan import Grid
from OWTEngine.search.signature import signature_of
from OWTEngine.tokens.groups import TokenGroup, Tokens
from Testing.search.archive import other_model

GRID = Grid((24, 64, 64), np.diag([-3.0, -3.0, 3.0, 1.0]))
BALL = np.linalg.norm(np.indices(GRID.shape).T - (12, 32, 20), axis=-1).T < 8


def drawing(picture):
    """A case whose liver decodes to this."""
    frame = tuple(slice(0, size) for size in GRID.shape)
    description = replace(describe("ct"), thresholds={"draw": 0.02, "direct": 0.15, "indirect": 0.15})
    layer = Layer(frame, *[picture.astype(np.float32)] * 2)
    model = SimpleNamespace(
        description=description, codec=SimpleNamespace(decode=lambda groups: [layer], probabilities=False)
    )
    return Case(model, Tokens({"liver": TokenGroup(frame, np.zeros(1), 1)}, GRID, GRID, (0, 1), "paper"))


def noisy():
    picture = np.where(BALL, 0.6, 0.04)
    picture[12, 1, 63] = picture[8:16, 50:58, 56:60][::2] = 0.5
    return drawing(picture)


def test_a_speck_at_the_edge_does_not_make_an_organ_cut_off():
    case = noisy()
    signature = signature_of(case, case.model.description.organs[0])
    assert signature.cut_off == ()
    assert signature.volume_ml == pytest.approx(BALL.sum() * GRID.voxel_ml, abs=0.1)


def test_a_blend_is_of_the_organs_and_not_of_their_haze():
    drawn = Blend(noisy(), drawing(0.6 * BALL), "liver").picture().voxels > 0.01
    assert 2 * (drawn & BALL).sum() / (drawn.sum() + BALL.sum()) > 0.9


def test_a_model_for_pictures_is_not_passed_over_for_a_bundled_one(scans, tmp_path):
    with pytest.raises(InputError, match="is for pictures"):
        index(tmp_path / "library", [scans], other_model(tmp_path / "colour", modality="RGB"))
