"""An organ's shape, decoded from its token group, as a short vector on a lattice that is fixed in millimetres.

The lattice is a stack of axial levels, centred on the organ. A level holds the lowest cosine frequencies of the outline
about that level's own centre, and where that centre is. So a level means the same whether or not the scan shows the
rest of the organ. Its axes are those of the model's grid, which follow the body however it lies in the scan.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.inference.case import Case
from OWTEngine.inference.layers import Layer
from OWTEngine.inference.result import OrganResult, centre_of
from OWTEngine.organs import Organ
from OWTEngine.scans.pose import Pose
from OWTEngine.scans.scan import Grid, bounding_box, sides_along

LEVELS = 16
STEPS = 3  # a query is sampled this many times a level, so that it can slide along a stored organ
_FREQUENCIES = 8
RADII = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES)))
OUTLINE = RADII < 7.3  # the frequencies that are kept. Libraries hold vectors made with these and the two weights
EMPHASIS = 1 + RADII[OUTLINE]  # of each. Without it bulk hides form, and bulk is what differs between sequences
LEAN = 8.0  # the weight of a level's centre, measured in fields
TIP = 0.5  # a cut up to this has taken only a tip
_RAGGED_MM = 3.5  # a mask may thin out this near to a cut
_LEAST_SHARE = 0.2  # of an organ's usual volume: less of it than this at a scan's edge is a fragment, whatever its form

FEATURES = int(OUTLINE.sum())
WIDTH = FEATURES + 3  # of a level: its features, its centre's two coordinates, and how much of it the scan shows


@dataclass(frozen=True, eq=False)
class Signature:
    steps: np.ndarray  # (LEVELS * STEPS, WIDTH), from foot to head
    volume_ml: float
    centre_ras: tuple[float, ...]
    cut_off: tuple[str, ...]  # the patient's sides at which the organ runs out of the scan
    cut: float  # see ``depth_of_cut``

    @property
    def fragment(self) -> bool:
        """Whether the scan has lost more of it than a tip."""
        return self.cut > TIP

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
    outline = np.tensordot(weights, outline, 1)
    mass = outline.sum((1, 2)) + 1e-6
    centres = [outline.sum(axis) @ places / mass for axis, places in zip((2, 1), across, strict=True)]
    rows, columns = (
        _cosines(places - centre[:, None]) * np.float32(step)
        for places, centre, step in zip(across, centres, voxel[1:], strict=True)
    )
    spectrum = rows @ outline @ columns.swapaxes(1, 2)
    steps = np.column_stack([EMPHASIS * spectrum[:, OUTLINE], LEAN * np.transpose(centres), seen])
    cut = depth_of_cut(organ, result.volume_ml, _faces(result))
    return Signature(steps.astype(np.float32), result.volume_ml, result.centre_ras, tuple(result.cuts), cut)


def depth_of_cut(organ: Organ, volume_ml: float, faces: Sequence[float]) -> float:
    """From 0 for an organ that is all in view, to 1 for one that the scan ends in at its thickest.

    ``faces`` has the area of each cut, as a share of the organ's largest section in that direction.
    """
    if not faces or organ.facts.tube:  # a tube always runs on
        return 0.0
    return 1.0 if volume_ml < _LEAST_SHARE * (organ.facts.usual_ml or 0) else float(max(faces))


def _faces(result: OrganResult) -> list[float]:
    mask = result.mask
    faces = []
    for axis, step in enumerate(mask.grid.steps):
        for side in set(sides_along(step)) & set(result.cuts):
            areas = np.count_nonzero(mask.voxels, axis=tuple(other for other in range(3) if other != axis))
            at = round(mask.grid.to_index(result.cuts[side])[axis])
            reach = int(_RAGGED_MM / mask.grid.spacing[axis])
            faces.append(float(areas[max(at - reach, 0) : at + reach + 1].max() / areas.max()))
    return faces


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
