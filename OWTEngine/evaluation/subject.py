"""A labelled case as every model is scored on it: one grid, one window and one field for all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from OWTEngine.datasets.labels import Labels, read_labels, read_picture
from OWTEngine.datasets.layouts import LabelledScan
from OWTEngine.errors import InputError
from OWTEngine.inference.pictures import plane
from OWTEngine.inference.pieces import main_part
from OWTEngine.scans.body import Framing, Window, prepare
from OWTEngine.scans.resample import SHARP, resample
from OWTEngine.scans.scan import Grid, Scan, bounding_box

FIELD = (112, 224, 224)  # the paper's
FIELD_MM = 2.0
COLOUR_WINDOW = (0.0, 255.0)
_AIR_HU = -500  # halfway between air and water
_AIR_LEVEL = 0.08  # of an MR's window: above the noise round the body


@dataclass(frozen=True, eq=False)
class Subject:
    case: LabelledScan
    scan: Scan | None  # None for a colour picture
    voxels: np.ndarray  # (channels, D, H, W), in the scan's units
    labels: Labels
    window: Window
    body: np.ndarray
    field: Grid  # where L2, SSIM and LPIPS are measured

    @property
    def grid(self) -> Grid:
        return self.scan.grid if self.scan else self.labels.grid

    def view(self, voxels: np.ndarray) -> np.ndarray:
        """Channels on the scan's grid, as values from 0 to 1 on the field."""
        channels = [resample(Scan(one, self.grid.affine), self.field, SHARP, self.window) for one in voxels]
        return np.clip(channels, 0, 1)

    def unit(self, values: np.ndarray) -> np.ndarray:
        low, high = self.window
        return np.clip((values.astype(np.float32) - low) / (high - low), 0, 1)


def open_subject(
    case: LabelledScan, values: Sequence[int], framings: Sequence[Framing], modality: str, window: Window | None
) -> Subject:
    """``values`` are the scored labels. Without ``window``, it is what the framings' windows have in common."""
    if case.is_picture:
        image, labels = read_picture(case)
        body = np.ones(labels.grid.shape, bool)
        return Subject(case, None, 255 * image, labels, COLOUR_WINDOW, body, resized(labels.grid, FIELD[1:]))
    scan = case.read_scan()
    labels = read_labels(case, scan)
    if window is None:
        lows, highs = zip(*(framing.window or prepare(scan, framing)[1] for framing in framings), strict=True)
        window = float(max(lows)), float(min(highs))
        if window[0] >= window[1]:
            raise InputError("The models' windows do not overlap. Evaluate them one by one, or give --window.")
    air = _AIR_HU if modality == "CT" else window[0] + _AIR_LEVEL * (window[1] - window[0])
    body = _body(scan, max(air, scan.voxels.min()))
    return Subject(case, scan, scan.voxels[None], labels, window, body, _field(scan.grid, body, labels.mask(values)))


def resized(grid: Grid, shape: Sequence[int]) -> Grid:
    """A picture's grid with other numbers of rows and columns."""
    steps = np.divide(grid.shape[1:], shape)[::-1]
    change = np.diag([*steps, 1, 1])
    change[:2, 3] = (steps - 1) / 2
    return Grid((1, *shape), grid.affine @ change)


def _body(scan: Scan, air: float) -> np.ndarray:
    """What is denser than air and what that encloses, without the table."""
    body = main_part(scan.voxels > air, scan.grid.spacing)
    for section in np.moveaxis(body, int(np.abs(scan.affine[2, 2::-1] / scan.grid.spacing).argmax()), 0):
        hollows, _ = ndimage.label(np.pad(~section, 1, constant_values=True))
        section[:] = hollows[1:-1, 1:-1] != hollows[0, 0]
    return body


def _field(grid: Grid, body: np.ndarray, organs: np.ndarray) -> Grid:
    """Upright, centred on the body, at the height of the organs, and not reaching past the scan's ends."""
    centre = grid.crop(bounding_box(body) or grid.whole).corners().mean(0)
    level = grid.crop(bounding_box(organs) or grid.whole).corners().mean(0)
    heights = grid.corners()[:, 2]
    depth = min(int(np.ptp(heights) / FIELD_MM) + 1, FIELD[0])
    length = (depth - 1) * FIELD_MM
    centre[2] = np.clip(level[2] - length / 2, heights.min(), heights.max() - length)
    return Grid((depth, *FIELD[1:]), plane(centre, FIELD[1] * FIELD_MM, FIELD[1]).affine)
