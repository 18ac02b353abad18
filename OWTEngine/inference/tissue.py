"""Statistics of the intensities within a mask."""

import numpy as np

from OWTEngine.scans.scan import Scan

_CELL_MM = 4.0  # averaging over this much takes out most noise, and leaves vessels and lesions standing out
_LEAST_CELLS = 30
_CORE = 0.3  # the share of the cells that the first guess rests on
_REACH = 2.5  # standard deviations from the tissue's level, beyond which a cell is something else
_ROUNDS = 8


def median_and_sd(values: np.ndarray) -> tuple[float, float]:
    """The standard deviation is the sample's, as in ITK."""
    if values.dtype.kind == "f" or values.dtype.itemsize > 2 or len(values) < 2:
        values = values.astype(float)
        return float(np.median(values)), float(values.std(ddof=1)) if len(values) > 1 else 0.0
    lowest = int(values.min())
    counts = np.bincount(np.subtract(values, lowest, dtype=np.intp))  # several times quicker than sorting
    levels = np.arange(len(counts)) + lowest
    middle = levels[np.searchsorted(counts.cumsum(), [(len(values) + 1) // 2, len(values) // 2 + 1])]
    variance = counts @ (levels - counts @ levels / len(values)) ** 2 / (len(values) - 1)
    return float(middle.mean()), float(np.sqrt(variance))


def parenchyma(values: np.ndarray, mask: Scan) -> float | None:
    """The mean of an organ's own tissue: without its rim, and without what is brighter or darker than most of it.

    The organ is cut into cells of about 4 mm. The densest part of their means gives the tissue's level, and the cells
    within 2.5 standard deviations of that level are averaged until it settles. None if the organ is too small.
    """
    cells = np.sort(_inner_cells(values, mask))
    if len(cells) < _LEAST_CELLS:
        return None
    count = int(_CORE * len(cells))
    first = int((cells[count:] - cells[:-count]).argmin())
    level = cells[first : first + count].mean()
    spread = (cells[first + count] - cells[first]) / 0.77  # the middle 30% of a normal distribution span 0.77 SD
    for _ in range(_ROUNDS):
        kept = cells[np.abs(cells - level) <= _REACH * spread + 1e-6 * abs(level)]
        level = kept.mean()
        spread = min(spread, np.median(np.abs(kept - level)) / 0.6745)  # a vessel's edge must not widen it
    return float(level)


def _inner_cells(values: np.ndarray, mask: Scan) -> np.ndarray:
    """The means of the cells that lie wholly within the mask, as do their neighbours in the slice."""
    sizes = np.maximum(np.rint(_CELL_MM / mask.grid.spacing), 1).astype(int)
    inside = mask.voxels
    for axis, size in enumerate(sizes):
        count = inside.shape[axis] // size
        layers = [(slice(None),) * axis + (slice(start, count * size, size),) for start in range(size)]
        inside = np.logical_and.reduce([inside[layer] for layer in layers])
        total = values[layers[0]].astype(np.float32)
        for layer in layers[1:]:
            total += values[layer]
        values = total
    padded = np.pad(inside, 1)
    for axis in np.argsort(mask.grid.spacing)[:2]:
        for shift in (-1, 1):
            inside = inside & np.roll(padded, shift, axis)[1:-1, 1:-1, 1:-1]
    return values[inside].astype(float) / sizes.prod()
