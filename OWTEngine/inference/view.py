"""What part of the patient a scan shows, and where that cuts an organ.

A scan ends at the edges of its array, and also inside it: beyond a round field of view, or wherever it was padded.
There its voxels are blank. Lung and gas can be blank too, so the view in a slice is the convex hull of all that is not.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from OWTEngine.scans.scan import Grid, Scan, sides_along

SLACK_MM = 2.0  # a mask that stops this short of an edge still runs into it: one pixel of the models
_AIR_HU = -990  # scanners pad with air or less
_HULL_SLACKS = 2  # the slack at a padded edge, which is stepped or blurred. Any body wall is thicker
_ANGLES = np.radians(np.arange(0, 360, 5))  # finer steps would move a body's hull by under a millimetre
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)  # a hull is kept as its reach in each

_Touches = Iterator[tuple[str, np.ndarray]]  # a side of the patient, and RAS points at which an organ is cut there


class View:
    def __init__(
        self, bounds: Sequence[Grid], picture: Scan | None, blank: float = _AIR_HU, slack_mm: float = SLACK_MM
    ) -> None:
        """The view lies within all of ``bounds``, and within what ``picture`` shows if there is one.

        A voxel of the picture is blank if it is at most ``blank``, or has the value that fills one of the corners.
        """
        self._bounds = bounds
        self._hulls = _Hulls(picture, blank, _HULL_SLACKS * slack_mm) if picture else None
        self._slack_mm = slack_mm

    @classmethod
    def of(cls, scan: Scan) -> "View":
        return cls([scan.grid], scan)

    def cuts(self, mask: Scan) -> dict[str, np.ndarray]:
        """The patient's sides at which a boolean mask runs out of the view, each with the RAS centre of the cut."""
        points = mask.grid.to_ras(row_ends(mask.voxels))
        sides: dict[str, list[np.ndarray]] = {}
        for side, touching in (*self._at_bounds(points), *(self._hulls.touches(points) if self._hulls else ())):
            if len(touching):
                sides.setdefault(side, []).append(touching)
        return {side: np.concatenate(sides[side]).mean(0) for side in sorted(sides)}

    def shows(self, points: np.ndarray) -> np.ndarray:
        """Which of these (n, 3) RAS points lie within the view."""
        inside = np.ones(len(points), bool)
        for grid in self._bounds:
            index = grid.to_index(points)
            inside &= np.all((index >= -0.5) & (index <= np.subtract(grid.shape, 0.5)), 1)
        if self._hulls:
            inside[inside] = self._hulls.hold(points[inside])
        return inside

    def _at_bounds(self, points: np.ndarray) -> _Touches:
        for grid in self._bounds:
            slacks = self._slack_mm / grid.spacing - 1e-3
            for index, size, step, slack in zip(grid.to_index(points).T, grid.shape, grid.steps, slacks, strict=True):
                first, last = sides_along(step)
                yield first, points[index < slack]
                yield last, points[index > size - 1 - slack]


class _Hulls:
    """The convex hull of what each axial slice shows. Few are ever needed, so each is found on first use."""

    def __init__(self, picture: Scan, blank: float, slack_mm: float) -> None:
        steps = picture.grid.steps
        upright = int(np.abs(steps[:, 2] / picture.grid.spacing).argmax())
        order = [upright, *(axis for axis in range(3) if axis != upright)]
        affine = picture.affine.copy()
        affine[:3, 2::-1] = steps[order].T
        self._voxels = picture.voxels.transpose(order)
        self._grid = Grid(self._voxels.shape, affine)
        self._blank = blank
        self._paddings = [value for value in _flat_corners(self._voxels) if value > blank]
        self._slack_mm = slack_mm
        self._reaches: dict[int, np.ndarray] = {}

    def touches(self, points: np.ndarray) -> _Touches:
        grid = self._grid
        index = np.rint(grid.to_index(points)).astype(int)
        probes = np.diag(np.ceil(self._slack_mm / grid.spacing).astype(int))
        probes[0, 0] = np.ceil(self._slack_mm / _HULL_SLACKS / grid.spacing[0])
        near = np.any([~self._shows(self._at(index + probe)) for probe in (*probes, *-probes)], 0)
        depth, direction = self._depth(index[near])
        seen = depth > -self._slack_mm  # a mask may spill into the padding
        points = points[near][seen]
        index = index[near][seen]

        at_rim = depth[seen] <= self._slack_mm
        units = grid.steps[1:] / grid.spacing[1:, None]
        for outward in np.unique(direction[seen][at_rim]):
            yield sides_along(_DIRECTIONS[:, outward] @ units)[1], points[at_rim & (direction[seen] == outward)]
        for side, probe in zip(sides_along(grid.steps[0]), (-probes[0], probes[0]), strict=True):
            yield side, points[self._depth(index + probe)[0] < -2 * self._slack_mm]

    def hold(self, points: np.ndarray) -> np.ndarray:
        index = np.rint(self._grid.to_index(points)).astype(int)
        inside = self._shows(self._at(index))
        inside[~inside] = self._depth(index[~inside])[0] >= 0
        return inside

    def _at(self, index: np.ndarray) -> np.ndarray:
        return self._voxels[tuple(np.clip(index, 0, np.array(self._grid.shape) - 1).T)]

    def _shows(self, values: np.ndarray) -> np.ndarray:
        shown = values > self._blank
        for padding in self._paddings:
            shown &= values != padding
        return shown

    def _depth(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many millimetres each voxel lies within its slice's hull, and the direction of the nearest way out."""
        slices = index[:, 0].clip(0, self._grid.shape[0] - 1)
        depth = np.empty(len(index), np.float32)
        direction = np.empty(len(index), int)
        for number in np.unique(slices):
            here = slices == number
            gaps = self._reach(number) - self._project(index[here, 1:])
            depth[here] = gaps.min(1)
            direction[here] = gaps.argmin(1)
        return depth, direction

    def _reach(self, number: int) -> np.ndarray:
        if number not in self._reaches:
            outline = row_ends(self._shows(self._voxels[number]))
            self._reaches[number] = self._project(outline).max(0, initial=-np.inf)
        return self._reaches[number]

    def _project(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels * self._grid.spacing[1:]).astype(np.float32) @ _DIRECTIONS


def row_ends(inside: np.ndarray) -> np.ndarray:
    """The indices of the first and last true element of each row: few points, yet they hold the corners of the hull."""
    filled = inside.any(-1)
    rows = inside[filled]
    ends = rows.argmax(1), inside.shape[-1] - 1 - rows[:, ::-1].argmax(1)
    return np.concatenate([np.column_stack([np.argwhere(filled), end]) for end in ends])


def _flat_corners(voxels: np.ndarray) -> set[float]:
    """The values of those corners of the array that have no noise."""
    sides = (slice(3), slice(-3, None))
    corners = (voxels[end, rows, columns] for end, rows, columns in product((0, -1), sides, sides))
    return {corner.flat[0] for corner in corners if corner.min() == corner.max()}
