"""The user's segments on the scan's grid: as whole organs, as measurements and as tokens."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from OWTEngine.inference.case import Case
from OWTEngine.inference.layers import place
from OWTEngine.inference.lesions import lesions_in, percent_of_hosts
from OWTEngine.inference.measure import results_of, rows_of
from OWTEngine.inference.quality import EDITED
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import Field, highest, host_of
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.worker.outlines import Drawing, DrawnSegment, Outline
from OWTEngine.worker.replies import Row

_OUTSIDE = "outside the edited organ"
_ERASED = "erased"
_NOTHING = Field((slice(0, 1),) * 3, np.zeros((1, 1, 1), bool))


class Corrections:
    """A lesion is part of its organ, whichever of the two was edited.

    So a lesion that the user has drawn or changed adds to the organ, and an untouched candidate ends where an edited
    organ does.
    """

    def __init__(self, drawing: Drawing, grid: Grid) -> None:
        """``grid`` is the scan's, in the frame of the segments."""
        self._drawing = drawing
        self.edited = set(drawing.edited)
        self._laid = {part.identifier: _lay(part.outline, grid) for own in drawing.parts.values() for part in own}
        self.masks = self._merge([group for group in drawing.parts if group not in drawing.hosts])
        for group, hosts in drawing.hosts.items():
            for part in drawing.parts[group]:
                self._nest(group, part, [host for host in hosts if host in self.masks])
        self.masks |= self._merge(list(drawing.hosts))

    def rows(self, scan: Scan) -> list[Row]:
        """One for each group of the drawing."""
        groups = list(self._drawing.parts)
        rows = []
        for group, measured in zip(groups, rows_of(results_of(scan, self.masks), groups, scan), strict=True):
            if group in self.edited:
                measured = replace(measured, mark=EDITED, edited=True, reason=None if measured.found else _ERASED)
            rows.append(asdict(measured) | (self._lesions(group, scan) if group in self._drawing.hosts else {}))
        return rows

    def apply(self, case: Case) -> Case:
        """The case with tokens from the edited outlines, as far as its model has those groups."""
        assert case.scan
        edited = {group.name: self.masks.get(group, _NOTHING) for group in self.edited}
        for group in case.model.description.groups:
            if group.name in edited:
                box, inside = edited[group.name]
                case = case.with_outline(group, Scan(inside, case.scan.grid.crop(box).affine))
        return case

    def _merge(self, groups: Sequence[Organ]) -> dict[Organ, Field]:
        laid = {group: [self._laid[part.identifier] for part in self._drawing.parts[group]] for group in groups}
        return {group: highest(masks) for group, own in laid.items() if (masks := list(filter(None, own)))}

    def _nest(self, group: Organ, part: DrawnSegment, hosts: Sequence[Organ]) -> None:
        if not hosts or (lesion := self._laid[part.identifier]) is None:
            return
        within = lesion.values & np.logical_or.reduce([self.masks[host].on(lesion.box) for host in hosts])
        if np.array_equal(within, lesion.values):
            return
        if part.touched:
            host = host_of(lesion, {one: self.masks[one] for one in hosts})
            self.masks[host] = highest([self.masks[host], lesion])
            self.edited.add(host)
        elif self.edited.intersection(hosts):
            self._laid[part.identifier] = Field(lesion.box, within).tight()
            self.edited.add(group)

    def _lesions(self, group: Organ, scan: Scan) -> Row:
        """A segment that is in several pieces gets a row for each, since a diameter must not span them."""
        rows = []
        for part in self._drawing.parts[group]:
            own = {"segment": part.identifier, "edited": part.touched}
            if mask := self._laid[part.identifier]:
                pieces = lesions_in(results_of(scan, {group: mask})[group], scan.voxels[mask.box])
                rows += [own | {"found": True} | piece.row() for piece in pieces]
            elif part.outline:
                rows.append(own | {"found": False, "reason": _OUTSIDE})
        hosts = [self.masks[host].values for host in self._drawing.hosts[group] if host in self.masks]
        lesions = self.masks.get(group, _NOTHING).values
        return {"lesions": rows, "percent_of_organ": percent_of_hosts(lesions, hosts)}


def _lay(outline: Outline | None, grid: Grid) -> Field | None:
    """Segment Editor can give a segment a grid of its own."""
    if outline is None:
        return None
    box, values = place(outline.unpack(), outline.grid, grid)
    return Field(box, values if values.dtype == bool else values > 0.5).tight()
