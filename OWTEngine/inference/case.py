"""A scan that has been encoded once, and all that can be had from its tokens."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.layers import Layer, compose, paint
from OWTEngine.inference.model import Model, load_model, model_of
from OWTEngine.inference.pieces import main_part
from OWTEngine.inference.placing import placing_notes
from OWTEngine.inference.quality import judge
from OWTEngine.inference.result import OrganResult
from OWTEngine.inference.view import View
from OWTEngine.organs import BACKGROUND, Organ
from OWTEngine.scans.body import MARGIN_MM
from OWTEngine.scans.limits import check_extent
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.resample import SHARP, resample
from OWTEngine.scans.scan import Box, Grid, Scan
from OWTEngine.scans.values import stack
from OWTEngine.tokens.file import is_token_file, load_tokens
from OWTEngine.tokens.groups import Tokens

type ScanLike = str | Path | Scan | Tokens
type ModelLike = str | Path | Model | None
_Fields = Mapping[Organ, tuple[Box, np.ndarray]]  # on the model's grid; a mask is where its field passes the threshold

_DECODING_NOISE = 0.08  # of the window: a reconstruction's ripples in empty space stay below this


@dataclass(frozen=True, eq=False)
class Case:
    model: Model
    tokens: Tokens
    scan: Scan | None = None  # absent when the case came from a token file

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know about the scan and the model."""
        own = placing_notes(self.tokens.grid, self.model.framing)
        return (*(self.scan.notes if self.scan else ()), *filter(None, [*own, self.model.description.notice]))

    @property
    def groups(self) -> tuple[Organ, ...]:
        """The groups that the tokens hold."""
        return tuple(group for group in self.model.description.groups if group.name in self.tokens.groups)

    def need_background(self, purpose: str) -> None:
        if BACKGROUND not in self.tokens.groups:
            raise InputError(
                f"{purpose} needs the background group, and this case has only organs, as a library's cases do. "
                "Give the scan itself."
            )

    @cached_property
    def view(self) -> View:
        """What the scan shows. Without the scan, that is read off the reconstruction, or else off the model's grid."""
        grid = self.tokens.grid
        pixel_mm = float(grid.spacing[1])
        if self.scan:
            return View([self.tokens.scan_grid, grid], self.scan, slack_mm=pixel_mm)
        if BACKGROUND in self.tokens.groups:
            low, high = self.tokens.window
            blank = low + _DECODING_NOISE * (high - low)
            return View([self.tokens.scan_grid, grid], self.picture(self.groups, grid), blank, pixel_mm)
        margin = round(MARGIN_MM / pixel_mm)  # by which the model's grid is wider than the body
        body = grid.crop((grid.whole[0], *(slice(margin, size - margin) for size in grid.shape[1:])))
        return View([self.tokens.scan_grid, body], None, slack_mm=pixel_mm)

    def layer(self, organ: Organ) -> Layer | None:
        """One group decoded alone; None for an organ that was not found."""
        layers = self._decode([organ])
        return layers[0] if layers else None

    def picture(self, groups: Sequence[Organ], grid: Grid | None = None) -> Scan:
        """The reconstruction of ``groups`` in the scan's units, on the scan's grid unless another is given."""
        tokens = self.tokens
        draw = self.model.description.thresholds["draw"]
        grid = grid or tokens.scan_grid
        first = None
        # The panel redraws on the model's grid at every tick, and most of that picture is background.
        if grid is tokens.grid and self.model.codec.independent and groups and not groups[0].label:
            first = self._background if self.layer(groups[0]) else None
        return self._as_scan(compose(self._decode(groups), tokens.grid, grid, tokens.window, draw, first), grid)

    @cached_property
    def _background(self) -> np.ndarray:
        tokens = self.tokens
        description = self.model.description
        layers = self._decode(description.groups[:1])
        return compose(layers, tokens.grid, tokens.grid, tokens.window, description.thresholds["draw"])

    def mask(
        self, organs: Sequence[Organ], method: str = "direct", threshold: float | None = None, grid: Grid | None = None
    ) -> Scan:
        """The organs' labels, on the scan's grid unless another is given."""
        threshold = self.model.description.threshold(method, threshold)
        return self._paint(self._fields(organs, method, threshold), threshold, grid)

    def segment(
        self, organs: Sequence[Organ], method: str = "direct", threshold: float | None = None, grid: Grid | None = None
    ) -> tuple[Scan, dict[Organ, OrganResult]]:
        """The same labels as ``mask`` gives, and the result for each organ that has voxels among them."""
        threshold = self.model.description.threshold(method, threshold)
        fields = self._fields(organs, method, threshold)
        labels = self._paint(fields, threshold, grid)
        results = {}
        for organ, (box, field) in fields.items():
            within = labels.grid.box_round(self.tokens.grid.crop(box))
            if (result := OrganResult.of(organ, labels, self.view, within)) and (layer := self.layer(organ)):
                quality, mark = judge(self.model.description, organ, layer.occupancy, field > threshold)
                results[organ] = replace(result, quality=quality, mark=mark)
        return labels, results

    def result(self, organ: Organ, grid: Grid | None = None) -> OrganResult | None:
        """Of one organ's direct mask, on the scan's grid unless another is given; None if it was not found."""
        return self.segment([organ], grid=grid)[1].get(organ)

    def _fields(self, organs: Sequence[Organ], method: str, threshold: float) -> _Fields:
        if method == "indirect":
            self.need_background("The indirect mask")
        usual = method == "direct" and threshold == self.model.description.thresholds["direct"]
        fields = {}
        for organ in organs:
            if organ.label and (layer := self.outline(organ) if usual else self.layer(organ)):
                field = layer.occupancy if method == "direct" else self._missing(organ, layer)
                fields[organ] = layer.box, field if usual else self._without_islands(field, organ, threshold)
        return fields

    def _paint(self, fields: _Fields, threshold: float, grid: Grid | None) -> Scan:
        grid = grid or self.tokens.scan_grid
        labels = paint({organ.label: field for organ, field in fields.items()}, self.tokens.grid, grid, threshold)
        return self._as_scan(labels, grid)

    def outline(self, organ: Organ) -> Layer | None:
        """The organ's layer, without the stray islands that its direct mask would have."""
        if organ not in self._outlines and (layer := self.layer(organ)):
            occupancy = self._without_islands(layer.occupancy, organ, self.model.description.thresholds["direct"])
            self._outlines[organ] = replace(layer, occupancy=occupancy)
        return self._outlines.get(organ)

    @cached_property
    def _outlines(self) -> dict[Organ, Layer]:
        return {}

    def _without_islands(self, field: np.ndarray, organ: Organ, threshold: float) -> np.ndarray:
        inside = field > threshold
        return field * (main_part(inside, self.tokens.grid.spacing, organ.single) == inside)

    def _missing(self, organ: Organ, layer: Layer) -> np.ndarray:
        """The paper's indirect mask: the scan, less the reconstruction of all other groups."""
        if self.scan is None:
            raise InputError("The indirect mask subtracts from the scan. Give the scan itself, or use the direct mask.")
        tokens = self.tokens
        low, high = tokens.window
        grid = tokens.grid.crop(layer.box)
        others = self.picture([group for group in self.model.description.groups if group != organ], grid)
        return resample(self.scan, grid, SHARP, tokens.window) - (others.voxels - low) / (high - low)

    def _decode(self, groups: Sequence[Organ]) -> list[Layer]:
        kept = {group.name: self.tokens.groups[group.name] for group in groups if group.name in self.tokens.groups}
        return self.model.codec.decode(kept) if kept else []

    def _as_scan(self, voxels: np.ndarray, grid: Grid) -> Scan:
        return Scan(voxels, grid.affine, self.model.description.modality, self.tokens.sources)


def open_case(
    source: ScanLike,
    model: ModelLike = None,
    series: str | None = None,
    frame: int | None = None,
    background: bool = True,
) -> Case:
    """Encode a scan, or open a token file. Without ``model``, the bundled one for the scan's modality is used.

    ``background=False`` saves time where only direct masks and organs' pictures are wanted.
    """
    if isinstance(source, str | Path) and is_token_file(source):
        source = load_tokens(source)
    if isinstance(source, Tokens):
        return Case(model_of(source, model), source)
    named = None if model is None else load_model(model)
    if not isinstance(source, Scan):
        with ThreadPoolExecutor(1) as loader:  # if this fails, it fails again when the model is used
            loader.submit((named or load_model("ct")).codec.warm_up)
            source = read_scan(source, series, frame)
    elif source.voxels.dtype.kind == "f" and not np.isfinite(source.voxels.sum(dtype=float)):
        source = replace(source, voxels=stack(source.voxels, source.voxels.shape))  # as in a file
    check_extent(source.grid, Path("The scan"))
    modality = guess_modality(source, named.description.modality if named else None)
    loaded = named or load_model(modality.lower())
    description = loaded.description
    if description.modality != modality:
        raise InputError(
            f"The model {description.name} is for {description.modality}, but this scan reads as {modality}. "
            f"Choose a model for {modality}."
        )
    return Case(loaded, loaded.codec.tokenize(source, background), source)
