"""One token group as a short vector on a lattice that is fixed in millimetres and centred on the organ.

The lattice is a stack of axial levels. A level holds the lowest cosine frequencies of the organ's outline and texture
about that level's own centre, and where that centre is. So a level means the same whether or not the scan shows the
rest of the organ. Its axes are those of the model's grid, which follow the body however it lies in the scan.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.inference.case import Case
from OWTEngine.inference.layers import Layer
from OWTEngine.inference.result import centre_of
from OWTEngine.organs import Organ
from OWTEngine.scans.pose import Pose
from OWTEngine.scans.scan import Grid, bounding_box, sides_along

LEVELS = 16
STEPS = 3  # a query is sampled this many times a level, so that it can slide along a stored organ
_FREQUENCIES = 8
_RADII = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES)))
_OUTLINE = _RADII < 7.3  # the frequencies that are kept. Libraries hold vectors made with these and the two weights
_TEXTURE = _RADII < 4.1
_TEXTURE_WEIGHT = 1.5
_LEAN = 4.0  # the weight of a level's centre, measured in fields

FEATURES = int(_OUTLINE.sum() + _TEXTURE.sum())
WIDTH = FEATURES + 3  # of a level: its features, its centre's two coordinates, and how much of it the scan shows


@dataclass(frozen=True, eq=False)
class Signature:
    steps: np.ndarray  # (LEVELS * STEPS, WIDTH), from foot to head
    volume_ml: float
    centre_ras: tuple[float, ...]
    cut_off: tuple[str, ...]  # the patient's sides at which the organ runs out of the scan

    @property
    def levels(self) -> np.ndarray:
        """The part that a library keeps."""
        return self.steps[STEPS // 2 :: STEPS]


_known: WeakKeyDictionary[Case, dict[Organ, Signature | None]] = WeakKeyDictionary()


def signature_of(case: Case, organ: Organ) -> Signature | None:
    """None for an organ that was not found."""
    known = _known.setdefault(case, {})
    if organ not in known:
        known[organ] = _signature(case, organ)
    return known[organ]


def outline_of(case: Case, organ: Organ) -> tuple[Layer, Grid]:
    """The layer of an organ that was found, and the layer's own grid, with the axes on which it meets other cases'.

    In a mirror image the model's grid mirrors the body back. But a kidney or an adrenal is named by the header's side
    there, so it must stay as it lies to have the shape of that side's.
    """
    layer = case.outline(organ)
    assert layer
    grid = case.tokens.grid.crop(layer.box)
    if not (organ.facts.pair and Pose.of(grid).swaps_sides):
        return layer, grid
    back = np.diag([-1.0, 1, 1, 1])
    back[0, 3] = grid.shape[2] - 1
    return Layer(layer.box, layer.occupancy[..., ::-1], layer.texture[..., ::-1]), Grid(grid.shape, grid.affine @ back)


def _signature(case: Case, organ: Organ) -> Signature | None:
    if (result := case.result(organ)) is None:
        return None
    layer, grid = outline_of(case, organ)
    threshold = case.model.description.thresholds["direct"]
    box = bounding_box(layer.occupancy > threshold, 1)
    assert box
    grid = grid.crop(box)
    voxel = grid.spacing / case.model.description.field_mm[organ.name]  # lengths from here on are in fields
    outline = np.clip(layer.occupancy[box] * np.float32(1 / threshold) - 0.5, 0, 1)
    shadow = outline.sum(0)
    middle = [centre_of(profile) for profile in (outline.sum((1, 2)), shadow.sum(1), shadow.sum(0))]
    heights, *across = (
        ((np.arange(size) - centre) * step).astype(np.float32)
        for size, centre, step in zip(grid.shape, middle, voxel, strict=True)
    )
    bottom, top = (
        (np.rint(grid.to_index(result.cuts[side])[0]) - middle[0]) * voxel[0] if side in result.cuts else far
        for side, far in zip(sides_along(grid.steps[0]), (-np.inf, np.inf), strict=True)
    )

    weights, seen = _level_weights(heights, voxel[0], bottom, top)
    outline, texture = (np.tensordot(weights, part, 1) for part in (outline, outline * (layer.texture[box] - 0.5)))
    mass = outline.sum((1, 2)) + 1e-6
    centres = [outline.sum(axis) @ places / mass for axis, places in zip((2, 1), across, strict=True)]
    rows, columns = (
        _cosines(places - centre[:, None]) * np.float32(step)
        for places, centre, step in zip(across, centres, voxel[1:], strict=True)
    )
    outline, texture = (rows @ part @ columns.swapaxes(1, 2) for part in (outline, texture))
    parts = outline[:, _OUTLINE], _TEXTURE_WEIGHT * texture[:, _TEXTURE], _LEAN * np.transpose(centres), seen
    return Signature(np.column_stack(parts).astype(np.float32), result.volume_ml, result.centre_ras, tuple(result.cuts))


def _level_weights(heights: np.ndarray, gap: float, bottom: float, top: float) -> tuple[np.ndarray, np.ndarray]:
    """Each step's weights over the slices, and how far it is to be trusted: not at all where the scan has ended."""
    steps = (np.arange(LEVELS * STEPS) + 0.5) / (LEVELS * STEPS) - 0.5
    spare = int(1 / gap) + 1  # empty slices at each end, so that every step has all its neighbours
    places = heights[0] + gap * np.arange(-spare, len(heights) + spare)
    tents = np.maximum(1 - np.abs(steps[:, None] - places) / max(1 / LEVELS, gap), 0)
    shown = tents * ((places > bottom - gap / 2) & (places < top + gap / 2))
    weights = shown[:, spare:-spare] / np.maximum(shown.sum(1, keepdims=True), 1e-6)
    return weights.astype(np.float32), (shown.sum(1) / tents.sum(1)) ** 4


def _cosines(places: np.ndarray) -> np.ndarray:
    """(steps, n) places from -0.5 to 0.5, to (steps, frequencies, n) orthonormal weights."""
    orders = np.arange(_FREQUENCIES, dtype=np.float32)[:, None]
    return np.sqrt(np.minimum(orders + 1, 2)) * np.cos(np.pi * orders * (places.clip(-0.5, 0.5)[:, None] + 0.5))
