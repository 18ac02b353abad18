"""What the panel can ask of the one scan that the worker holds. Positions are RAS, in the frame that it was sent in."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import OWTEngine  # its names for search load when they are first used
from OWTEngine.datasets.masks import read_mask
from OWTEngine.inference import api
from OWTEngine.inference.case import Case, open_case
from OWTEngine.inference.measure import with_details
from OWTEngine.inference.runtime import import_runtime
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Grid, Scan, bounding_box
from OWTEngine.worker.canvas import Canvas
from OWTEngine.worker.corrections import Corrections
from OWTEngine.worker.mailbox import Mailbox, Reply
from OWTEngine.worker.outlines import Drawing, Outline
from OWTEngine.worker.replies import Row, mask_reply, segments_reply
from OWTEngine.worker.volumes import blend_reply, leave_picture, take_scan

if TYPE_CHECKING:
    from OWTEngine.worker.comparing import Comparing
    from OWTEngine.worker.reviewing import Reviewing


class Session:
    _scan: Scan
    _own_grid: Grid  # the scan's, in the frame of its segments
    _found: Case  # as the model has it
    _case: Case  # with the user's corrections
    _canvas: Canvas
    _blend: "OWTEngine.Blend"
    _blend_window: tuple[float, float]

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self.chores: Iterator[Callable[[], object]] = iter([import_runtime])  # for while no request waits
        self.progress: Callable[[int, int], None] | None = None  # hears done and total of the request in hand

    @cached_property
    def review(self) -> "Reviewing":
        from OWTEngine.worker.reviewing import Reviewing

        return Reviewing(self._mailbox)

    @cached_property
    def compare(self) -> "Comparing":
        from OWTEngine.worker.comparing import Comparing

        return Comparing(self._mailbox, lambda: self._case, self._scan_set_aside)

    def hold(
        self, shape: list[int], dtype: str, affine: np.ndarray, modality: str | None, own_affine: np.ndarray
    ) -> None:
        """Take the voxels in the mailbox for the scan."""
        self.chores = iter(())
        self._drop("_scan", "_found", "_case", "_canvas", "_blend", "compare")
        self._scan = take_scan(self._mailbox, shape, dtype, affine, modality)
        self._own_grid = Grid(self._scan.voxels.shape, own_affine)

    def make_room(self) -> None:
        """For a second scan. There are never three, and beside a long one the pictures go too."""
        self._drop("compare", "_blend")
        if self._scan.is_long:
            self.chores = iter(())
            self._canvas = Canvas(self._mailbox)

    def open(self, model: str | None) -> Reply:
        """Encode the scan."""
        self._case = self._found = open_case(self._scan, model, sharp=False)
        self._canvas = Canvas(self._mailbox)
        return {"corners": self._corners(), "notes": self._case.notes}

    def correct(self, drawing: Drawing) -> dict[str, np.ndarray]:
        """Collect the edited groups' tokens from these outlines, in place of any earlier ones."""
        self._case = Corrections(drawing, self._own_grid).apply(self._found)
        return self._corners()

    def measure(self, drawing: Drawing) -> list[Row]:
        return Corrections(drawing, self._own_grid).rows(self._scan)

    def picture(self, groups: list[str], residual: bool, whole: bool) -> Reply:
        """The reconstruction, or the scan less it, with the range of values to show. See ``Canvas.draw``."""
        uncorrected = self._case is self._found
        self._case = case = self._case.sharpened()
        if uncorrected:
            self._found = case
        reply = self._canvas.draw(case, case.model.description.select(groups), residual, whole)
        self.chores = self._canvas.prepare(case)
        return reply

    def preview(self, organs: list[str], mask: str, threshold: float | None) -> dict[str, Outline]:
        """The model's masks, on its own grid, which is quick."""
        grid = self._found.tokens.grid
        results = self._found.segment(self._found.model.description.select(organs), mask, threshold, grid)[1]
        return {group.name: Outline.of(grid.affine, one.box, one.mask.voxels) for group, one in results.items()}

    def segment(self, organs: list[str], mask: str, threshold: float | None) -> Reply:
        """The model's masks on the scan's grid, with a row of measurements for each group."""
        result = api.segment(self._found, organs, mask=mask, threshold=threshold)
        rows = list(map(asdict, with_details(result.measurements, result.results, self._scan)))
        nested = [group for group in result.organs if group in self._found.model.description.lesions]
        lesions = {group: [one for one in result.lesions or () if one.result.organ == group] for group in nested}
        return segments_reply(self._scan, rows, result.results, lesions, result.lesion_percent)

    def read_mask(self, path: str, organs: list[Organ]) -> Reply:
        """A mask of the scan as its file has it, however the scan was turned since."""
        return mask_reply(self._scan, read_mask(path, replace(self._scan, affine=self._own_grid.affine), organs))

    def count(self, library: str) -> int:
        return len(_open_library(library))

    def index(self, library: str, path: str, model: str | None) -> Reply:
        report = OWTEngine.index(library, [path], model, self.progress)
        return asdict(report) | {"count": self.count(library)}

    def rebuild(self, library: str) -> Reply:
        return asdict(OWTEngine.rebuild(library, progress=self.progress)) | {"count": self.count(library)}

    def search(self, library: str, organs: list[str], top: int, options: Reply) -> Reply:
        from OWTEngine.worker.searching import search

        return search(_open_library(library), self._case, organs, top, options)

    def keep(self, library: str, path: Path | None, patient: str | None) -> int:
        """Add the corrected case to the library, and return its number."""
        from OWTEngine.search.indexing import add_case

        return add_case(library, self._case, path, patient)

    def note(self, library: str, number: int, note: str) -> None:
        _open_library(library).set_notes({number: note})

    def match(self, library: str, number: int, organs: list[str]) -> Reply:
        """Leave the case's scan in the mailbox, or its reconstruction if the scan has gone, and get ready to blend."""
        self.make_room()
        query = _open_library(library).encode(self._case)
        other = _open_library(library).open(number)
        self._blend = OWTEngine.Blend(query, replace(other, scan=None), organs)  # or it would keep the scan
        self._blend_window = query.tokens.window
        return leave_picture(self._mailbox, other) | {"window": other.tokens.window, "centres": self._blend.centres}

    def blend(self, weight: float) -> Reply:
        """Of the scan and the last match."""
        return blend_reply(self._blend, weight, self._blend_window)

    @contextmanager
    def _scan_set_aside(self) -> Iterator[None]:
        """A long scan waits in a file without a name while a second is encoded, which takes 0.7 GB more."""
        if not self._scan.is_long:
            yield
            return
        shape = self._scan.voxels.shape
        dtype = self._scan.voxels.dtype
        with tempfile.TemporaryFile() as file:
            self._scan.voxels.tofile(file)
            self._set_voxels(np.zeros((1, 1, 1), dtype))
            try:
                yield
            finally:
                file.seek(0)
                self._set_voxels(np.fromfile(file, dtype).reshape(shape))

    def _set_voxels(self, voxels: np.ndarray) -> None:
        uncorrected = self._case is self._found
        self._scan = replace(self._scan, voxels=voxels)
        self._found = replace(self._found, scan=self._scan)
        self._case = self._found if uncorrected else replace(self._case, scan=self._scan)

    def _drop(self, *attributes: str) -> None:
        """Free what they hold before their next values are made: a long scan takes most of a gigabyte."""
        for name in attributes:
            vars(self).pop(name, None)

    def _corners(self) -> dict[str, np.ndarray]:
        """Of each group that the scan has. A paper model's groups all span the image, so their outlines say where."""
        case = self._case
        corners = {}
        for group in case.groups:
            grid = case.tokens.grid.crop(case.tokens.groups[group.name].box)
            if group.label and not case.model.codec.independent and (layer := case.outline(group)):
                inside = layer.occupancy > case.model.description.thresholds["direct"]
                grid = grid.crop(bounding_box(inside) or grid.whole)
            corners[group.name] = grid.corners()
        return corners


@lru_cache(maxsize=1)
def _open_library(folder: str) -> "OWTEngine.Library":
    """It stays open, since a library's first search is its slowest."""
    return OWTEngine.Library(folder)
