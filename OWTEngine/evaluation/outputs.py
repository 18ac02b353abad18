"""What each kind of model makes of a case, always on the case's own grid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from OWTEngine.datasets.labels import read_picture
from OWTEngine.evaluation.subject import COLOUR_WINDOW, Subject, resized
from OWTEngine.inference import api
from OWTEngine.inference.baselines import Baseline
from OWTEngine.inference.case import Case, open_case
from OWTEngine.inference.folder import Description
from OWTEngine.inference.layers import paint
from OWTEngine.inference.measure import Measurement
from OWTEngine.inference.model import CODECS, Model
from OWTEngine.inference.paper import PaperCodec
from OWTEngine.inference.pieces import main_part
from OWTEngine.organs import Organ
from OWTEngine.scans.body import Framing, Window, prepare
from OWTEngine.scans.fields import Field
from OWTEngine.scans.resample import SHARP, resample
from OWTEngine.scans.scan import Box, Grid, Scan
from OWTEngine.tokens.groups import Tokens


@dataclass(frozen=True, eq=False)
class Output:
    """Pictures are (channels, D, H, W), in the scan's units. What a model cannot make is left out."""

    masks: Mapping[str, np.ndarray] = field(default_factory=dict)  # "direct" and "indirect"
    whole: np.ndarray | None = None
    alone: Callable[[Sequence[Organ]], np.ndarray] | None = None  # the picture of these groups
    measurements: Sequence[Measurement] = ()
    lesions: Mapping[str, np.ndarray] = field(default_factory=dict)  # as ``masks``, whose organs include these


class Runner:
    def __init__(self, description: Description) -> None:
        self.description = description
        self.framing = Framing(**description.framing)
        self._model = Model(description) if description.codec in CODECS else Baseline(description)

    def run(self, subject: Subject) -> Output:
        if subject.scan is None:
            image, _ = read_picture(subject.case, self.framing.field)
            seen = _Prepared(image, resized(subject.grid, image.shape[2:]), COLOUR_WINDOW, subject.grid)
        elif isinstance(self._model, Model):
            return _volume(self._model, subject.scan)
        else:
            scan, window = prepare(subject.scan, self.framing)
            seen = _Prepared(scan.voxels, scan.grid, window, subject.grid)
        if isinstance(self._model, Model):
            return _colour(self._model, seen)
        if self.description.codec == "mae":
            return Output(whole=seen.picture(self._model.picture(seen.image), self.description.thresholds["draw"]))
        labels = self._model.labels(seen.image)
        masks = {organ: labels == organ.label for organ in self.description.organs}
        if subject.scan:
            masks = {organ: main_part(mask, seen.grid.spacing, organ.single) for organ, mask in masks.items()}
        fields = {organ.label: (seen.grid.whole, mask.astype(np.float32)) for organ, mask in masks.items()}
        return Output({"direct": paint(fields, seen.grid, seen.target, 0.5)})


@dataclass(frozen=True, eq=False)
class _Prepared:
    """An image as a model sees it, and the way back to the case's grid."""

    image: np.ndarray
    grid: Grid
    window: Window
    target: Grid

    def picture(self, drawn: np.ndarray, draw: float) -> np.ndarray:
        low, high = self.window
        channels = drawn.reshape(-1, *self.grid.shape)
        values = np.clip(
            [resample(Scan(one, self.grid.affine), self.target, SHARP, smooth=False) for one in channels], 0, 1
        )
        return low + (high - low) * values * (values.max(0) > draw)


def _volume(model: Model, scan: Scan) -> Output:
    case = open_case(scan, model)
    direct, indirect = (api.segment(case, mask=method) for method in ("direct", "indirect"))

    def alone(organs: Sequence[Organ]) -> np.ndarray:
        """What is not drawn is black in any window."""
        voxels = case.picture(organs).voxels[None]
        low = np.float32(case.tokens.window[0])
        return np.where(voxels > (np.rint(low) if voxels.dtype.kind == "i" else low), voxels, np.float32(-np.inf))

    masks = {"direct": direct.mask.voxels, "indirect": indirect.mask.voxels}
    lesions = {"direct": case.mask(model.description.lesions).voxels} if model.description.lesions else {}
    return Output(masks, api.reconstruct(case).voxels[None], alone, direct.measurements, lesions)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ColourCase(Case):
    """Of a colour picture. A mask is where the brightest channel passes the threshold, however small the piece."""

    image: np.ndarray

    def drawn(self, groups: Sequence[Organ]) -> np.ndarray:
        layers = self.layers(groups)
        return layers[0].texture if layers else np.zeros_like(self.image)

    def _occupancy(self, organ: Organ) -> Field | None:
        own = super()._occupancy(organ)
        return own and Field(own.box, own.values.max(0))

    def _missing(self, organ: Organ, box: Box) -> np.ndarray:
        return (self.image - self.drawn([group for group in self.groups if group != organ])).max(0)

    def _without_islands(self, field: np.ndarray, organ: Organ, threshold: float) -> np.ndarray:
        return field


def _colour(model: Model, seen: _Prepared) -> Output:
    description = model.description
    assert isinstance(model.codec, PaperCodec)  # no other takes colour
    tokens = Tokens(model.codec.encode(seen.image), seen.grid, seen.target, seen.window, description.hash)
    case = _ColourCase(model, tokens, image=seen.image)

    def picture(groups: Sequence[Organ]) -> np.ndarray:
        return seen.picture(case.drawn(groups), description.thresholds["draw"])

    masks = {method: case.mask(description.organs, method).voxels for method in ("direct", "indirect")}
    return Output(masks, picture(case.groups), picture)
