"""The paper's decoders draw brightness, with a faint haze and stray islands round the organ."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from OWTEngine import Blend, InputError, Library, Scan, index, load_model, save_probabilities, segment
from OWTEngine.inference.case import Case
from OWTEngine.inference.folder import describe
from OWTEngine.inference.layers import Layer
from OWTEngine.scans.scan import Grid
from OWTEngine.search.indexing import _describe, _put_case
from OWTEngine.search.map import make_maps
from OWTEngine.search.signature import signature_of
from OWTEngine.search.store import Store
from OWTEngine.search.traits import traits_of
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
        description=description, codec=SimpleNamespace(decode=lambda groups: [layer], independent=False)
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


def test_attenuation_is_that_among_all_groups_since_a_group_alone_fades():
    alone = drawing(0.3 * BALL)
    together = Layer(GRID.whole, *[np.full(GRID.shape, 0.6, np.float32)] * 2)
    decode = alone.model.codec.decode
    alone.model.codec.decode = lambda groups: [together] if len(groups) > 1 else decode(groups)
    alone.model.framing = load_model("ct").framing
    groups = {"background": TokenGroup(GRID.whole, np.zeros(1), 1), **alone.tokens.groups}
    case = Case(alone.model, replace(alone.tokens, groups=groups, window=(-125, 275)))
    assert traits_of(case, case.groups[1]).mean == pytest.approx(115)
    assert segment(case, "liver").measurements[0].mean_intensity == pytest.approx(115)


def test_a_blend_is_of_the_organs_and_not_of_their_haze():
    drawn = Blend(noisy(), drawing(0.6 * BALL), "liver").picture().voxels > 0.01
    assert 2 * (drawn & BALL).sum() / (drawn.sum() + BALL.sum()) > 0.9


def test_a_model_for_pictures_is_not_passed_over_for_a_bundled_one(scans, tmp_path):
    with pytest.raises(InputError, match="is for pictures"):
        index(tmp_path / "library", [scans], other_model(tmp_path / "colour", modality="RGB"))


def test_the_distance_is_l2_between_the_groups_with_the_background_for_all(tmp_path):
    folder = other_model(tmp_path / "paper", codec="paper", options={"slab": 1}, nested={})
    description = describe(folder)
    layer = Layer(GRID.whole, *[BALL.astype(np.float32)] * 2)
    codec = SimpleNamespace(decode=lambda groups: [layer], independent=False)
    model = SimpleNamespace(description=description, codec=codec, framing=load_model("ct").framing)

    def case(liver, background):
        groups = {"background": background, "liver": liver}
        tokens = {
            name: TokenGroup(GRID.whole, np.full((24, 2, 8), value, np.int16), 1) for name, value in groups.items()
        }
        return Case(model, Tokens(tokens, GRID, GRID, (0, 1), description.hash))

    store = Store(tmp_path / "library", create=True)
    with store.transaction(write=True) as database:
        for number, values in enumerate([(2, 9), (3, 4), (6, 8)]):
            _put_case(store, database, str(number), case(*values), _describe(case(*values)))
    library = Library(store.folder)
    assert [(match.entry.id, match.distance) for match in library.search(case(0, 0), "liver")] == [
        (1, 8),
        (2, 12),
        (3, 24),
    ]
    assert [match.distance for match in library.search(case(0, 0))] == pytest.approx([20, 4 * 85**0.5, 40], abs=1e-3)
    assert library.answer(case(0, 0), by="shape").aspects == ("shape",)
    assert [organ.name for organ in make_maps(library)[0].organs][:2] == ["background", "liver"]
    with library.catalogue(model) as catalogue:  # on one map, groups lie as far apart as their tokens do
        points = [catalogue.table(group, "tokens")[1].points(np.arange(3)) for group in description.groups[:2]]
    assert np.linalg.norm(points[0] - points[1], axis=1) == pytest.approx([28, 4, 8], abs=1e-3)


def with_background(liver, rest, scan=None):
    """A CT case whose liver draws the first picture, and whose background the second."""
    case = drawing(liver)
    pictures = {"liver": liver, "background": rest}
    case.model.codec.decode = lambda groups: [Layer(GRID.whole, *[sum(map(pictures.get, groups)).astype("f4")] * 2)]
    groups = {"background": TokenGroup(GRID.whole, np.zeros(1), 1), **case.tokens.groups}
    return Case(case.model, replace(case.tokens, groups=groups, window=(-125, 400)), scan)


def test_fat_round_an_organ_is_not_taken_for_the_end_of_the_scan():
    fat = np.zeros(GRID.shape)
    fat[:, 8:56, 4:56] = 0.045  # -100 HU
    case = with_background(0.4 * BALL, fat * ~BALL)
    assert not case.result(case.groups[1]).cuts


def test_bone_that_is_drawn_too_dark_is_in_no_indirect_mask():
    bone = np.zeros(GRID.shape)
    bone[:, 20:44, 40:60] = 1
    case = with_background(0.4 * BALL, 0.7 * bone, Scan((525 * (0.4 * BALL + bone) - 125).astype("f4"), GRID.affine))
    np.testing.assert_array_equal(case.mask(case.groups[1:], "indirect").voxels, BALL)


def test_brightness_is_not_written_as_probabilities(tmp_path):
    with pytest.raises(InputError, match="no probabilities"):
        save_probabilities(drawing(0.4 * BALL), tmp_path / "p.nii")
