"""Read the organs that version 0.1.0 stored, without decoding their tokens again.

Each level then held the lowest frequencies of the outline and of the brightness, so it gives the shape and the mean.
"""

from collections.abc import Sequence

import numpy as np

from OWTEngine.organs import Organ
from OWTEngine.search.signature import EMPHASIS, FEATURES, LEAN, LEVELS, depth_of_cut
from OWTEngine.search.traits import Traits

_THEIR_LEAN = 4.0
_BRIGHTNESS_WEIGHT = 1.5
_BRIGHTNESS = FEATURES  # the column of the first frequency of the brightness, which is its sum
_COLUMNS = [*range(FEATURES), -3, -2, -1]  # that a level has today
_WEIGHTS = np.array([*EMPHASIS, LEAN / _THEIR_LEAN, LEAN / _THEIR_LEAN, 1], np.float32)
_SURE_MEANS = (0.2, 0.75)  # of the window: nearer its ends, much of an organ is clipped


def read_organ(
    organ: Organ, stored: bytes, volume_ml: float, cut_off: Sequence[str], window: tuple[float, float], in_hu: bool
) -> tuple[np.ndarray, Traits]:
    """Today's levels, and the traits that the old ones tell. ``window`` is as from ``brightness_range``."""
    levels = np.frombuffer(stored, "<f4").reshape(LEVELS, -1)
    areas = levels[:, 0]
    unit = 0.5 + float(levels[:, _BRIGHTNESS].sum() / areas.sum()) / _BRIGHTNESS_WEIGHT
    clipped = not (in_hu and _SURE_MEANS[0] < unit < _SURE_MEANS[1])
    shown = areas[levels[:, -1] > 0.01] / areas.max()
    ends = {"bottom": _at_the_end(shown), "top": _at_the_end(shown[::-1])}
    cut = depth_of_cut(organ, volume_ml, [ends.get(side, 0) for side in cut_off])  # at a side, only the volume tells
    low, high = window
    return levels[:, _COLUMNS] * _WEIGHTS, Traits(volume_ml, cut, low + unit * (high - low), clipped)


def _at_the_end(areas: np.ndarray) -> float:
    """The first level's area is a mean over about one level, so the scan ends half a level before it."""
    return float(np.clip(1.5 * areas[0] - 0.5 * areas[1], 0, 1)) if len(areas) > 1 else 1.0
