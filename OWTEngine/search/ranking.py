"""Distances from one organ to many."""

import numpy as np

from OWTEngine.search.signature import FEATURES, LEVELS, STEPS, WIDTH

_SLIDES = np.arange(-LEVELS, LEVELS + 1) * STEPS // 3  # in steps: a third of the lattice each way
_TYPICAL = 0.6  # distance between two people's organs


def is_cut(levels: np.ndarray) -> np.ndarray:
    """For (..., levels, WIDTH): whether the scan ends within the organ, at the head or the foot."""
    return levels[..., -1].min(-1) < 1


def points(levels: np.ndarray) -> np.ndarray:
    """Whole organs as rows whose plain L2 distances are close to a ``Table``'s, for a map."""
    stack = _Stack(levels)
    length = np.sqrt(stack.energy.sum(1, keepdims=True))
    return np.hstack([np.hstack([stack.features, *stack.moments]) / length, np.log(length)])


class Table:
    """The stored levels of one organ, laid out so that a query is a few matrix products.

    It takes over ``levels``, (cases, LEVELS, WIDTH): copies would be most of the time that a library takes to open.
    """

    def __init__(self, levels: np.ndarray) -> None:
        self._cut_rows = np.flatnonzero(is_cut(levels))
        self._cut, self._all = _Stack(levels[self._cut_rows]), _Stack(levels)

    def distances(self, steps: np.ndarray) -> np.ndarray:
        """Whole organs meet centre to centre. If either is cut off, they slide head to foot to where they fit best."""
        if is_cut(steps):
            return _best(self._all, steps, _SLIDES)
        distances = _best(self._all, steps, np.zeros(1, int))
        distances[self._cut_rows] = _best(self._cut, steps, _SLIDES)
        return distances


class _Stack:
    """Each level's terms, weighted by how much of it was seen. ``levels`` becomes ``features``."""

    def __init__(self, levels: np.ndarray) -> None:
        centres, self.seen = levels[..., FEATURES:-1].copy(), levels[..., -1].copy()
        levels[..., FEATURES:] = 0
        energy = np.einsum("nlf,nlf->nl", levels, levels)
        levels *= self.seen[..., None]
        self.features = levels.reshape(len(levels), LEVELS * WIDTH)
        self.energy = self.seen * energy
        self.size = self.seen * np.sqrt(energy)
        self.moments = self.size * centres[..., 0], self.size * centres[..., 1]
        self.spread = self.size * np.square(centres).sum(-1)


def _best(stored: _Stack, steps: np.ndarray, slides: np.ndarray) -> np.ndarray:
    squares, shown = _compare(stored, steps, slides)
    best = np.arange(len(squares)), (squares / (shown + 0.1)).argmin(1)  # a close fit over much of the query
    # The less of the query a stored scan shows, the less it can tell. Otherwise the tip of an organ in a chest scan
    # would be near to every query.
    return _TYPICAL * (np.sqrt(squares[best].clip(1e-12)) / _TYPICAL) ** np.sqrt(shown[best])


def _compare(stored: _Stack, steps: np.ndarray, slides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two (cases, slides) arrays: the squared L2 distance over the levels that both show, relative to the two
    vectors' lengths there, and the share of the query that those levels hold.
    """
    spare = -(-np.abs(slides).max() // STEPS)  # levels that slide off each end of the lattice
    empty = np.zeros((2, 2 * spare * STEPS, steps.shape[1]), np.float32)
    empty[..., -1] = steps[[0, -1], -1:]
    padded = np.concatenate([empty[0], steps, empty[1]])
    long = padded[slides[:, None] + STEPS // 2 + STEPS * np.arange(spare, LEVELS + 3 * spare)]
    query = _Stack(long[:, spare : spare + LEVELS].copy())
    every = long[..., -1] * np.square(long[..., :FEATURES]).sum(-1)
    query.energy[:, 0] += every[:, :spare].sum(1)
    query.energy[:, -1] += every[:, spare + LEVELS :].sum(1)

    shown = stored.seen @ query.energy.T
    lengths = shown + stored.energy @ query.seen.T + 1e-9
    apart = lengths - 2 * (stored.features @ query.features.T)
    # How far the levels' centres disagree, once the organs are moved across to where they agree best.
    lean = stored.spread @ query.size.T + stored.size @ query.spread.T
    weight = stored.size @ query.size.T + 1e-9
    for theirs, ours in zip(stored.moments, query.moments, strict=True):
        lean -= 2 * (theirs @ ours.T) + np.square(theirs @ query.size.T - stored.size @ ours.T) / weight
    return 2 * (apart + lean + 1e-9) / lengths, shown / (every.sum(1) + 1e-9)
