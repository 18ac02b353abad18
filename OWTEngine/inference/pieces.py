"""Tell an organ from the stray islands in its mask."""

import cc3d
import numpy as np

from OWTEngine.scans.scan import Box, holds

_SMALLEST = 0.1  # of the main piece's size
_SMALLEST_OF_MANY = 0.02  # for an organ that is not one piece
_FARTHEST_MM = 30  # from the main piece, for an organ that is one: a scan's edge or a cyst can cut it in two
_LEAST_SURE = 0.5  # of the main piece's sureness
_UNSURE_WEIGHT = 0.1  # of a voxel that is not sure, beside one that is
_MISPLACED_WEIGHT = 0.05


def cavities(inside: np.ndarray) -> np.ndarray:
    """What a mask encloses on all sides."""
    rest = cc3d.connected_components(np.pad(~inside, 1, constant_values=True), connectivity=6, binary_image=True)
    return (rest[1:-1, 1:-1, 1:-1] != rest[0, 0, 0]) & ~inside


def without_specks(inside: np.ndarray, least: float) -> np.ndarray:
    """A mask without its pieces of fewer than ``least`` voxels."""
    pieces = cc3d.connected_components(np.ascontiguousarray(inside), connectivity=26, binary_image=True)
    return inside & (np.bincount(pieces[inside], minlength=1) >= least)[pieces]


def main_part(
    inside: np.ndarray,
    spacing: np.ndarray,
    single: bool = True,
    sure: np.ndarray | None = None,
    usual: Box | None = None,
) -> np.ndarray:
    """The main connected piece of a mask, and the sizeable ones. For a ``single`` organ they must lie near it.

    The main piece is the largest. Given the mask of the ``sure`` voxels, those count most. Given the box where the
    organ is ``usual``, a piece outside it counts for little.
    """
    pieces, count = cc3d.connected_components(inside, connectivity=26, return_N=True, binary_image=True)
    if count < 2:
        return inside
    facts = cc3d.statistics(pieces, no_slice_conversion=True)
    sizes = facts["voxel_counts"][1:]
    sureness = np.ones(count) if sure is None else np.bincount(pieces[sure], minlength=count + 1)[1:] / sizes
    weights = sizes * (sureness + _UNSURE_WEIGHT)
    if usual:
        weights *= np.where([holds(usual, centre) for centre in facts["centroids"][1:]], 1, _MISPLACED_WEIGHT)
    main = weights.argmax()
    kept = sizes >= (_SMALLEST if single else _SMALLEST_OF_MANY) * sizes[main]
    if single:
        boxes = np.asarray(facts["bounding_boxes"][1:], int)
        gaps = np.maximum(boxes[:, ::2] - boxes[main, 1::2], boxes[main, ::2] - boxes[:, 1::2]) * spacing
        kept &= (gaps.max(1) <= _FARTHEST_MM) & (sureness >= _LEAST_SURE * sureness[main])
    return np.append(False, kept)[pieces]
