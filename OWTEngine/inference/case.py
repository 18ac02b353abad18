"""A scan that has been encoded once, and all that can be had from its tokens."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.folder import Description
from OWTEngine.inference.layers import Layer, compose, paint, place
from OWTEngine.inference.model import Model, load_model, model_of
from OWTEngine.inference.nesting import Nest
from OWTEngine.inference.outlines import labels_on
from OWTEngine.inference.pieces import main_part, without_specks
from OWTEngine.inference.placing import placing_notes
from OWTEngine.inference.quality import EDITED, judge
from OWTEngine.inference.result import OrganResult
from OWTEngine.inference.runtime import sparing
from OWTEngine.inference.view import View
from OWTEngine.organs import BACKGROUND, Organ
from OWTEngine.scans.body import MARGIN_MM
from OWTEngine.scans.fields import Field, grown
from OWTEngine.scans.limits import check_extent
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.resample import SHARP, resample
from OWTEngine.scans.scan import Box, Grid, Scan
from OWTEngine.scans.threads import each_in_threads
from OWTEngine.scans.values import stack
from OWTEngine.tokens.file import is_token_file, load_tokens
from OWTEngine.tokens.groups import Tokens

type ScanLike = str | Path | Scan | Tokens
type ModelLike = str | Path | Model | None
_Fields = Mapping[Organ, Field]  # on the model's grid; a mask is where its field passes the threshold

_DECODING_NOISE = 0.08  # of the window: a reconstruction's ripples in empty space stay below this
_SPECK_VOXELS = 8  # of the model's: decoding and resampling can break so much off a lesion's rim
_WINDOW_END = 0.02  # of the window: a decoded value this near either end may have been clipped
_MOST_CLIPPED = 0.02  # of an organ's voxels. So much gas would move its mean by 18 HU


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
            # A paper model draws no skin, so all that it does draw must count as body, the fat too.
            noise = _DECODING_NOISE if self.model.codec.independent else self.model.description.thresholds["draw"]
            blank = low + noise * (high - low)
            return View([self.tokens.scan_grid, grid], self.picture(self.groups, grid), blank, pixel_mm)
        margin = round(MARGIN_MM / pixel_mm)  # by which the model's grid is wider than the body
        body = grid.crop((grid.whole[0], *(slice(margin, size - margin) for size in grid.shape[1:])))
        return View([self.tokens.scan_grid, body], None, slack_mm=pixel_mm)

    def need_lesions(self, groups: Iterable[Organ]) -> None:
        """Refuse a lesion group that was not looked for, which would pass for one without candidates."""
        for group in groups:
            if group in self.model.description.lesions and not self.tokens.looked_for(group.name):
                raise InputError(f"This case was opened without looking for {group.title}. Encode the scan again.")

    def layer(self, organ: Organ) -> Layer | None:
        """One group decoded, an organ with its lesions; None for one that was not found."""
        layers = self.layers([organ])
        return layers[0] if layers else None

    def tissue(self, organ: Organ) -> np.ndarray:
        """The brightness in the frame of an organ that was found, from 0 to 1 and without its lesions.

        A paper model's group fades towards its rim when drawn alone, by up to 100 HU, so it is drawn among all.
        """
        layers = self.layers([organ] if self.model.codec.independent else self.groups, self.model.description.lesions)
        return layers[0].texture

    def picture(
        self, groups: Sequence[Organ], grid: Grid | None = None, without: Collection[Organ] = (), sharp: bool = True
    ) -> Scan:
        """The reconstruction of ``groups`` in the scan's units, on the scan's grid unless another is given.

        An organ is drawn with its lesions, unless their group is among ``without``. Fine tokens are used if ``sharp``,
        and never on the model's own grid.
        """
        tokens = self.tokens
        draw = self.model.description.thresholds["draw"]
        grid = grid or tokens.scan_grid
        groups = [group for group in groups if group not in without]
        first = None
        # The panel redraws on the model's grid at every tick, and most of that picture is background.
        if grid is tokens.grid and self.model.codec.independent and groups and not groups[0].label:
            first = self._background if self.layer(groups[0]) else None
        layers = self.layers(groups, without, sharp and grid is not tokens.grid)
        return self._as_scan(compose(layers, tokens.grid, grid, tokens.window, draw, first), grid)

    def scan_or_picture(self) -> Scan:
        """The scan, or else its reconstruction on the model's grid."""
        return self.scan or self.picture(self.groups, self.tokens.grid)

    @cached_property
    def _background(self) -> np.ndarray:
        tokens = self.tokens
        description = self.model.description
        layers = self.layers(description.groups[:1])
        return compose(layers, tokens.grid, tokens.grid, tokens.window, description.thresholds["draw"])

    def sharpened(self) -> "Case":
        """With fine tokens for each organ and its lesions, if the scan is at hand."""
        if self.scan is None or not self.model.codec.independent:
            return self
        details = self.nest.details(self.scan, self.groups)
        return self if details == self.tokens.details else replace(self, tokens=replace(self.tokens, details=details))

    def with_outline(self, organ: Organ, mask: Scan) -> "Case":
        """The case with an organ's tokens, or a lesion group's, collected from the user's outline.

        ``mask`` is nonzero within the outline, on any grid: a part of the scan's is quickest. An empty one removes the
        group. The background, the organ's lesions and any neighbour that the outline takes voxels from follow.
        """
        if self.scan is None:
            raise InputError("Tokens are collected from the scan, and this case has none. Give the scan itself.")
        if not organ.label or organ not in self.model.description.groups:
            raise InputError(f"The model {self.model.description.name} has no organ {organ.name!r} to outline.")
        case = replace(self, tokens=self.model.codec.redraw(self.tokens, self.scan, organ, mask))
        return case.sharpened() if self.tokens.details else case

    def mask(
        self, organs: Sequence[Organ], method: str = "direct", threshold: float | None = None, grid: Grid | None = None
    ) -> Scan:
        """The organs' labels, on the scan's grid unless another is given. A lesion group's lies over its organ's."""
        return self._segment(organs, method, threshold, grid, judged=False)[0]

    def segment(
        self, organs: Sequence[Organ], method: str = "direct", threshold: float | None = None, grid: Grid | None = None
    ) -> tuple[Scan, dict[Organ, OrganResult]]:
        """The same labels as ``mask`` gives, and the result for each group that has voxels among them.

        An organ's result includes its lesions.
        """
        return self._segment(organs, method, threshold, grid, judged=True)

    def _segment(
        self, groups: Sequence[Organ], method: str, given: float | None, grid: Grid | None, judged: bool
    ) -> tuple[Scan, dict[Organ, OrganResult]]:
        description = self.model.description
        self.need_lesions(groups)
        threshold = description.threshold(method, given)
        lesions = {group: description.hosts(group) for group in groups if group in description.lesions}
        unnamed = [host for hosts in lesions.values() for host in hosts if host not in groups]
        fields = self._fields([group for group in (*groups, *unnamed) if group not in lesions], method, threshold)
        labels = self._paint(fields, threshold, grid)
        wanted = [organ for organ in fields if judged and organ in groups]
        results = each_in_threads(lambda organ: self._result(organ, labels, fields[organ], threshold), wanted)

        # A lesion can be darker or brighter than what is left without it, so it has no indirect mask.
        threshold = threshold if method == "direct" else description.thresholds["direct"]
        for group, field in self._fields(list(lesions), "direct", threshold).items():
            box, values = place(field.values, self.tokens.grid.crop(field.box), labels.grid)
            inside = np.isin(labels.voxels[box], [host.label for host in lesions[group]]) & (values > threshold)
            if inside.any() and group.name not in self.tokens.edited:
                inside = without_specks(inside, _SPECK_VOXELS * self.tokens.grid.voxel_ml / labels.grid.voxel_ml)
            np.copyto(labels.voxels[box], group.label, where=inside)
            if judged and (result := self._result(group, labels, field, threshold)):
                results[group] = result
        for host in fields.keys() & unnamed:
            part = labels.voxels[labels.grid.box_round(self.tokens.grid.crop(fields[host].box))]
            part[part == host.label] = 0
        return labels, results

    def _result(self, group: Organ, labels: Scan, field: Field, threshold: float) -> OrganResult | None:
        result = OrganResult.of(group, labels, self.view, labels.grid.box_round(self.tokens.grid.crop(field.box)))
        if result is None or (own := self._occupancy(group)) is None:
            return None
        if group.name in self.tokens.edited:
            return replace(result, mark=EDITED)
        quality, mark = judge(self.model.description, group, own.values, field.values > threshold)
        return replace(result, quality=quality, mark=mark)

    def values(self, result: OrganResult) -> np.ndarray:
        """The scan's values on a result's grid. Without the scan, the reconstruction's."""
        grid = result.mask.grid
        if self.scan:
            return Field(*place(self.scan.voxels, self.scan.grid, grid)).on(grid.whole)
        return self.picture(self.groups, grid).voxels

    def keeps(self, values: np.ndarray) -> bool:
        """Whether some of ``values``' numbers have a true mean: a reconstruction has none beyond its window."""
        # A window that follows the scan's percentiles, as for MR, clips little more than noise.
        if self.scan or not self.model.framing.window:
            return True
        low, high = self.tokens.window
        return not is_clipped((values - np.float32(low)) / (high - low))

    def result(self, organ: Organ, grid: Grid | None = None) -> OrganResult | None:
        """Of one organ's direct mask, on the scan's grid unless another is given; None if it was not found."""
        return self.segment([organ], grid=grid)[1].get(organ)

    def _fields(self, organs: Sequence[Organ], method: str, threshold: float) -> _Fields:
        if method == "indirect":
            self.need_background("The indirect mask")
        usual = method == "direct" and threshold == self.model.description.thresholds["direct"]

        def field_of(organ: Organ) -> Field | None:
            if not organ.label or not (own := self._cleaned(organ) if usual else self._occupancy(organ)):
                return None
            field = own.values if method == "direct" else self._missing(organ, own.box)
            return Field(own.box, field if usual else self._without_islands(field, organ, threshold))

        return each_in_threads(field_of, organs)

    def _paint(self, fields: _Fields, threshold: float, grid: Grid | None) -> Scan:
        grid = grid or self.tokens.scan_grid
        labels = paint({organ.label: field for organ, field in fields.items()}, self.tokens.grid, grid, threshold)
        return self._as_scan(labels, grid)

    def outline(self, organ: Organ) -> Layer | None:
        """The organ's layer, without the stray islands that its direct mask would have."""
        layer = self.layer(organ)
        cleaned = self._cleaned(organ)
        return layer and cleaned and replace(layer, occupancy=cleaned.values)

    def _occupancy(self, organ: Organ) -> Field | None:
        """That of the organ's layer. A mask needs no more, and so its healed tokens are not decoded."""
        if organ.name not in self.tokens.groups:
            return None
        group = self.tokens.groups[organ.name]
        (layer,) = self.model.codec.decode({organ.name: self.tokens.unhealed.get(group, group)})
        return Field(layer.box, layer.occupancy)

    def _cleaned(self, organ: Organ) -> Field | None:
        if organ not in self._outlines and (own := self._occupancy(organ)):
            threshold = self.model.description.thresholds["direct"]
            self._outlines[organ] = Field(own.box, self._without_islands(own.values, organ, threshold))
        return self._outlines.get(organ)

    @cached_property
    def _outlines(self) -> dict[Organ, Field]:
        return {}

    def _without_islands(self, field: np.ndarray, organ: Organ, threshold: float) -> np.ndarray:
        if organ in self.model.description.lesions or organ.name in self.tokens.edited:
            return field
        inside = field > threshold
        return field * (main_part(inside, self.tokens.grid.spacing, organ.single) == inside)

    def _missing(self, organ: Organ, box: Box) -> np.ndarray:
        """The paper's indirect mask: the scan, less the reconstruction of all other groups."""
        if self.scan is None:
            raise InputError("The indirect mask subtracts from the scan. Give the scan itself, or use the direct mask.")
        tokens = self.tokens
        low, high = tokens.window
        grid = tokens.grid.crop(box)
        description = self.model.description
        others = self.picture([description.groups[0], *description.organs], grid, without=[organ], sharp=False)
        missing = resample(self.scan, grid, SHARP, tokens.window) - (others.voxels - low) / (high - low)
        # A paper model's frame is the whole scan, and it draws bone too dark. So only what is near the organ counts.
        if not self.model.codec.independent and (direct := self._cleaned(organ)):
            missing *= grown(grown(direct.values > description.thresholds["direct"]))
        return missing

    def layers(self, groups: Sequence[Organ], without: Collection[Organ] = (), sharp: bool = False) -> list[Layer]:
        """What ``picture`` composes."""
        if self.model.codec.independent:
            return self.nest.layers(groups, without, sharp)
        kept = {group.name: self.tokens.groups[group.name] for group in groups if group.name in self.tokens.groups}
        return self.model.codec.decode(kept) if kept else []

    @cached_property
    def nest(self) -> Nest:
        return Nest(self.model, self.tokens)

    def _as_scan(self, voxels: np.ndarray, grid: Grid) -> Scan:
        return Scan(voxels, grid.affine, self.model.description.modality, self.tokens.sources)


def is_clipped(unit: np.ndarray) -> bool:
    """Whether so many decoded values, from 0 to 1, lie at an end of the window that their mean is no true one."""
    return bool(np.mean(np.minimum(unit, 1 - unit) < _WINDOW_END) > _MOST_CLIPPED)


def open_case(
    source: ScanLike,
    model: ModelLike = None,
    series: str | None = None,
    frame: int | None = None,
    background: bool = True,
    lesions: bool | Callable[[Description], bool] = True,
    sharp: bool = True,
    labels: Scan | None = None,
) -> Case:
    """Encode a scan, or open a token file. Without ``model``, the bundled one for the scan's modality is used.

    ``labels`` is a label map on the scan's grid, in the model's label values, whose outlines replace the model's.
    Organs that it lacks are absent. If it has no lesions, the model looks for them within its organs.

    Three things can be left out to save time: the ``background`` group, which direct masks do not need; the search
    for ``lesions``, which then stay in their organ's group (a function decides this once the model is known); and the
    fine tokens that make pictures ``sharp``. Without the background there are no fine tokens either.
    """
    if isinstance(source, str | Path) and is_token_file(source):
        source = load_tokens(source)
    if isinstance(source, Tokens):
        if labels:
            raise InputError("Tokens are collected from the scan, so a mask cannot change a token file. Give the scan.")
        return Case(model_of(source, model), source)
    named = None if model is None else load_model(model)
    if not isinstance(source, Scan):
        with ThreadPoolExecutor(1) as loader:  # if this fails, it fails again when the model is used
            loader.submit((named or load_model("ct")).codec.warm_up, lesions is True)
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
    lesions = lesions(description) if callable(lesions) else lesions
    with sparing(source):
        tokens = loaded.codec.tokenize(source, background, lesions, labels and labels_on(source, labels))
    case = Case(loaded, tokens, source)
    return case.sharpened() if sharp and background else case
