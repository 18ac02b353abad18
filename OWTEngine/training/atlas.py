"""The usual body of the training cases: its size, and where each organ lies among the others."""

from collections.abc import Sequence

import numpy as np

from OWTEngine.training.cache import Prepared
from OWTEngine.training.preset import Preset

type Atlas = dict[str, list[list[float]]]


def make_atlas(cases: Sequence[Prepared], preset: Preset) -> Atlas:
    """Each organ's median box: its start and its end along (k, j, i), in millimetres from the commonest organ."""
    boxes = np.array([case.boxes[1 : len(preset.organs) + 1] for case in cases], float)  # (cases, organs, 2, 3)
    boxes[boxes < 0] = np.nan
    boxes[:, :, 1] += 1
    anchor = np.isfinite(boxes[:, :, 0, 0]).sum(0).argmax()
    places = (boxes - boxes[:, anchor].mean(1)[:, None, None]) * preset.framing.spacing
    return {
        name: np.nanmedian(own, 0).round().tolist()
        for name, own in zip(preset.organs, places.swapaxes(0, 1), strict=True)
        if np.isfinite(own).any()
    }


def joined_atlas(old: Atlas, new: Atlas) -> Atlas:
    """``old``, with the organs that only ``new`` has, moved as the organs of both say."""
    if not (both := old.keys() & new.keys()):
        return new
    shift = np.median([np.subtract(old[name], new[name]).mean(0) for name in both], 0)
    return {name: np.add(box, shift).round().tolist() for name, box in new.items()} | old


def body_size(cases: Sequence[Prepared], preset: Preset) -> float:
    """The median side, in millimetres, of a square with the area of a body's box in an axial slice."""
    areas = [np.prod(case.arrays()[1].shape[1:]) * np.prod(preset.framing.spacing[1:]) for case in cases]
    return round(float(np.sqrt(np.median(areas))))
