"""Place a number among a library's, and tell what is truly far from the rest."""

from typing import NamedTuple

import numpy as np

_NEIGHBOURS = 5  # whose mean distance tells how unusual a case is
_LEAST_FOR_A_PERCENTILE = 5  # cases
_LEAST_FOR_A_SPREAD = 10
_LEAST_FOR_A_FENCE = 3
_OUTLYING = 3.5  # robust standard deviations
_NEVER_FAR = 0.4  # however alike a library's cases are: two healthy people's organs differ by more
_NEVER_FAR_AMONG_FEW = 0.8  # in a library too small to have a spread
_TIMES_USUAL = 1.5  # where a spread or a scale is lacking, what is far is at least this
_MAD_TO_SD = 1.4826


def percentile(value: float, among: np.ndarray) -> int | None:
    """The share of ``among`` that is less, where equals count half and NaN not at all. None if there are too few.

    ``among`` has a number for each case, or for each pair of cases.
    """
    count = np.count_nonzero(~np.isnan(among))
    cases = count if among.ndim == 1 else np.count_nonzero(~np.isnan(among).all(1))
    if np.isnan(value) or cases < _LEAST_FOR_A_PERCENTILE:
        return None
    return round(50 * (np.count_nonzero(among < value) + np.count_nonzero(among <= value)) / count)


def neighbours(cases: int) -> int:
    """How many count as a case's nearest, in a library of this size."""
    return min(max(cases // 3, 1), _NEIGHBOURS)


def isolation(distances: np.ndarray, count: int) -> np.ndarray:
    """The mean of the ``count`` least distances along the last axis. NaN if there are fewer."""
    return np.partition(distances, count - 1)[..., :count].mean(-1)


class Spread(NamedTuple):
    """How far a library's cases are from their own nearest neighbours."""

    isolations: np.ndarray  # each case's mean distance to those
    neighbours: int  # how many count
    fence: float

    @classmethod
    def of(cls, pairs: np.ndarray, scaled: bool) -> "Spread":
        count = neighbours(int(np.count_nonzero(~np.isnan(pairs).all(1))))
        isolations = isolation(pairs, count) if len(pairs) else np.empty(0)
        return cls(isolations, count, fence(isolations, scaled))


def fence(isolations: np.ndarray, scaled: bool) -> float:
    """The distance beyond which nothing is near, from how far the library's cases are from their own neighbours.

    ``scaled`` distances are those of the aspects, whose size means the same in every library.
    """
    known = isolations[~np.isnan(isolations)]
    if len(known) < (_LEAST_FOR_A_FENCE if scaled else _LEAST_FOR_A_SPREAD):
        return np.inf
    usual = np.median(known)
    if len(known) < _LEAST_FOR_A_SPREAD:  # no one limit would do: healthy pancreases differ more than spleens
        return float(max(_TIMES_USUAL * usual, _NEVER_FAR_AMONG_FEW))
    spread = _MAD_TO_SD * np.median(np.abs(known - usual))
    return float(max(usual + _OUTLYING * spread, _NEVER_FAR if scaled else _TIMES_USUAL * usual))
