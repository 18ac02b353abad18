"""The longest axis of a mask."""

import numpy as np

from OWTEngine.scans.scan import Scan

_CHUNK = 64  # points whose distances to all others are held at once


def longest_axis_mm(mask: Scan) -> float:
    """The greatest distance between the centres of two of its voxels, in any direction: the Feret diameter."""
    points = mask.grid.to_ras(_outermost(mask.voxels))
    pair = points[[0, 0]]
    for _ in range(3):  # to and fro, which comes close to the answer
        pair = np.array([pair[1], points[_squared(points - pair[1]).argmax()]])
    points -= pair.mean(0)
    points = points[np.argsort(-_squared(points))]
    squares = _squared(points)
    radii = np.sqrt(squares)
    longest = float(np.linalg.norm(pair[1] - pair[0]))
    # Two points can end a longer chord only if their distances from the middle of this one add up to more.
    for start in range(0, len(points), _CHUNK):
        others = slice(start, np.count_nonzero(radii + radii[start] > longest))
        if others.stop <= start:
            break
        own = slice(start, start + _CHUNK)
        chords = squares[own] + (squares[others] - 2 * points[own] @ points[others].T).max(1)
        longest = max(longest, float(np.sqrt(max(chords.max(), 0))))
    return longest


def _outermost(inside: np.ndarray) -> np.ndarray:
    """The indices of the voxels that end their row, and have no two neighbours in line: the hull's corners and more."""
    k, j = np.nonzero(inside.any(2))
    rows = inside[k, j]
    ends = np.concatenate([rows.argmax(1), inside.shape[2] - 1 - rows[:, ::-1].argmax(1)])
    points = np.column_stack([np.tile(k, 2), np.tile(j, 2), ends])
    last = np.array(inside.shape) - 1
    for step in np.array([(1, 0, 0), (0, 1, 0), (0, 1, 1), (0, 1, -1), (1, 0, 1), (1, 0, -1)]):
        sides = np.array([points - step, points + step])
        held = inside[tuple(sides.clip(0, last).T)].T & ((sides >= 0) & (sides <= last)).all(2)
        points = points[~held.all(0)]
    return points


def _squared(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)
