"""The part of an organ or a lesion that both scans show."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from OWTEngine.studies.follow_up.shapes import Shape, moved

Known = Callable[[np.ndarray], np.ndarray]  # which RAS points a scan shows

_NUDGE_MM = 2.0


@dataclass(frozen=True, eq=False)
class CommonPart:
    shape: Shape
    kept: np.ndarray  # which of the shape's points belong to it

    @classmethod
    def of(cls, shape: Shape, other: Known, to_other: np.ndarray) -> "CommonPart":
        return cls(shape, shape.trusted & other(moved(shape.points, to_other)))

    @classmethod
    def all_of(cls, shape: Shape) -> "CommonPart":
        return cls(shape, np.ones(len(shape.points), bool))

    @property
    def fraction(self) -> float:
        return float(self.kept.mean())

    @property
    def volume_ml(self) -> float:
        return self.fraction * self.shape.volume_ml


def common_parts(before: Shape, after: Shape, matrix: np.ndarray) -> tuple[CommonPart, CommonPart]:
    """``matrix`` takes RAS points of the earlier scan to the later."""
    if before.whole and after.whole:
        return CommonPart.all_of(before), CommonPart.all_of(after)
    return CommonPart.of(before, after.known, matrix), CommonPart.of(after, before.known, np.linalg.inv(matrix))


def slip_per_mm(before: Shape, after: Shape, matrix: np.ndarray) -> float:
    """How far ln(after / before) of the common parts is off for each millimetre that the alignment is.

    That is the area of the cut over the volume: nothing for a whole organ, little for a lost tip, much for a sliver.
    """
    cut = ~(before.ends_seen & after.ends_seen).all(0)

    def change(nudge: np.ndarray) -> float:
        nudged = matrix.copy()
        nudged[:3, 3] += nudge
        earlier, later = (max(part.fraction, 1e-4) for part in common_parts(before, after, nudged))
        return np.log(later / earlier)

    slopes = [(change(_NUDGE_MM * axis) - change(-_NUDGE_MM * axis)) / (2 * _NUDGE_MM) for axis in after.axes[cut]]
    return float(np.linalg.norm(slopes))
