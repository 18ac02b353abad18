"""Decide from the shares which organs a scan shows, and why it lacks the others."""

from dataclasses import dataclass
from statistics import median

import numpy as np

from OWTEngine.inference.attention import SURE, Attention
from OWTEngine.inference.folder import Description
from OWTEngine.inference.pieces import main_part
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Box, bounding_box, holds

OUT_OF_VIEW = "out of view"
NOTHING_THERE = "nothing there"
TOO_DOUBTFUL = "too doubtful to draw"
NO_CANDIDATES = "no candidates"  # this and the next are for lesions
NO_HOST = "its organ was not found"

_MARGIN = (1, 3, 3)  # of a frame, in cells
_EDGE = (0, 2, 2)  # cells from the grid's edge within which an organ runs out of the scan
_LEAST_CUT_ML = 2.0  # of an organ that does so
_SHRUNKEN = 0.25  # of its least size, down to which a shrunken organ is believed, if the model is sure of it
_LANDMARKS = ("liver", "right_kidney", "left_kidney", "spleen")  # no other part of the body has their like
_USUAL_MM = 30  # an organ's centre lies within this of its box in the atlas
_MISPLACED_SIZE = 4  # times its least size, for an organ that lies elsewhere: loops of bowel can pass for less
# The part of an organ that must be sure when it stands alone, and beside a convincing landmark:
_SURE_ALONE = 0.4
_SURE_WHOLE = 0.02
_SURE_SLIVER = 0.15  # cut off
_SURE_UNUSUAL = 0.22  # shrunken or misplaced


@dataclass(frozen=True)
class Candidate:
    box: Box  # its frame, in cells
    share: np.ndarray  # there, without stray islands
    ends: np.ndarray  # (2, 3): the cells at which it starts and stops; NaN where it is cut off
    volume_ml: float
    sure: float  # the part of it whose share is over SURE


class Findings:
    """Sizes are those on the model's grid, where a small body has been enlarged to an adult's."""

    def __init__(self, attention: Attention, description: Description) -> None:
        self.attention = attention
        self._organs = description.organs
        self._least_ml = {organ: description.least_ml.get(organ.name, 0) for organ in self._organs}
        self._cell_mm = np.array(description.framing["spacing"]) * (1, 2, 2)
        self._landmarks = [organ for organ in self._organs if organ.name in _LANDMARKS] or self._organs
        self.candidates = {organ: one for organ in self._landmarks if (one := self._candidate(organ))}
        convincing = {organ: one for organ, one in self.candidates.items() if self._convincing(organ, one)}
        self.in_abdomen = bool(convincing)
        self._usual = self._fit_atlas(description.options.get("atlas", {}), convincing)
        for organ in self._organs:
            if (organ not in self._landmarks or self._misplaced(organ)) and (
                one := self._candidate(organ, self._usual.get(organ))
            ):
                self.candidates[organ] = one
        self.found = {o: self.candidates[o] for o in self._organs if o in self.candidates and self._believed(o)}

    @property
    def evidence(self) -> float:
        """How well the image fits the anatomy that the model knows: 1 if every organ is large and sure."""
        sizes = {organ: one.volume_ml / max(3 * self._least_ml[organ], 1) for organ, one in self.found.items()}
        return sum(one.sure * min(sizes[organ], 1) for organ, one in self.found.items()) / len(self._organs)

    @property
    def shows_dome(self) -> bool:
        """Whether the top of the liver is in view."""
        return any(organ.name == "liver" and np.isfinite(one.ends[1, 0]) for organ, one in self.found.items())

    def reasons(self) -> dict[Organ, str]:
        """For each organ that was not found, where the model can tell."""
        missing = [organ for organ in self._organs if organ not in self.found]
        return {organ: reason for organ in missing if (reason := self._reason(organ))}

    def _reason(self, organ: Organ) -> str | None:
        one = self.candidates.get(organ)
        usual = self._usual.get(organ)
        whole = tuple(slice(0, size) for size in self.attention.cells.shape[1:])
        if not self._possible(organ) or (usual and not holds(whole, _centre(usual))):
            return OUT_OF_VIEW
        least_ml = self._least_ml[organ]
        if self._misplaced(organ) or not self.in_abdomen:
            least_ml *= _MISPLACED_SIZE
        else:
            least_ml = min(_SHRUNKEN * least_ml, _LEAST_CUT_ML)
        if one and one.volume_ml >= least_ml:
            return TOO_DOUBTFUL
        if usual:
            return NOTHING_THERE
        return None if self.in_abdomen else OUT_OF_VIEW

    def _possible(self, organ: Organ) -> bool:
        """A small organ has look-alikes all over the body, so it needs a landmark beside it."""
        return self.in_abdomen or organ.facts.tube or organ in self._landmarks

    def _fit_atlas(self, atlas: dict[str, list[list[float]]], landmarks: dict[Organ, Candidate]) -> dict[Organ, Box]:
        """Each organ's usual box of cells, once the atlas fits those sides of the landmarks that are in view."""
        ends = {organ: atlas[organ.name] / self._cell_mm for organ in self._organs if organ.name in atlas}
        fitted = [(one, ends[organ]) for organ, one in landmarks.items() if organ in ends]
        if not fitted:
            return {}
        by_sides = [axis[np.isfinite(axis)] for axis in np.concatenate([one.ends - usual for one, usual in fitted]).T]
        by_centres = np.mean([_centre(one.box) - usual.mean(0) for one, usual in fitted], 0)
        shift = [median(sides) if sides.size else centre for sides, centre in zip(by_sides, by_centres, strict=True)]
        slack = _USUAL_MM / self._cell_mm
        return {organ: tuple(map(slice, own[0] + shift - slack, own[1] + shift + slack)) for organ, own in ends.items()}

    def _misplaced(self, organ: Organ) -> bool:
        """Tubes have no one place."""
        one = self.candidates.get(organ)
        return bool(
            one and organ in self._usual and not organ.facts.tube and not holds(self._usual[organ], _centre(one.box))
        )

    def _convincing(self, organ: Organ, one: Candidate) -> bool:
        return one.volume_ml >= self._least_ml[organ] and one.sure >= _SURE_ALONE

    def _believed(self, organ: Organ) -> bool:
        one = self.candidates[organ]
        least_ml = self._least_ml[organ]
        if not least_ml:
            return True
        if not self._possible(organ):
            return False
        if self._misplaced(organ):
            return one.volume_ml >= _MISPLACED_SIZE * least_ml and one.sure >= _SURE_UNUSUAL
        if one.volume_ml >= least_ml:
            return one.sure >= (_SURE_WHOLE if self.in_abdomen else _SURE_ALONE)
        if np.isnan(one.ends).any() and one.volume_ml >= min(least_ml, _LEAST_CUT_ML):
            return one.sure >= (_SURE_SLIVER if self.in_abdomen else _SURE_ALONE)
        return self.in_abdomen and one.volume_ml >= _SHRUNKEN * least_ml and one.sure >= _SURE_UNUSUAL

    def _candidate(self, organ: Organ, usual: Box | None = None) -> Candidate | None:
        cells = self.attention.cells[organ.label - 1]
        if (rough := bounding_box(cells > 0.5, _MARGIN)) is None:
            return None
        origin = np.array([side.start for side in rough])
        inside = cells[rough] > 0.5
        main = main_part(inside, self._cell_mm, organ.single, cells[rough] > SURE, usual and _moved(usual, -origin))
        bare = bounding_box(main)
        frame = bounding_box(main, _MARGIN)
        assert bare and frame
        box = _moved(frame, origin)
        fineness = self.attention.fineness
        share = self.attention.share(organ, box) * (main == inside)[frame].repeat(fineness, 2).repeat(fineness, 1)
        ends = origin + np.array([(side.start, side.stop) for side in bare]).T
        cut = np.array([ends[0] <= _EDGE, ends[1] >= np.subtract(cells.shape, _EDGE)])
        count = np.count_nonzero(share > 0.5)
        volume_ml = float(count * self._cell_mm.prod() / fineness**2 / 1000)
        return Candidate(box, share, np.where(cut, np.nan, ends), volume_ml, float(np.sum(share > SURE) / count))


def _centre(box: Box) -> np.ndarray:
    return np.array([(side.start + side.stop) / 2 for side in box])


def _moved(box: Box, shift: np.ndarray) -> Box:
    return tuple(slice(side.start + by, side.stop + by) for side, by in zip(box, shift.tolist(), strict=True))
