"""The picture of the ticked groups on the scan's own grid, quickly enough to follow each tick.

Each group is laid on that grid once. A tick then composes, by the rule of ``layers.compose``, only the box that it
changes, and the panel copies that into the volume which it has.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from OWTEngine.inference.case import Case
from OWTEngine.inference.layers import Layer, blank_of, lay, slabs
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import overlap, shape_of, union
from OWTEngine.scans.scan import Box, Grid, bounding_box, placed
from OWTEngine.worker.mailbox import Mailbox, Reply

_MOST_VOXELS = 2**26  # a larger picture leaves out slices
_FULL = 2**10  # an occupancy of 1. Those of 64 groups still add up within 16 bits
_FAINT = 0.02  # an occupancy that decides nothing


class _Sheet:
    """One layer on the picture's grid, laid a slab at a time so that no request waits long."""

    def __init__(self, layer: Layer, case: Case, target: Grid) -> None:
        self._grid = case.tokens.grid
        self._window = case.tokens.window
        self._target = target
        own = case.tokens.grid.crop(layer.box)
        self.box = target.box_round(own.crop(bounding_box(layer.occupancy > _FAINT, 1) or own.whole))
        self.occupancy = np.zeros(shape_of(self.box), np.uint16)
        self.values: np.ndarray = np.zeros(shape_of(self.box), blank_of(self._window).dtype)
        # The layer is let go with the last slab.
        self.waiting = [(slab, layer) for slab in slabs([self.box])] if self.values.size else []

    def lay_next(self) -> None:
        if not self.waiting:
            return
        slab, layer = self.waiting.pop()
        box, occupancy, texture = lay(layer, self._grid, self._target.crop(slab))
        own = (slice(slab[0].start - self.box[0].start, slab[0].stop - self.box[0].start),)
        low, high = self._window
        values = texture * np.float32(high - low) + np.float32(low)
        self.occupancy[own][box] = occupancy.clip(0, 1) * _FULL + 0.5
        self.values[own][box] = values if self.values.dtype.kind == "f" else np.rint(values, out=values)


class Canvas:
    """For one encoded scan, through all of its corrections."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._sheets: dict[tuple, _Sheet] = {}
        self._last: dict[Hashable, tuple[object, list[_Sheet]]] = {}  # each kind of picture's grid, and what it shows

    def draw(self, case: Case, groups: Sequence[Organ], residual: bool, whole: bool) -> Reply:
        """Leave in the mailbox what differs from the last picture of its kind, or with ``whole``, all of it.

        The kinds are: organs alone, with the background, and residuals.
        A lesion group is drawn only if it is among ``groups``.
        """
        assert case.scan
        low, high = case.tokens.window
        everything = residual or any(not group.label for group in groups)
        frame, step = _frame(case, everything)
        grid = _thinned(case.scan.grid, step)
        sheets = self._sheets_of(case, groups, step)
        for sheet in sheets:
            while sheet.waiting:
                sheet.lay_next()

        last_grid, shown = self._last.get((everything, residual), (None, []))
        self._last[everything, residual] = (frame, step), sheets
        whole = whole or last_grid != (frame, step)
        changed = _within(frame, [sheet.box for sheet in set(sheets) ^ set(shown)])
        box = frame if whole else placed(changed, frame)
        with self._mailbox.write_voxels() as file:
            for slab in _planes(box):
                picture = _compose(case, sheets, slab)
                if residual:
                    seen = case.scan.voxels[::step][slab].astype(picture.dtype)
                    picture = seen.clip(*np.array([low, high], picture.dtype), out=seen) - picture
                file.write(picture.data)
        return {
            "shape": shape_of(frame),
            "affine": grid.crop(frame).affine,
            "dtype": blank_of((low, high)).dtype.name,
            "window": ((low - high) / 4, (high - low) / 4) if residual else (low, high),
            "box": None if whole else changed,
        }

    def prepare(self, case: Case) -> Iterator[Callable[[], None]]:
        """Chores that make each group's first tick as quick as a later one. Sheets of earlier tokens are dropped."""
        description = case.model.description
        choices = [[group] for group in description.groups[1:]]
        choices += [[group, *description.hosts(group)] for group in description.lesions]
        wanted = [(groups, _frame(case, False)[1]) for groups in choices]
        if (step := _frame(case, True)[1]) == wanted[0][1]:  # or else it is large, and waits until it is asked for
            wanted.append(([description.groups[0]], step))
        tokens = {None, *case.tokens.groups.values()}
        self._sheets = {key: sheet for key, sheet in self._sheets.items() if tokens.issuperset(key[0])}
        for groups, step in wanted if case.model.codec.independent else ():
            for sheet in self._sheets_of(case, groups, step):
                while sheet.waiting:
                    yield sheet.lay_next

    def _sheets_of(self, case: Case, groups: Sequence[Organ], step: int) -> list[_Sheet]:
        assert case.scan
        description = case.model.description
        without = [group for group in description.lesions if group not in groups]
        new = partial(_Sheet, case=case, target=_thinned(case.scan.grid, step))
        if not case.model.codec.independent:
            return list(map(new, case.layers(groups, without)))
        sheets = []
        for group in case.nest.layered(groups):
            if (key := _key(case, group, without, step)) not in self._sheets:
                self._sheets[key] = new(_layer(case, group, without))
            sheets.append(self._sheets[key])
        return sheets


def _layer(case: Case, group: Organ, without: Collection[Organ]) -> Layer:
    """The background's is large, so it is decoded from a copy of its tokens, for which the model keeps nothing."""
    if group.label:
        return case.layers([group], without, sharp=True)[0]
    return case.model.codec.decode({group.name: replace(case.tokens.groups[group.name])})[0]


def _key(case: Case, group: Organ, without: Collection[Organ], step: int) -> tuple:
    """What a group's sheet is made of: its tokens, those of its lesions, and which of these it shows."""
    description = case.model.description
    lesions = [one for one in description.lesions if group in description.hosts(one) and one.name in case.tokens.groups]
    return tuple(case.tokens.groups[one.name] for one in (group, *lesions)), *(one in without for one in lesions), step


def _frame(case: Case, everything: bool) -> tuple[Box, int]:
    """The picture's box on the thinned grid, and the step between its slices. Round the organs all is blank."""
    tokens = case.tokens
    grid = tokens.scan_grid
    boxes = [tokens.groups[group.name].box for group in case.groups if group.label]
    covered = tokens.grid.crop(union(boxes)) if boxes and not everything else grid
    voxels = np.prod(shape_of(grid.box_round(covered)))
    step = max(int(np.ceil(voxels / _MOST_VOXELS)), 1)
    return _thinned(grid, step).box_round(covered), step


def _thinned(grid: Grid, step: int) -> Grid:
    return Grid((len(range(0, grid.shape[0], step)), *grid.shape[1:]), grid.affine @ np.diag([1, 1, step, 1]))


def _compose(case: Case, sheets: Sequence[_Sheet], box: Box) -> np.ndarray:
    blank = blank_of(case.tokens.window)
    picture: np.ndarray = np.empty(shape_of(box), blank.dtype)
    total, best = np.zeros((2, *picture.shape), np.uint16)
    first = True
    for sheet in sheets:
        if common := overlap(box, sheet.box):
            part, own = common
            occupancy = sheet.occupancy[own]
            np.copyto(picture[part], sheet.values[own], where=first or occupancy > best[part])
            np.maximum(best[part], occupancy, out=best[part])
            total[part] += occupancy
            first = False
    np.copyto(picture, blank, where=total <= int(case.model.description.thresholds["draw"] * _FULL))
    return picture


def _planes(box: Box) -> list[Box]:
    """The box in parts that stay in the processor's cache."""
    depth, rows, columns = box
    step = max(2**18 // max(int(np.prod(shape_of(box)[1:])), 1), 1)
    return [(slice(k, min(k + step, depth.stop)), rows, columns) for k in range(depth.start, depth.stop, step)]


def _within(frame: Box, boxes: Sequence[Box]) -> Box:
    """An index into the frame, round all that it has of the boxes."""
    common = overlap(frame, union(boxes)) if boxes else None
    return common[0] if common else (slice(0, 0),) * 3
