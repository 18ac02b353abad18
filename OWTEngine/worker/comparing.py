"""The panel's scan against another visit. "Own" is the panel's scan, and positions are in its frame."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

import OWTEngine
from OWTEngine.inference.case import Case, open_case
from OWTEngine.organs import Organ
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.visit import Visit
from OWTEngine.studies.follow_up import wording
from OWTEngine.studies.follow_up.comparison import Comparison
from OWTEngine.studies.follow_up.shapes import moved
from OWTEngine.studies.follow_up.timepoint import Timepoint
from OWTEngine.worker.mailbox import Mailbox, Reply
from OWTEngine.worker.outlines import Outline
from OWTEngine.worker.volumes import blend_reply, leave_picture, take_scan


class Comparing:
    _other: Timepoint
    _own: Timepoint
    _comparison: Comparison

    def __init__(
        self, mailbox: Mailbox, own_case: Callable[[], Case], room: Callable[[], AbstractContextManager]
    ) -> None:
        """Within ``room``, there is memory to encode a second scan, and ``own_case`` must not be used."""
        self._mailbox = mailbox
        self._own_case = own_case
        self._room = room
        self._blends: dict[str, OWTEngine.Blend] = {}

    def take_volume(self, shape: list[int], dtype: str, affine: np.ndarray, modality: str | None, visit: Visit) -> None:
        """The voxels in the mailbox are the other visit."""
        self._encode(replace(take_scan(self._mailbox, shape, dtype, affine, modality), visit=visit))

    def take_match(self, library: str, number: int) -> Reply:
        """A library's case is the other visit. Its scan, or if that has gone its organs, are left in the mailbox."""
        case = OWTEngine.Library(library).open(number)
        if case.scan:
            self._encode(case.scan)
        else:
            self._other = Timepoint(case)
        return leave_picture(self._mailbox, case)

    def run(self, visit: Visit, own_first: bool | None) -> Reply:
        """Without ``own_first`` the dates decide, and without dates the panel's scan is the later one."""
        other = self._other
        self._own = own = Timepoint(self._own_case())
        own.visit = visit
        if own_first is None:
            own_first = bool(visit.date and other.visit.date and visit.date < other.visit.date)
        self._comparison = comparison = Comparison(own, other) if own_first else Comparison(other, own)
        self._blends = {}
        return {
            "own_first": own_first,
            "dates": [one.visit.date for one in (comparison.before, comparison.after)],
            "result": comparison.as_json(),
            "warning": comparison.warning,
            "other_notes": comparison.other_notes,
            "rows": self._rows(),
            "totals": wording.totals(comparison),
            "window": other.case.tokens.window,
            "same_scale": comparison.conditions.modality == "CT",
            "blends": own.model.hash == other.model.hash,
            "outlines": [_outlines(one) for one in (own, other)],
        }

    def blend(self, organ: str, weight: float) -> Reply:
        """From the earlier visit at 0 to the later at 1."""
        own_first = self._comparison.before is self._own
        if organ not in self._blends:
            to_other = np.linalg.inv(self._to_own(organ))
            self._blends[organ] = OWTEngine.Blend(self._own.case, self._other.case, organ, to_other)
        return blend_reply(self._blends[organ], weight if own_first else 1 - weight, self._own.case.tokens.window)

    def save(self, folder: str) -> str:
        return str(OWTEngine.save_comparison(self._comparison, folder))

    def _encode(self, scan: Scan) -> None:
        """With the panel's model, unless that is for the other modality."""
        model = self._own_case().model
        modality = model.description.modality
        chosen = model if guess_modality(scan, modality) == modality else None
        with self._room():
            self._other = Timepoint(open_case(scan, chosen, background=False))

    def _to_own(self, organ: str) -> np.ndarray:
        matrix = self._comparison.alignment(organ).rigid
        return np.linalg.inv(matrix) if self._comparison.before is self._own else matrix

    def _rows(self) -> list[dict[str, Any]]:
        """Each has its cells, the matrix that lays the other visit on the own one, and the place to look at."""
        comparison = self._comparison
        rows = []
        for organ in comparison.organs:
            name = organ.organ
            matrix = self._to_own(name)
            shape = self._own.organs.get(name)
            centre = shape.centre if shape else moved(self._other.organs[name].centre, matrix)
            cells = wording.organ_brief(organ)
            flagged = bool(organ.changed or organ.attenuation_changed)
            rows.append({"organ": name, "cells": cells, "flagged": flagged, "matrix": matrix, "centre": centre})
        for number, lesion in enumerate(comparison.lesions, 1):
            own, other = (lesion.before_ras, lesion.after_ras)[:: 1 if comparison.before is self._own else -1]
            matrix = self._to_own(lesion.organ).copy()
            matrix[:3, 3] += own - moved(np.array(other), matrix)
            cells = wording.lesion_brief(number, lesion)
            rows.append(
                {"organ": lesion.organ, "cells": cells, "flagged": lesion.changed, "matrix": matrix, "centre": own}
            )
        return [row | {"in_both": row["organ"] in comparison.pairs} for row in rows]


def _outlines(timepoint: Timepoint) -> list[tuple[Organ, Outline]]:
    results = timepoint.results.items()
    return [
        (group, Outline.of(timepoint.case.tokens.scan_grid.affine, one.box, one.mask.voxels)) for group, one in results
    ]
