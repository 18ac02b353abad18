"""One token group as a short vector on a lattice that is fixed in millimetres and centred on the organ.

The lattice is a stack of axial levels. A level holds the lowest cosine frequencies of the organ's outline and texture
about that level's own centre, and where that centre is. So a level means the same whether or not the scan shows the
rest of the organ.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.inference.case import Case
from OWTEngine.inference.measure import cuts
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import bounding_box

LEVELS = 16
STEPS = 3  # a query is sampled this many times a level, so that it can slide along a stored organ
_FIELD_MM = {"liver": 280, "spleen": 220, "pancreas": 200, "left_kidney": 150, "right_kidney": 150}
_OTHER_FIELD_MM = 280
_FREQUENCIES = 8
_RADII = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES)))
_OUTLINE, _TEXTURE = _RADII < 7.3, _RADII < 4.1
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


def field_mm(organ: Organ) -> float:
    """The side of the cube that the lattice fills."""
    return _FIELD_MM.get(organ.name, _OTHER_FIELD_MM)


def signature_of(case: Case, organ: Organ) -> Signature | None:
    """None for an organ that was not found."""
    known = _known.setdefault(case, {})
    if organ not in known:
        known[organ] = _signature(case, organ)
    return known[organ]


def _signature(case: Case, organ: Organ) -> Signature | None:
    layer = case.outline(organ)
    if layer is None:
        return None
    threshold = case.model.description.thresholds["direct"]
    inside = layer.occupancy > threshold
    if (box := bounding_box(inside, 1)) is None:
        return None
    grid, field = case.tokens.grid.crop(layer.frame).crop(box), field_mm(organ)
    outline = np.clip(layer.occupancy[box] * np.float32(1 / threshold) - 0.5, 0, 1)
    shadow = outline.sum(0)
    middle = _centre(outline.sum((1, 2))), _centre(shadow.sum(1)), _centre(shadow.sum(0))
    heights, *across = (
        ((np.arange(size) - centre) * mm / field).astype(np.float32)
        for size, centre, mm in zip(grid.shape, middle, grid.spacing, strict=True)
    )
    cut = cuts(case, layer)
    centre_ras = grid.to_ras(np.array(middle))
    view = [(cut.get(side, far) - centre_ras[2]) / field for side, far in (("bottom", -np.inf), ("top", np.inf))]

    weights, seen = _level_weights(heights, grid.spacing[0] / field, *view)
    outline, texture = (np.tensordot(weights, part, 1) for part in (outline, outline * (layer.texture[box] - 0.5)))
    mass = outline.sum((1, 2)) + 1e-6
    centres = [outline.sum(axis) @ places / mass for axis, places in zip((2, 1), across, strict=True)]
    rows, columns = (
        _cosines(places - centre[:, None]) * np.float32(mm / field)
        for places, centre, mm in zip(across, centres, grid.spacing[1:], strict=True)
    )
    outline, texture = (rows @ part @ columns.swapaxes(1, 2) for part in (outline, texture))
    parts = outline[:, _OUTLINE], _TEXTURE_WEIGHT * texture[:, _TEXTURE], _LEAN * np.transpose(centres), seen
    return Signature(
        np.column_stack(parts).astype(np.float32),
        round(np.count_nonzero(inside) * grid.voxel_ml, 1),
        tuple(centre_ras.round(1).tolist()),
        tuple(cut),
    )


def _centre(profile: np.ndarray) -> float:
    return float(profile @ np.arange(len(profile)) / profile.sum())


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
