"""The paper's token averaging."""

import math

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.tokens.groups import TokenGroup


def check_weight(weight: float) -> None:
    if not 0 <= weight <= 1:
        raise InputError(f"The weight is {weight}. Give a number from 0 (the first case) to 1 (the second).")


def average(first: TokenGroup, second: TokenGroup, weight: float) -> TokenGroup:
    """``1 - weight`` of the first and ``weight`` of the second, in a box of a size between theirs, about the first's.

    Both groups come from one model. Their slices or slabs are stretched to one number.
    """
    check_weight(weight)
    box = []
    for ours, theirs, multiple in zip(first.box, second.box, (1, 2, 2), strict=True):
        own = ours.stop - ours.start
        other = theirs.stop - theirs.start
        size = own + multiple * round(weight * (other - own) / multiple)  # decoders work at half size in plane
        start = ours.start + (own - size) // 2
        box.append(slice(start, start + size))
    slab = math.ceil((first.box[0].stop - first.box[0].start) / len(first.levels))
    count = math.ceil((box[0].stop - box[0].start) / slab)
    values = (1 - weight) * _stretch(first.values, count) + weight * _stretch(second.values, count)
    return TokenGroup.quantize(tuple(box), values)


def _stretch(values: np.ndarray, count: int) -> np.ndarray:
    places = np.clip((np.arange(count) + 0.5) * len(values) / count - 0.5, 0, len(values) - 1)
    weights = np.maximum(1 - np.abs(places[:, None] - np.arange(len(values))), 0)
    return np.tensordot(weights.astype(np.float32), values, 1)
