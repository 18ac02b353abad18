"""Which lesions of the earlier scan are which of the later one."""

from collections.abc import Sequence

import numpy as np

from OWTEngine.studies.follow_up.shapes import Shape, moved

_SLACK_MM = 12.0  # an aligned organ's lesion can still be so far off, since the organ bends
_SWALLOWED = 0.3  # of a lesion that lies within one of the other scan's, if they merged or split

type Track = tuple[list[int], list[int]]  # places in the earlier list and in the later; either may be empty


def ball_mm(volume_ml: float) -> float:
    """The diameter of a ball of this volume."""
    return float(np.cbrt(6000 * volume_ml / np.pi))


def pair_lesions(before: Sequence[Shape], after: Sequence[Shape], matrix: np.ndarray) -> list[Track]:
    """Every lesion is in one track. ``matrix`` takes the organ's RAS points from the earlier scan to the later.

    Lesions are first paired one to one, by place and size. One that is left over joins the track of a lesion that
    covers it, which makes a merge or a split. In that order, a small lesion beside a large one stays itself.
    """
    if not (before and after):
        return [([n], []) for n in range(len(before))] + [([], [n]) for n in range(len(after))]
    from scipy.optimize import linear_sum_assignment

    earlier_in_later = _covered(before, after, matrix)
    later_in_earlier = _covered(after, before, np.linalg.inv(matrix))
    overlap = np.maximum(earlier_in_later, later_in_earlier.T)
    centres = moved(np.array([one.centre for one in before]), matrix)
    apart_mm = np.linalg.norm(centres[:, None] - np.array([one.centre for one in after]), axis=2)
    earlier_mm, later_mm = np.meshgrid(*([ball_mm(one.volume_ml) for one in s] for s in (before, after)), indexing="ij")

    possible = (apart_mm <= _SLACK_MM) | (overlap >= _SWALLOWED)
    cost = apart_mm / (_SLACK_MM + (earlier_mm + later_mm) / 4) + np.abs(np.log(later_mm / earlier_mm))
    chosen = linear_sum_assignment(np.where(possible, np.exp(-cost), 0), maximize=True)
    tracks = [([int(one)], [int(other)]) for one, other in zip(*chosen, strict=True) if possible[one, other]]

    for side, cover in enumerate((overlap, overlap.T)):
        for number in range(len(cover)):
            if any(number in track[side] for track in tracks):
                continue
            home = next((track for track in tracks if int(cover[number].argmax()) in track[1 - side]), None)
            if home is None or cover[number].max() < _SWALLOWED:
                tracks.append(home := ([], []))
            home[side].append(number)
    return tracks


def _covered(own: Sequence[Shape], others: Sequence[Shape], matrix: np.ndarray) -> np.ndarray:
    """The part of each of ``own`` that lies within each of ``others``."""
    parts = np.zeros((len(own), len(others)))
    boxes = [other.result.mask.grid.corners(0.5) for other in others]
    lows = np.min(boxes, 1)
    highs = np.max(boxes, 1)
    for row, shape in zip(parts, own, strict=True):
        points = moved(shape.points, matrix)
        for number in np.flatnonzero(np.all((points.max(0) > lows) & (points.min(0) < highs), 1)).tolist():
            row[number] = np.mean(others[number].filled(points) > 0.5)
    return parts
