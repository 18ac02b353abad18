"""The distance, on drawn organs."""

from types import SimpleNamespace

import numpy as np
import pytest

from OWTEngine.inference.case import Case
from OWTEngine.inference.folder import describe
from OWTEngine.inference.layers import Layer
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Grid
from OWTEngine.search.ranking import ShapeTable
from OWTEngine.search.signature import signature_of
from OWTEngine.tokens.groups import Tokens

LIVER = Organ("liver", 1)


def organ(radii=(70, 50, 80), lean=0.3, at=(0, 0, 0), view=(-120, 120), spacing=(3, 4, 4)):
    """A leaning egg, in a scan that runs over ``view`` from foot to head."""
    axes = np.arange(*view, spacing[0]), np.arange(-140, 140, spacing[1]), np.arange(-160, 160, spacing[2])
    z, y, x = (axis - centre for axis, centre in zip(np.meshgrid(*axes, indexing="ij", sparse=True), at, strict=True))
    radius = np.sqrt((z / radii[0]) ** 2 + ((y / radii[1]) ** 2 + ((x - lean * z) / radii[2]) ** 2) * np.exp(-z / 120))
    occupancy = np.clip(0.5 + 15 * (1 - radius), 0, 1).astype(np.float32)
    texture = np.full_like(occupancy, 0.5)
    grid = Grid(occupancy.shape, np.diag([-spacing[2], -spacing[1], spacing[0], 1.0]))
    layer = Layer(tuple(slice(0, size) for size in grid.shape), occupancy, texture)
    model = SimpleNamespace(
        description=describe("ct"), codec=SimpleNamespace(decode=lambda groups: [layer], independent=False)
    )
    return signature_of(Case(model, Tokens({"liver": None}, grid, grid, (0, 1), "")), LIVER)


def table(*stored):
    return ShapeTable(np.array([one.levels for one in stored]), np.array([one.fragment for one in stored]))


def distances(query, *stored):
    return table(*stored).distances(query)


def test_place_and_voxel_size_do_not_count():
    moved = organ(at=(25, -31, 38), spacing=(5, 2, 2))
    same, other = distances(moved, organ(), organ(radii=(70, 55, 72)))
    assert same < 0.03 < 0.1 < other
    assert moved.volume_ml == pytest.approx(organ().volume_ml, rel=0.02)
    assert moved.cut_off == ()


@pytest.mark.parametrize(
    "changes",
    [
        [{"radii": (70 * f, 50 * f, 80 * f)} for f in (1.05, 1.15, 1.3)],
        [{"lean": lean} for lean in (0.2, 0, -0.3)],
    ],
    ids=["size", "lean"],
)
def test_distance_grows_with_the_difference(changes):
    found = distances(organ(), organ(), *(organ(**change) for change in changes))
    assert found[0] < 0.005
    assert (np.diff(found) > 0.02).all()


def test_whole_organs_are_as_far_apart_either_way_and_on_a_map():
    one, other = organ(), organ(radii=(60, 60, 70), lean=0.1)
    assert distances(one, other) == pytest.approx(distances(other, one), rel=1e-3)
    assert table(one, other).pairs([0, 1])[0, 1] == pytest.approx(distances(one, other)[0], rel=1e-3)
    rows = table(one, other).points([0, 1])
    assert np.linalg.norm(rows[0] - rows[1]) == pytest.approx(distances(one, other)[0], rel=0.1)


@pytest.mark.parametrize(
    ("view", "sides"), [((0, 120), ("bottom",)), ((-120, 15), ("top",)), ((-20, 40), ("bottom", "top"))]
)
def test_a_cut_off_organ_is_compared_on_what_is_there(view, sides):
    part, other = organ(view=view, at=(0, 10, -20)), organ(radii=(70, 62, 64), lean=0)
    assert part.cut_off == sides
    own, far = distances(part, organ(), other)
    assert own < 0.1 < 0.25 < far
    own, far = distances(organ(), part, other)
    assert own < 0.7 * far


def test_a_tip_is_neither_nearest_nor_farthest():
    tip, alike, unlike = distances(organ(), organ(view=(58, 120)), organ(radii=(66, 53, 76)), organ(radii=(30, 30, 30)))
    assert alike < tip < unlike


def test_parts_that_do_not_overlap_are_not_near():
    assert distances(organ(view=(50, 120)), organ(view=(-120, -50), radii=(70, 30, 90)))[0] > 0.3


def test_a_cut_at_the_side_is_marked():
    assert organ(at=(0, 0, 110)).cut_off == ("left",)


@pytest.mark.parametrize(
    ("place", "fragment"),
    [
        ({"view": (-62, 120)}, False),
        ({"view": (-20, 120)}, True),
        ({"view": (58, 120)}, True),
        ({"at": (0, 0, 110)}, True),
    ],
)
def test_an_organ_that_has_lost_more_than_a_tip_is_a_fragment(place, fragment):
    signature = organ(**place)
    assert signature.cut_off
    assert signature.fragment == fragment
