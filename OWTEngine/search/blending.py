"""A mix of two cases' organs, drawn where the first case's organ lies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case, ModelLike, ScanLike, open_case
from OWTEngine.inference.layers import Layer, compose
from OWTEngine.organs import Organ
from OWTEngine.scans.resample import SHARP, resample
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.threads import in_threads
from OWTEngine.search.question import of_each_found, signatures_of
from OWTEngine.search.signature import outline_of
from OWTEngine.tokens.blend import average, check_weight
from OWTEngine.tokens.groups import TokenGroup

_MARGIN = 2  # voxels round both organs
_RIM_MM = 6.0  # within this of its surface an organ's texture is part neighbour, and counts for less


class Blend:
    """Decodes both cases once, so that a picture at each new weight is quick.

    Averaged tokens draw one outline or the other where the two disagree, at half brightness. Here the two groups are
    decoded onto one grid, and the mix is of the distance to each surface and of the texture within it.

    ``matrix`` is for two scans of one organ that have been aligned: it takes RAS points from the first to the second.
    """

    def __init__(
        self, first: Case, second: Case, organs: str | Sequence[str], matrix: np.ndarray | None = None
    ) -> None:
        self._first = first
        self._second = second
        self._organs = _common(first, second, organs)
        self._pairs = [_Pair(first, second, organ, matrix) for organ in self._organs]
        grid = first.tokens.grid
        corners = grid.to_index(np.concatenate([pair.grid(w).corners() for pair in self._pairs for w in (0, 1)]))
        ends = zip(np.floor(corners.min(0)), np.ceil(corners.max(0)), strict=True)
        self.grid = grid.crop(tuple(slice(int(low), int(high) + 1) for low, high in ends))
        """A small grid at the model's resolution that holds the mix at every weight: the one for a slider."""

    @property
    def centres(self) -> list[tuple[float, ...]]:
        """Of the first organ in each case, in RAS."""
        organ = self._organs[0]
        return [signatures_of(case, [organ.name])[organ].centre_ras for case in (self._first, self._second)]

    def picture(self, weight: float = 0.5, grid: Grid | None = None) -> Scan:
        """From the first case at 0 to the second at 1, in the first scan's units and on its grid, or on ``grid``."""
        check_weight(weight)
        tokens = self._first.tokens
        description = self._first.model.description
        grid = grid or tokens.scan_grid
        draw = description.thresholds["draw"]
        pictures = (compose([pair.layer(weight)], pair.grid(weight), grid, tokens.window, draw) for pair in self._pairs)
        return Scan(reduce(np.maximum, pictures), grid.affine, description.modality, tokens.sources)


def blend(
    first: ScanLike | Case,
    second: ScanLike | Case,
    organs: str | Sequence[str],
    weight: float = 0.5,
    model: ModelLike = None,
    plain: bool = False,
) -> Scan:
    """The mix on the first scan's grid. ``plain`` decodes the mean of the tokens and corrects nothing."""
    check_weight(weight)
    one, other = in_threads(lambda source: _opened(source, model), (first, second))
    if plain:
        chosen = _common(one, other, organs)
        groups = {o.name: average(_whole_group(one, o), _whole_group(other, o), weight) for o in chosen}
        picture = Case(one.model, replace(one.tokens, groups=groups, details={}, unhealed={})).picture(chosen)
    else:
        picture = Blend(one, other, organs).picture(weight)
    return replace(picture, sources=one.tokens.sources + other.tokens.sources)


def _opened(source: ScanLike | Case, model: ModelLike) -> Case:
    """Lesions are mixed as part of their organ, so they need not be told from it."""
    if isinstance(source, Case):
        return source
    return replace(open_case(source, model, background=False, lesions=False), scan=None)  # only its tokens are mixed


def _is_drawn(case: Case, organ: Organ) -> bool:
    layer = case.outline(organ)
    return layer is not None and layer.occupancy.max() > case.model.description.thresholds["direct"]


def _whole_group(case: Case, organ: Organ) -> TokenGroup:
    """The organ's tokens with its lesions in them. Two cases' lesion groups lie in frames that cannot be averaged."""
    group = case.tokens.groups[organ.name]
    return case.tokens.unhealed.get(group, group)


def _common(first: Case, second: Case, names: str | Sequence[str]) -> list[Organ]:
    if first.model.description.modality != second.model.description.modality:
        raise InputError("A CT cannot be blended with an MR. Give two scans of one modality.")
    if first.tokens.model != second.tokens.model:
        raise InputError("These cases were encoded by different models. Give the scans, or encode both with one model.")
    ours = of_each_found(first, names, _is_drawn, "the first scan")
    theirs = of_each_found(second, names, _is_drawn, "the second scan")
    if organs := [organ for organ in ours if organ in theirs]:
        return organs
    raise InputError("The two scans show no organ in common. Give two scans of one region.")


@dataclass(frozen=True, eq=False)
class _Shape:
    layer: Layer
    grid: Grid  # of the layer
    centre: np.ndarray  # this and the rest along (k, j, i), in the layer's voxels
    spread: np.ndarray
    ends: np.ndarray  # (2, 3): the lowest and the highest index, in spreads from the centre

    @classmethod
    def of(cls, case: Case, organ: Organ) -> "_Shape":
        layer, grid = outline_of(case, organ)
        result = case.result(organ, grid)
        assert result
        first, last = np.transpose([(side.start, side.stop - 1) for side in result.box])
        centre = first + result.centre
        spread = np.maximum(result.spread, 0.5)
        return cls(layer, grid, centre, spread, (np.array([first, last]) - centre) / spread)

    def laid_on(self, other: "_Shape", matrix: np.ndarray) -> "_Shape":
        """On the other's voxels and with its centre and spread, so that nothing stretches it."""
        moved = Grid(self.grid.shape, np.linalg.solve(matrix, self.grid.affine))
        corners = other.grid.to_index(moved.corners())
        box = tuple(
            slice(int(low), int(high) + 2) for low, high in zip(np.floor(corners.min(0)), corners.max(0), strict=True)
        )
        grid = other.grid.crop(box)
        occupancy, texture = (
            resample(Scan(values, moved.affine), grid, smooth=False)
            for values in (self.layer.occupancy, self.layer.texture)
        )
        ends = (np.array([corners.min(0), corners.max(0)]) - other.centre) / other.spread
        centre = other.centre - [side.start for side in box]
        return _Shape(Layer(grid.whole, occupancy, texture), grid, centre, other.spread, ends)


class _Pair:
    """One organ of both cases on the first's voxels: aligned, or else stretched to the same centre and spread."""

    def __init__(self, first: Case, second: Case, organ: Organ, matrix: np.ndarray | None) -> None:
        ours = _Shape.of(first, organ)
        theirs = _Shape.of(second, organ)
        self._shapes = ours, theirs = ours, theirs if matrix is None else theirs.laid_on(ours, matrix)
        self._start = np.floor(np.minimum(ours.ends[0], theirs.ends[0]) * ours.spread + ours.centre) - _MARGIN
        stop = np.ceil(np.maximum(ours.ends[1], theirs.ends[1]) * ours.spread + ours.centre) + _MARGIN + 1
        self._size = tuple(int(size) for size in stop - self._start)
        thresholds = first.model.description.thresholds
        self._draw = thresholds["draw"]
        self._edge = thresholds["direct"]
        self._voxel = float(ours.grid.spacing.max())
        self._fields = in_threads(lambda shape: self._decoded(shape, self._lattice(shape, shape.spread)), self._shapes)

    def grid(self, weight: float) -> Grid:
        ours, theirs = self._shapes
        their_spread = theirs.spread * theirs.grid.spacing / ours.grid.spacing  # a small body has finer voxels
        return self._lattice(ours, ours.spread ** (1 - weight) * their_spread**weight)

    def layer(self, weight: float) -> Layer:
        (depth, trust, mean, detail), (other_depth, other_trust, other_mean, other_detail) = self._fields
        occupancy = np.clip(self._draw + ((1 - weight) * depth + weight * other_depth) / self._voxel, 0, 1)
        mix = weight * other_trust
        mix /= mix + (1 - weight) * trust
        texture = detail + mix * (other_detail - detail) + (mean + weight * (other_mean - mean))
        return Layer(tuple(slice(0, size) for size in self._size), occupancy, texture)

    def _lattice(self, shape: _Shape, spread: np.ndarray) -> Grid:
        """The common voxels, laid over an organ of this spread at ``shape``'s centre."""
        ours = self._shapes[0]
        steps = spread / ours.spread
        mapping = np.eye(4)
        mapping[:3, :3] = np.diag(steps[::-1])
        mapping[:3, 3] = (shape.centre + (self._start - ours.centre) * steps)[::-1]
        return Grid(self._size, shape.grid.affine @ mapping)

    def _decoded(self, shape: _Shape, lattice: Grid) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """Depth beneath the surface in millimetres, trust in the texture, its mean, and what is left of it."""
        from scipy import ndimage

        occupancy = resample(Scan(shape.layer.occupancy, shape.grid.affine), lattice, smooth=False)
        texture = resample(Scan(shape.layer.texture, shape.grid.affine), lattice, SHARP, smooth=False)
        inside = occupancy > self._edge
        surface = inside & ~ndimage.binary_erosion(inside)
        away = ndimage.distance_transform_edt(~surface, self._shapes[0].grid.spacing).astype(np.float32)
        depth = (occupancy - self._edge) * self._voxel + np.where(inside, away, -np.maximum(away - self._voxel, 0))
        mean = float(texture[inside].mean()) if inside.any() else 0.0
        trust = np.square(np.clip(depth / _RIM_MM + 0.2, 0.01, 1))
        return depth, trust, mean, np.where(depth > -self._voxel, texture - mean, 0)
