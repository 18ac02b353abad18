"""Distances by shape and size, from one organ to many.

An organ is a stack of axial levels. Level ``l`` has features ``f[l]``, a centre ``c[l]`` across the body, and a weight
``seen[l]``: 1 within the scan, and 0 beyond its end. For a query ``q`` and a stored organ ``s``, with sums over levels:

    w         = q.seen * s.seen                                 only what both show counts
    apart     = sum(w * |q.f - s.f|^2)                          the outlines
    lean      = min over t of sum(w * |q.f| * |s.f| * |q.c - s.c - t|^2)      centres, after the best shift t
    lengths   = sum(w * (|q.f|^2 + |s.f|^2))
    square    = 2 * (apart + lean) / lengths                    0 for equal organs, whatever their size
    share     = sum(w * |q.f|^2) / sum(q.seen * |q.f|^2)        how much of the query the stored scan shows
    distance  = _TYPICAL * (sqrt(square) / _TYPICAL) ^ sqrt(share)

For two whole organs ``share`` is 1, and the distance is ``sqrt(square)``. The less a stored scan shows, the less it can
tell, and the nearer its distance is drawn to a typical one; or the tip of an organ would be near to every query.
If either organ is cut off, the query slides from head to foot to where ``square / (share + _SHARE_FLOOR)`` is least.

Each square is multiplied out, so that every sum, for all cases and slides at once, is a matrix product.
"""

from collections.abc import Callable
from copy import copy
from itertools import pairwise

import numpy as np

from OWTEngine.search.signature import FEATURES, LEVELS, STEPS, WIDTH, Signature

_SLIDES = np.arange(-LEVELS, LEVELS + 1) * STEPS // 3  # in steps: a third of the lattice each way
_COARSE_SLIDES = _SLIDES[1::STEPS]  # enough for stored fragments, which a whole query lists last
_SHORT_SLIDES = np.array([-2, 0, 2])  # the loss of a tip moves the centre by no more
_TYPICAL = 0.7  # distance between two people's organs
_SHARE_FLOOR = 0.1  # a slide should fit over much of the query, but a tip that shows little must still find its place
_BLOCK = 128  # cases that are transposed together, within the processor's cache
_TINY = 1e-9  # keeps 0 / 0 away where two organs have no level in common


class ShapeTable:
    """The stored levels of one organ, laid out so that a query is a few matrix products.

    ``levels`` is (cases, LEVELS, WIDTH). Whole organs, those without a tip and fragments each slide in their own way,
    so each kind lies together.
    """

    def __init__(self, levels: np.ndarray, fragments: np.ndarray) -> None:
        kinds = np.where(fragments, 2, _is_cut(levels))
        order = np.argsort(kinds, kind="stable")
        self._places = np.argsort(order)  # of each case in the stack
        self._all = _Stack(levels[order]).map(_by_columns)
        ends = np.searchsorted(kinds[order], range(4)).tolist()
        self._kinds = [self._all.take(slice(*run)) for run in pairwise(ends)]

    def distances(self, query: Signature) -> np.ndarray:
        """To each case. Whole organs meet centre to centre."""
        if query.fragment:
            return _at_best_slide(self._all, _slid(query.steps, _SLIDES))[self._places]
        slid = _slid(query.steps, np.concatenate([_SHORT_SLIDES, _COARSE_SLIDES]))
        short = slid.take(slice(len(_SHORT_SLIDES)))
        coarse = slid.take(slice(len(_SHORT_SLIDES), None))
        centred = short if _is_cut(query.steps) else short.take(_SHORT_SLIDES == 0)
        parts = list(map(_at_best_slide, self._kinds, (centred, short, coarse)))
        return np.concatenate(parts)[self._places]

    def pairs(self, rows: np.ndarray) -> np.ndarray:
        """Between each two of these whole organs."""
        some = self._all.take(self._places[rows])
        return _distance(*_square_and_share(some, some)).T

    def points(self, rows: np.ndarray) -> np.ndarray:
        """These whole organs as vectors whose plain L2 distances are close to the table's, for a map."""
        some = self._all.take(self._places[rows])
        length = np.sqrt(some.energy.sum(1, keepdims=True))
        return np.hstack([np.hstack([some.features, some.row_moment, some.column_moment]) / length, np.log(length)])


class _Stack:
    """One side's factors of the sums, each (organs, LEVELS). ``levels`` becomes ``features``, (organs, all)."""

    def __init__(self, levels: np.ndarray) -> None:
        centres = levels[..., FEATURES:-1].copy()
        self.seen = levels[..., -1].copy()
        levels[..., FEATURES:] = 0
        energy = np.einsum("nlf,nlf->nl", levels, levels)
        levels *= self.seen[..., None]
        self.features = levels.reshape(len(levels), LEVELS * WIDTH)  # seen * f
        self.energy = self.seen * energy  # seen * |f|^2
        self.size = self.seen * np.sqrt(energy)  # seen * |f|
        self.row_moment = self.size * centres[..., 0]  # seen * |f| * c
        self.column_moment = self.size * centres[..., 1]
        self.spread = self.size * np.square(centres).sum(-1)  # seen * |f| * |c|^2

    def take(self, rows: np.ndarray | slice) -> "_Stack":
        return self.map(lambda factor: factor[rows])

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "_Stack":
        changed = copy(self)
        vars(changed).update({name: change(factor) for name, factor in vars(self).items()})
        return changed


def _by_columns(factor: np.ndarray) -> np.ndarray:
    """With each level's values for all cases side by side in memory, which halves the time of a query."""
    laid = np.empty_like(factor, order="F")
    for first in range(0, len(factor), _BLOCK):
        laid[first : first + _BLOCK] = factor[first : first + _BLOCK]
    return laid


def _is_cut(levels: np.ndarray) -> np.ndarray:
    """For (..., levels, WIDTH): whether the scan ends within the organ, at the head or the foot."""
    return levels[..., -1].min(-1) < 1


def _at_best_slide(stored: _Stack, query: _Stack) -> np.ndarray:
    if not len(stored.seen):
        return np.empty(0, np.float32)
    square, share = _square_and_share(stored, query)
    if len(square) == 1:
        return _distance(square[0], share[0])
    best = ((square / (share + _SHARE_FLOOR)).argmin(0), np.arange(len(stored.seen)))
    return _distance(square[best], share[best])


def _square_and_share(stored: _Stack, query: _Stack) -> tuple[np.ndarray, np.ndarray]:
    """The formula above. Each term has a row for each slide of the query, and a column for each stored organ."""
    shown = query.energy @ stored.seen.T
    lengths = shown + query.seen @ stored.energy.T + _TINY
    filled = np.flatnonzero(query.size.any(0))  # reading the stored features is most of the time, so skip empty levels
    columns = slice(WIDTH * filled[0], WIDTH * (filled[-1] + 1)) if len(filled) else slice(0)
    apart = lengths - 2 * (query.features[:, columns] @ stored.features[:, columns].T)
    square = 2 * (apart + _lean(stored, query) + _TINY) / lengths
    return square, shown / (query.energy.sum(1, keepdims=True) + _TINY)


def _distance(square: np.ndarray, share: np.ndarray) -> np.ndarray:
    return _TYPICAL * (np.sqrt(square.clip(1e-12)) / _TYPICAL) ** np.sqrt(share)


def _lean(stored: _Stack, query: _Stack) -> np.ndarray:
    """With weights v and differences d of the centres, the least sum is sum(v * |d|^2) - |sum(v * d)|^2 / sum(v)."""
    weights = query.size @ stored.size.T + _TINY
    lean = query.size @ stored.spread.T + query.spread @ stored.size.T
    for theirs, ours in ((stored.row_moment, query.row_moment), (stored.column_moment, query.column_moment)):
        shift = query.size @ theirs.T - ours @ stored.size.T
        lean -= 2 * (ours @ theirs.T) + np.square(shift) / weights
    return lean


def _slid(steps: np.ndarray, slides: np.ndarray) -> _Stack:
    """The query's levels at each slide. What slides off the lattice counts as part of the level at that end."""
    spare = int(np.ceil(np.abs(slides).max() / STEPS))  # levels that slide off each end
    empty = np.zeros((2, 2 * spare * STEPS, WIDTH), np.float32)
    empty[..., -1] = steps[[0, -1], -1:]  # seen as far as the lattice's ends are
    padded = np.concatenate([empty[0], steps, empty[1]])
    levels = padded[slides[:, None] + STEPS // 2 + STEPS * np.arange(spare, LEVELS + 3 * spare)]
    energy = levels[..., -1] * np.square(levels[..., :FEATURES]).sum(-1)
    query = _Stack(levels[:, spare : spare + LEVELS].copy())
    query.energy[:, 0] += energy[:, :spare].sum(1)
    query.energy[:, -1] += energy[:, spare + LEVELS :].sum(1)
    return query
