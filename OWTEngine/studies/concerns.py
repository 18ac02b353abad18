"""Which of a batch's masks a reader should see first, and why.

Each concern has a weight of about 1 where it alone would make a reader look. A scan's gravity is the root of the sum of
their squares, so that one gross fault outweighs many slight ones.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from OWTEngine.inference.quality import FAIR, GOOD
from OWTEngine.organs import Organ
from OWTEngine.studies.tables import Row

_USUAL_SPREAD = 0.3  # of the logarithm of a large organ's volume among adults
_FEW = 5  # scans. In a smaller batch, the organ table's usual sizes stand in for the batch's
_LARGE_ML = 100  # a smaller organ is harder to draw and matters less, so its faults weigh less
_LEAST_SHARE = 0.35
_ODD = 2.5  # robust standard deviations from the batch's median, from which a value is a concern
_LEAST_SHOWN = 0.15


class Concern(NamedTuple):
    weight: float
    text: str
    organ: str = ""


def gravity(concerns: Sequence[Concern]) -> float:
    return math.hypot(*(concern.weight for concern in concerns))


def concerns_of(scans: Mapping[str, Sequence[Row]]) -> dict[str, list[Concern]]:
    """Each scan's concerns, the gravest first. A scan is compared with the others that had the same model."""
    peers: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in (row for rows in scans.values() for row in rows):
        peers[row["model"], row["organ"]].append(row)
    usual = {key: _Usual(rows) for key, rows in peers.items()}
    notes = Counter(rows[0].get("notes") for rows in scans.values())
    found = {}
    for name, rows in scans.items():
        concerns = [concern for row in rows for concern in usual[row["model"], row["organ"]].concerns(row)]
        if not any(row["found"] for row in rows):
            concerns = [Concern(10, "no organ was found")]
        if (note := rows[0].get("notes")) and 2 * notes[note] < len(scans):
            concerns.append(Concern(1, note))
        found[name] = sorted((one for one in concerns if one.weight >= _LEAST_SHOWN), reverse=True)
    return found


class _Usual:
    """What one organ is like in most of a batch."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._organ = Organ(rows[0]["organ"], rows[0]["label"])
        usual_ml = self._organ.facts.usual_ml
        found = [row for row in rows if row["found"] and row["volume_ml"]]
        whole = [row for row in found if not self._is_cut(row)]
        self._share = min(max((usual_ml or _LARGE_ML) / _LARGE_ML, _LEAST_SHARE), 1)
        self._found = (len(found) + 1) / (len(rows) + 1)
        self._whole = (len(whole) + 1) / (len(found) + 1)
        self._quality = _middle([row["quality"] for row in found if row["quality"] is not None])
        self._volume = _middle([math.log(row["volume_ml"]) for row in whole], _USUAL_SPREAD / 2)
        if self._volume is None and usual_ml:
            self._volume = math.log(usual_ml), _USUAL_SPREAD / self._share**0.5
        self._sd = _middle(
            [math.log(row["sd_intensity"]) for row in found if row.get("sd_intensity")], _USUAL_SPREAD / 2
        )

    def concerns(self, row: Row) -> Iterator[Concern]:
        if self._organ.facts.part_of:  # a lesion may be any size, or absent
            return
        for weight, text in self._faults(row):
            yield Concern(weight * self._share, f"{self._organ.title}: {text}", self._organ.name)

    def _is_cut(self, row: Row) -> bool:
        """A tube always runs out of the scan, so its volume says nothing."""
        return bool(row["cut_off"]) or self._organ.facts.tube

    def _faults(self, row: Row) -> Iterator[tuple[float, str]]:
        if not row["found"]:
            yield 2 * self._found**2, "not found"
            return
        if (quality := row["quality"]) is not None:
            expected = min(self._quality[0], GOOD + (GOOD - FAIR) / 2) if self._quality else GOOD
            yield min((expected - quality) / (GOOD - FAIR), 3), f"quality {quality:.2f}"
        if row["cut_off"] and not self._organ.facts.tube:
            yield self._whole**2, f"cut off at the {', '.join(row['cut_off'])}"
        if self._volume and row["volume_ml"] and not self._organ.facts.tube:
            odd = (math.log(row["volume_ml"]) - self._volume[0]) / self._volume[1]
            if odd > 0 or not row["cut_off"]:
                yield _weight(odd), f"{row['volume_ml']:,.0f} mL, where {math.exp(self._volume[0]):,.0f} is usual"
        if self._sd and (sd := row.get("sd_intensity")):
            odd = (math.log(sd) - self._sd[0]) / self._sd[1]
            yield _weight(odd) / 2, f"intensities vary by {sd:.3g}, where {math.exp(self._sd[0]):.3g} is usual"


def _middle(values: Sequence[float], least_spread: float = 0.0) -> tuple[float, float] | None:
    """The median, and the standard deviation that the median deviation implies. None of too few values."""
    if len(values) < _FEW:
        return None
    median = float(np.median(values))
    return median, max(1.4826 * float(np.median(np.abs(np.subtract(values, median)))), least_spread)


def _weight(deviations: float) -> float:
    """0 up to ``_ODD``, and 1 more for each doubling or so."""
    return 1.5 * math.log(max(abs(deviations) / _ODD, 1))
