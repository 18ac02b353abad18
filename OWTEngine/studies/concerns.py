"""Which of a batch's masks a reader should see first, and why.

Each concern has a weight of about 1 where it alone would make a reader look. A scan's gravity is the root of the sum of
their squares, so that one gross fault outweighs many slight ones. What is wrong with a whole scan weighs more than
what is odd about one organ, which may just be the patient.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from OWTEngine.inference.quality import FAIR, GOOD
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Scan
from OWTEngine.studies.tables import Row

type Scans = Mapping[str, Sequence[Row]]  # each one's rows, by name

_FEW = 5  # scans. In a smaller batch, the organ table's usual sizes stand in for the batch's
_USUAL_SPREAD = 0.3  # of the logarithm of a large organ's volume among adults
_LARGE_ML = 150  # a smaller organ is harder to draw and matters less, so its faults weigh less
_LEAST_IMPORTANCE = 0.25
_ODD = 2.5  # robust standard deviations from the batch's median, from which a value is a concern
_OF_SCAN = 3.0  # the weight of a plain fault of the whole scan
_LEAST_SHOWN = 0.25
_JUMP = 2.0  # times the change between the slices around it. Anatomy does not change so suddenly
# Columns that a fault of the scan moves in all organs at once, with the least spread of their logarithm in a batch.
_POOLED = {
    "volume_ml": (0.1, "the organs are {:.1f} times their usual volume"),
    "length_mm": (0.05, "the organs are {:.1f} times their usual length"),
    "sd_intensity": (0.15, "intensities within the organs vary {:.1f} times as much as usual"),
}


class Concern(NamedTuple):
    weight: float
    text: str
    organ: str = ""


class _Usual(NamedTuple):
    """The median of some values, and the standard deviation that their median deviation implies."""

    middle: float
    spread: float

    @classmethod
    def of(cls, values: Sequence[float], least_spread: float) -> "_Usual | None":
        if len(values) < _FEW:
            return None
        median = float(np.median(values))
        return cls(median, max(1.4826 * float(np.median(np.abs(np.subtract(values, median)))), least_spread))

    def oddness(self, value: float) -> float:
        """0 up to ``_ODD`` standard deviations, and 1 more for each doubling."""
        return math.log2(max(abs(value - self.middle) / self.spread / _ODD, 1))


def gravity(concerns: Sequence[Concern]) -> float:
    return math.hypot(*(concern.weight for concern in concerns))


def jump_of(scan: Scan) -> float:
    """The greatest change from one slice to the next, over that between the slices around them.

    Lost, blank or shifted slices show so, and the model draws across them without a doubt.
    """
    grid = scan.grid
    across = int((grid.spacing + 1e-3 * np.abs(grid.steps[:, 2])).argmax())
    planes = np.moveaxis(scan.voxels, across, 0)
    step = max(min(planes.shape[1:]) // 48, 1)
    changes = np.abs(np.diff(planes[:, ::step, ::step].astype(np.float32), axis=0)).mean((1, 2))
    around = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(changes, 3, "reflect"), 7), axis=1)
    return round(float((changes / np.maximum(around, max(np.median(changes), 1e-9))).max()), 2)


def concerns_of(scans: Scans, jumps: Mapping[str, float] | None = None) -> dict[str, list[Concern]]:
    """Each scan's concerns, the gravest first. A scan is compared with the others that had the same model."""
    found: dict[str, list[Concern]] = {name: [] for name in scans}
    for model in {rows[0]["model"] for rows in scans.values()}:
        alike = {name: rows for name, rows in scans.items() if rows[0]["model"] == model}
        for name, concern in (*_of_organs(alike), *_of_whole(alike)):
            found[name].append(concern)
        for name in alike if _FEW * len(alike) < len(scans) else ():
            found[name].append(Concern(_OF_SCAN, f"it had the model {model}, unlike most"))
    for name, jump in (jumps or {}).items():
        if jump > _JUMP:
            found[name].append(Concern(min(_OF_SCAN * jump / _JUMP - 1, 5), "the picture jumps between two slices"))
    for name, rows in scans.items():
        if not any(row["found"] for row in rows):
            found[name] = [Concern(10, "no organ was found")]
    return {
        name: sorted((one for one in own if one.weight >= _LEAST_SHOWN), reverse=True) for name, own in found.items()
    }


def _of_whole(scans: Scans) -> Iterator[tuple[str, Concern]]:
    notes = Counter(rows[0].get("notes") for rows in scans.values())
    for name, rows in scans.items():
        if (note := rows[0].get("notes")) and 2 * notes[note] < len(scans):
            yield name, Concern(_OF_SCAN * (1 - 2 * notes[note] / len(scans)), note)
    for column, (least_spread, text) in _POOLED.items():
        ratios = _pooled(scans, column)
        if usual := _Usual.of(list(ratios.values()), least_spread):
            for name, ratio in ratios.items():
                yield name, Concern(_OF_SCAN * usual.oddness(ratio), text.format(math.exp(ratio)))


def _pooled(scans: Scans, column: str) -> dict[str, float]:
    """For each scan, the median over its whole organs of the logarithm of their value over that organ's median."""
    logarithms: dict[str, dict[str, float]] = defaultdict(dict)
    for name, rows in scans.items():
        for row in rows:
            if row.get(column) and not _is_partial(row):
                logarithms[row["organ"]][name] = math.log(row[column])
    ratios = defaultdict(list)
    for own in logarithms.values():
        usual = np.median(list(own.values()))
        for name, value in own.items():
            ratios[name].append(value - usual)
    return {name: float(np.median(own)) for name, own in ratios.items() if len(own) > 2}


def _is_partial(row: Row) -> bool:
    """Whether its size says nothing: a tube runs on, and a lesion may be any size."""
    facts = Organ(row["organ"], row["label"]).facts
    return bool(row["cut_off"] or facts.tube or facts.part_of)


def _of_organs(scans: Scans) -> Iterator[tuple[str, Concern]]:
    peers: dict[Organ, dict[str, Row]] = defaultdict(dict)
    for name, rows in scans.items():
        for row in rows:
            peers[Organ(row["organ"], row["label"])][name] = row
    for organ, own in peers.items():
        importance = min(max((organ.facts.usual_ml or _LARGE_ML) / _LARGE_ML, _LEAST_IMPORTANCE), 1)
        for name, weight, text in () if organ.facts.part_of else _faults(organ, own, importance):
            yield name, Concern(weight * importance, f"{organ.title}: {text}", organ.name)


def _faults(organ: Organ, rows: Mapping[str, Row], importance: float) -> Iterator[tuple[str, float, str]]:
    """Of one organ in each scan."""
    found = [row for row in rows.values() if row["found"]]
    whole = [row for row in found if row["volume_ml"] and not _is_partial(row)]
    step = GOOD - FAIR
    quality = _Usual.of([row["quality"] for row in found if row["quality"] is not None], step / _ODD)
    quality = quality or _Usual(GOOD, step / _ODD)
    volume = _Usual.of([math.log(row["volume_ml"]) for row in whole], _USUAL_SPREAD / 2)
    if not volume and organ.facts.usual_ml and not organ.facts.tube:
        volume = _Usual(math.log(organ.facts.usual_ml), _USUAL_SPREAD / importance**0.5)
    for name, row in rows.items():
        if not row["found"]:
            yield name, 2.5 * ((len(found) + 1) / (len(rows) + 1)) ** 2, "not found"
            continue
        if row["quality"] is not None:
            lack = (quality.middle - row["quality"]) / quality.spread / _ODD
            yield name, min(lack, 3), f"quality {row['quality']:.2f}"
        if row["cut_off"] and not organ.facts.tube:
            yield name, ((len(whole) + 1) / (len(found) + 1)) ** 3, f"cut off at the {', '.join(row['cut_off'])}"
        if volume and (ml := row["volume_ml"]) and (math.log(ml) > volume.middle or not row["cut_off"]):
            yield name, volume.oddness(math.log(ml)), f"{ml:,.0f} mL, where {math.exp(volume.middle):,.0f} is usual"
