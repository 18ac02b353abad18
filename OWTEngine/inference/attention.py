"""Run a compact model's encoder: each organ's share of every voxel of a prepared image."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from OWTEngine.inference.folder import Description
from OWTEngine.inference.runtime import Graphs
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Box

SURE = 0.9  # a share
_HIGH = {"gallbladder", "esophagus", "portal_vein", "right_adrenal", "left_adrenal"}  # often unsure, never lowest
_AMPLE = 3  # times its least size: an organ that has ended at this size does not start again
_RUN = 64  # slices that the encoder sees at once
_OVERLAP = 8  # those at each end that are context only


@dataclass
class Attention:
    """Shares come for cells of 2x2 pixels. A model with detail adds those of each pixel in the cells in doubt."""

    image: np.ndarray  # (D, H, W), padded to whole blocks of the encoder
    cells: np.ndarray  # (organs, D, H/2, W/2), without that padding; in a cell in doubt, its highest pixel's
    fineness: int  # shares along the side of a cell: 1, or 2 with detail
    details: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # places (3, n), shares (organs, 4, n)

    def share(self, organ: Organ, box: Box) -> np.ndarray:
        """Within a box of cells, as finely as the model has it."""
        coarse = self.cells[organ.label - 1][box]
        if self.fineness == 1:
            return coarse
        share = coarse.repeat(2, 2).repeat(2, 1)
        for places, shares in self.details:
            within = [(index >= side.start) & (index < side.stop) for index, side in zip(places, box, strict=True)]
            chosen = np.flatnonzero(np.logical_and.reduce(within))
            k, j, i = (index[chosen] - side.start for index, side in zip(places, box, strict=True))
            for pixel, values in enumerate(shares[organ.label - 1]):
                share[k, 2 * j + pixel // 2, 2 * i + pixel % 2] = values[chosen]
        return share


def attend(image: np.ndarray, description: Description, graphs: Graphs) -> Attention:
    """In overlapping runs of slices from the head down, until the last organ is past."""
    multiple = description.options["multiple"]
    depth, rows, columns = image.shape
    shape = (len(description.organs), depth, (rows + 1) // 2, (columns + 1) // 2)
    image = np.pad(image, ((0, 0), (0, -rows % multiple[1]), (0, -columns % multiple[2])))
    attention = Attention(image, np.zeros(shape, np.float32), 2 if "detail.onnx" in description.graphs else 1)
    for seen, kept in _runs(depth, multiple[0]):
        run = image[np.arange(seen.start, seen.stop).clip(max=depth - 1)]
        shares, *doubtful = graphs.run("encoder", image=as_blocks(run, multiple))
        own = shares[kept.start - seen.start : kept.stop - seen.start, :, : shape[2], : shape[3]]
        attention.cells[:, kept] = own.swapaxes(0, 1)
        if doubtful:
            numbers, features = doubtful
            _add_detail(attention, graphs, numbers, features, seen.start, kept)
        if kept.start and _all_past(attention.cells[:, kept.start :], description):
            break
    return attention


def as_blocks(image: np.ndarray, multiple: Sequence[int]) -> np.ndarray:
    """What the encoder takes: each axis split into (count, multiple)."""
    return image.reshape([n for size, unit in zip(image.shape, multiple, strict=True) for n in (size // unit, unit)])


def _runs(depth: int, multiple: int) -> list[tuple[slice, slice]]:
    """For each run, head first: the slices that it sees, and those that it answers for."""
    runs = []
    top = depth
    while top > 0:
        stop = min(top + _OVERLAP, depth)
        length = -(-min(stop, _RUN) // multiple) * multiple
        start = max(stop - length, 0)
        bottom = start + _OVERLAP if start else 0
        runs.append((slice(start, start + length), slice(bottom, top)))
        top = bottom
    return runs


def _add_detail(
    attention: Attention, graphs: Graphs, numbers: np.ndarray, features: np.ndarray, start: int, kept: slice
) -> None:
    """``numbers`` count a run's cells from its slice ``start``, and ``features`` has a row for each."""
    _, rows, columns = attention.image.shape
    k, j, i = np.unravel_index(numbers + start * (rows * columns // 4), (2**20, rows // 2, columns // 2))
    own = (k >= kept.start) & (k < kept.stop) & (j < attention.cells.shape[2]) & (i < attention.cells.shape[3])
    if not own.any():
        return
    k, j, i = places = np.stack([k[own], j[own], i[own]])
    pixels = attention.image.reshape(-1, rows // 2, 2, columns // 2, 2)[k, j, :, i].reshape(-1, 4)
    (shares,) = graphs.run("detail", features=features[own], pixels=pixels)
    attention.cells[:, k, j, i] = shares.max(1)
    attention.details.append((places, shares))


def _all_past(cells: np.ndarray, description: Description) -> bool:
    """Whether every organ has been seen at a believable size and has ended, so that the rest can be skipped."""
    cell_ml = 4 * np.prod(description.framing["spacing"]) / 1000
    needed = {organ.name for organ in description.organs} - _HIGH
    for organ, share in zip(description.organs, cells, strict=True):
        least_ml = description.least_ml.get(organ.name, np.inf)
        if share[0].max() > 0.5:  # perhaps only a look-alike, below the organ itself
            present = share.max((1, 2)) > 0.5
            if not organ.single or present.all():
                return False
            share = share[present.argmin() :]
            least_ml *= _AMPLE
        if organ.name in needed and np.count_nonzero(share > SURE) * cell_ml <= least_ml:
            return False
    return True
