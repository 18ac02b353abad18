"""One of the two scans that are compared, measured."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from OWTEngine.inference.api import segment
from OWTEngine.inference.case import Case
from OWTEngine.inference.phase import PHASE_ORGANS, UNENHANCED
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.visit import Visit
from OWTEngine.studies.follow_up.shapes import Shape

_PLAIN_HU = 65  # without contrast, neither blood nor a kidney is brighter


class Timepoint:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.model = model = case.model.description
        self.visit = case.scan.visit if case.scan else Visit()
        self.lesion_groups = [group for group in model.lesions if case.tokens.looked_for(group.name)]
        """Those that were looked for."""
        found = segment(case, [group.name for group in (*model.organs, *self.lesion_groups)])
        self.results = found.results
        self.phase = found.contrast_phase
        self.rows = {row.organ: row for row in found.measurements}
        grid = case.tokens.grid
        self.axes = grid.steps / grid.spacing[:, None]
        self.organs = {one.name: Shape(found.results[one], self.axes) for one in model.organs if one in found.results}
        self.lesions = [Shape(lesion.result, self.axes) for lesion in found.lesions or ()]

    @cached_property
    def means(self) -> dict[str, float]:
        """Each organ's mean, where it has a true one."""
        return {name: mean for name in self.organs if (mean := self.rows[name].mean_intensity) is not None}

    @property
    def enhanced(self) -> bool | None:
        """Whether a CT has contrast in it, which is often plain where its phase is not."""
        if self.phase:
            return self.phase != UNENHANCED
        if self.model.modality != "CT" or not (names := [name for name in PHASE_ORGANS if name in self.organs]):
            return None
        return max(self.means.get(name, np.inf) for name in names) > _PLAIN_HU  # no mean: too bright for tokens

    @property
    def slice_mm(self) -> float:
        return float(self.case.tokens.scan_grid.spacing.max())

    def values_at(self, points: np.ndarray, beyond: float | None = None) -> np.ndarray:
        """At these RAS points: the scan's, or else the reconstruction's. Outside it, ``beyond`` or the nearest."""
        picture = self.picture
        index = picture.grid.to_index(points).T
        return ndimage.map_coordinates(
            picture.voxels, index, np.float32, 1, "nearest" if beyond is None else "constant", beyond or 0
        )

    @cached_property
    def picture(self) -> Scan:
        return self.case.scan_or_picture()
