"""What the panel can ask of the one scan that the worker holds. Positions are RAS, in the frame that it was sent in."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

import OWTEngine  # its names for search load when they are first used
from OWTEngine.inference import api
from OWTEngine.inference.case import Case, open_case
from OWTEngine.inference.layers import union
from OWTEngine.inference.runtime import import_runtime
from OWTEngine.organs import BACKGROUND, Organ
from OWTEngine.scans.limits import check_grid
from OWTEngine.scans.resample import SHARP, resample
from OWTEngine.scans.scan import Scan, bounding_box
from OWTEngine.scans.values import stack
from OWTEngine.worker.mailbox import Mailbox, Reply


class Session:
    _case: Case
    _blend: "OWTEngine.Blend"

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._seen: np.ndarray | None = None  # the scan as the model saw it, for the residual
        self.chores: list[Callable[[], object]] = [import_runtime]  # for while no request waits
        self.progress: Callable[[int, int], None] | None = None  # hears done and total of the request in hand

    def open(
        self, shape: list[int], dtype: str, affine: list[list[float]], modality: str | None, model: str | None
    ) -> Reply:
        """Encode the voxels in the mailbox. The reply has the corners of each group that was found."""
        with self._mailbox.read_voxels() as file:
            stored = np.fromfile(file, dtype).reshape(shape)
        self._mailbox.delete_voxels()
        scan = Scan(stored if dtype == "int16" else stack(stored, stored.shape), np.array(affine), modality)
        check_grid(scan.grid, Path("The scan"))
        self._case = case = open_case(scan, model)
        self._seen = None
        tokens = case.tokens
        if case.model.codec.independent:  # decode ahead, so that a group's first tick is quick too
            self.chores = [partial(case.picture, [group], tokens.grid) for group in case.model.description.groups]
        corners = {name: tokens.grid.crop(group.box).corners() for name, group in tokens.groups.items()}
        return {"corners": corners, "notes": case.notes}

    def picture(self, groups: list[str], residual: bool) -> Reply:
        """The reconstruction, or the scan less it, on the model's grid, with the range of values to show."""
        case = self._case
        grid = case.tokens.grid
        low, high = case.tokens.window
        boxes = [group.box for name, group in case.tokens.groups.items() if name != BACKGROUND]
        if boxes and not residual and BACKGROUND not in groups:  # the rest is blank, and slow to pass on and reslice
            grid = grid.crop(union(boxes))
        voxels = case.picture(case.model.description.select(groups), grid).voxels
        if not residual:
            return {"voxels": voxels, "affine": grid.affine, "window": (low, high)}
        if self._seen is None:
            assert case.scan
            seen = low + (high - low) * resample(case.scan, grid, SHARP, (low, high)).clip(0, 1)
            self._seen = (seen if voxels.dtype.kind == "f" else seen.round()).astype(voxels.dtype, order="C")
        return {"voxels": self._seen - voxels, "affine": grid.affine, "window": ((low - high) / 4, (high - low) / 4)}

    def preview(self, organs: list[str], mask: str, threshold: float | None) -> Reply:
        """Quick masks, on the model's grid."""
        chosen = self._case.model.description.select(organs)
        grid = self._case.tokens.grid
        return {"masks": _cut_out(self._case.mask(chosen, mask, threshold, grid), chosen), "affine": grid.affine}

    def segment(self, organs: list[str], mask: str, threshold: float | None) -> Reply:
        """Masks on the scan's grid, with a row of measurements for each organ."""
        result = api.segment(self._case, organs, mask=mask, threshold=threshold)
        return {
            "masks": _cut_out(result.mask, result.organs),
            "shape": result.mask.voxels.shape,
            "affine": result.mask.affine,
            "rows": [asdict(row) for row in result.measurements],
        }

    def count(self, library: str) -> int:
        return len(_open_library(library))

    def index(self, library: str, path: str, model: str | None) -> Reply:
        report = OWTEngine.index(library, [path], model, self.progress)
        return asdict(report) | {"count": self.count(library)}

    def search(self, library: str, organs: list[str], top: int) -> list[Reply]:
        matches = _open_library(library).search(self._case, organs, top)
        return [one.as_json() | {"name": one.entry.name, "thumbnail": one.parts[0].thumbnail} for one in matches]

    def match(self, library: str, number: int, organs: list[str]) -> Reply:
        """Leave the case's scan in the mailbox, or its reconstruction if the scan has gone, and get ready to blend."""
        query = _open_library(library).encode(self._case)
        other = _open_library(library).open(number)
        self._blend = OWTEngine.Blend(query, other, organs)
        picture = other.scan or other.picture(other.groups, other.tokens.grid)
        with self._mailbox.write_voxels() as file:
            picture.voxels.tofile(file)
        return {
            "shape": picture.voxels.shape,
            "dtype": picture.voxels.dtype.name,
            "affine": picture.affine,
            "window": other.tokens.window,
            "generated": other.scan is None,
            "centres": self._blend.centres,
            "blend_window": query.tokens.window,
        }

    def blend(self, weight: float) -> Reply:
        """Of the scan and the last match."""
        picture = self._blend.picture(weight, self._blend.grid)
        return {"voxels": picture.voxels, "affine": picture.affine}


@lru_cache(maxsize=1)
def _open_library(folder: str) -> "OWTEngine.Library":
    """It stays open, since a library's first search is its slowest."""
    return OWTEngine.Library(folder)


def _cut_out(labels: Scan, organs: Sequence[Organ]) -> dict[str, tuple[list[int], np.ndarray]]:
    """For each organ that has voxels: the (k, j, i) at which its box starts, and its mask within the box."""
    masks = {}
    if filled := bounding_box(labels.voxels):
        for organ in organs:
            inside = labels.voxels[filled] == organ.label
            if box := bounding_box(inside):
                start = [outer.start + inner.start for outer, inner in zip(filled, box, strict=True)]
                masks[organ.name] = start, inside[box].astype(np.uint8, order="C")
    return masks
