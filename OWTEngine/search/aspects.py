"""The ways in which two organs can be alike, and the distances by all but shape.

Each is scaled so that 0 is the same organ, two healthy livers are about 0.5 apart, and a disease is 1 or more.
"""

from collections.abc import Sequence

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case
from OWTEngine.inference.folder import Description
from OWTEngine.inference.phase import ARTERIAL, PHASES
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import bounding_box
from OWTEngine.search.traits import Traits

SHAPE, TISSUE, LESIONS = ASPECTS = ("shape", "tissue", "lesions")
TOKENS = "tokens"  # the paper's L2 distance between the groups themselves, which only its models can have
ALL = "all"

# A healthy liver's HU as a line through another mean. Fitted to BTCV's training scans, and off by 12 HU together.
_LIVER_FROM = {"portal_vein": (0.45, 35), "cava": (0.66, 28), "spleen": (0.65, 26)}
_UPTAKE = {"liver": 1.0, "gallbladder": 0.0, "stomach": 0.0}  # of contrast, beside the liver's
_USUAL_UPTAKE = 1.4
_PLAIN_LIVER_HU = 52
_ARTERIAL_SHARE = 0.7  # of the liver's enhancement by those lines: fed by the portal vein, it lags. Fitted to six scans
_RUNS = 4  # of slabs from foot to head, over which a paper model's tokens are averaged


def parse_aspects(by: str | Sequence[str]) -> tuple[str, ...]:
    """The aspects named in a list or between commas. Empty for "all"."""
    names = {name.strip().casefold() for name in (by.split(",") if isinstance(by, str) else by)}
    if not names or names - {*ASPECTS, ALL}:
        raise InputError(f"Cannot compare by {by!r}. Choose from: {', '.join((*ASPECTS, ALL))}.")
    return () if ALL in names else tuple(name for name in ASPECTS if name in names)


def has_plain_tokens(model: Description) -> bool:
    """Whether all cases' groups lie in one frame, so that they can be subtracted."""
    return model.codec == "paper"


def tissue_vectors(traits: Traits, organ: Organ, modality: str) -> np.ndarray:
    """(cases, 4), from arrays of traits: brightness beyond what the contrast explains, brightness, and texture."""
    if modality == "CT":
        others = {name: line for name, line in _LIVER_FROM.items() if name != organ.name}
        estimates = [slope * getattr(traits, name) + start for name, (slope, start) in others.items()]
        expected = _UPTAKE.get(organ.name, _USUAL_UPTAKE) * known_mean(estimates)
        if organ.name == "liver":
            lagging = _PLAIN_LIVER_HU + _ARTERIAL_SHARE * (expected - _PLAIN_LIVER_HU)
            expected = np.where(traits.phase == PHASES.index(ARTERIAL), lagging, expected)
    else:
        expected = traits.spleen * (np.nan if organ.name == "spleen" else 0.5)
    return np.column_stack(
        [
            (traits.mean - expected) / 20,
            traits.mean / 80,
            np.log(traits.mottle + 2) * 0.6,
            np.log(traits.grain + 2) * 0.3,  # tells more of the scanner than of the patient
        ]
    )


def lesion_vectors(traits: Traits) -> np.ndarray:
    """(cases, 6), for traits that hold arrays. All 0 without lesions, and a lone speck is near that."""
    presence = traits.lesion_ml / (traits.lesion_ml + 1.5)
    vectors = np.column_stack(
        [
            presence * 1.6,
            presence * np.log1p(traits.lesions) * 0.7,
            presence * np.log1p(traits.largest_mm / 10) * 0.7,
            np.log1p(100 * traits.lesion_ml / np.maximum(traits.volume_ml, 0.1)) * 0.5,
            presence * np.tanh(traits.lesion_contrast / 50),
            presence * traits.lesion_mottle / 40,
        ]
    )
    vectors[np.isnan(traits.lesions)] = np.nan
    return vectors


def token_vector(case: Case, group: Organ) -> np.ndarray:
    """A paper model's group, over the slabs that show its organ; the background's, over those that show any.

    The paper compares single slices. Scans differ in their number, so each quarter of the slabs is averaged.
    """
    description = case.model.description
    organs = [group] if group.label else [organ for organ in case.groups if organ.label]
    layers = filter(None, map(case.outline, organs))
    boxes = [box for layer in layers if (box := bounding_box(layer.occupancy > description.thresholds["direct"]))]
    values = case.tokens.groups[group.name].values
    slab = description.options["slab"]
    start = min((box[0].start for box in boxes), default=0) // slab
    stop = -(-max((box[0].stop for box in boxes), default=len(values) * slab) // slab)
    shares = np.arange(start, stop).repeat(_RUNS).reshape(_RUNS, -1)
    return np.concatenate([values[run].mean(0).ravel() for run in shares]) / np.float32(_RUNS**0.5)


def known_mean(terms: Sequence[np.ndarray], weights: Sequence[float] | None = None) -> np.ndarray:
    """Element by element, the weighted mean of the terms that are not NaN; NaN where all are. None is negative."""
    stacked = np.array(terms, np.float32).reshape(len(terms), -1)
    own = np.array(weights or [1] * len(terms), np.float32)
    weight = own @ (~np.isnan(stacked)).astype(np.float32)
    total = own @ np.fmax(stacked, np.zeros_like(weight), out=stacked)  # NaN becomes 0, far quicker than by `where`
    with np.errstate(invalid="ignore"):
        return (total / weight).reshape(terms[0].shape)


class TraitTable:
    """The distance is the root mean square over the numbers that both organs have."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._columns = np.ascontiguousarray(vectors.T, np.float32)

    def distances(self, query: np.ndarray) -> np.ndarray:
        return np.sqrt(known_mean(list(np.square(self._columns - query[:, None].astype(np.float32)))))

    def pairs(self, rows: np.ndarray) -> np.ndarray:
        return np.sqrt(known_mean([np.square(column[:, None] - column) for column in self._columns[:, rows]]))

    def points(self, rows: np.ndarray) -> np.ndarray:
        """What is unknown is taken to be usual."""
        columns = np.ma.masked_invalid(self._columns[:, rows])
        centred = columns - np.ma.median(columns, 1, keepdims=True)
        return centred.filled(0).T / len(columns) ** 0.5


class TokenTable:
    """The distance is L2. It takes over ``vectors``."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._centre = vectors.sum(0) / max(len(vectors), 1)  # groups are so alike that rounding would swamp the rest
        vectors -= self._centre
        self._vectors = vectors
        self._squares = np.einsum("nf,nf->n", vectors, vectors)

    def distances(self, query: np.ndarray) -> np.ndarray:
        if not len(self._vectors):
            return self._squares
        query = query - self._centre
        return np.sqrt((self._squares + query @ query - 2 * (self._vectors @ query)).clip(0))

    def pairs(self, rows: np.ndarray) -> np.ndarray:
        squares = self._squares[rows]
        return np.sqrt((squares[:, None] + squares - 2 * self._vectors[rows] @ self._vectors[rows].T).clip(0))

    def points(self, rows: np.ndarray) -> np.ndarray:
        return self._vectors[rows] + self._centre  # a map shows several tables together
