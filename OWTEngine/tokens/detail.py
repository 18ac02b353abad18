"""Fine tokens: what an organ's picture lacks on the scan's own voxels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from OWTEngine.scans.scan import Box

PATCH = 8  # pixels along the side of one fine token

_WAVES = np.cos(np.pi / PATCH * np.outer(np.arange(PATCH), np.arange(PATCH) + 0.5))
_WAVES /= np.linalg.norm(_WAVES, axis=1, keepdims=True)
_COSINES = np.kron(_WAVES, _WAVES).astype(np.float32)  # (frequencies, pixels), orthonormal


@dataclass(frozen=True, eq=False)
class Detail:
    """One token for each patch of a slice that has something to add: its cosine weights, as multiples of ``step``.

    A token reaches no further than its patch, so a bright edge cannot ring into the organ.
    """

    box: Box  # on the scan's grid
    places: np.ndarray  # boolean (slices, rows, columns): the patches that have a token
    levels: np.ndarray  # int16 (tokens, PATCH**2), in the order of the places
    step: float

    def __post_init__(self) -> None:
        if self.places.shape != lattice_of(self.box) or self.levels.shape != (self.places.sum(), PATCH**2):
            raise ValueError("The fine tokens do not fit their box.")

    @classmethod
    def collect(cls, box: Box, slabs: Iterable[np.ndarray], step: float) -> "Detail":
        """``slabs`` are runs of slices that fill ``box``. Restored, they are off by ``step / sqrt(12)``, RMS."""
        _, rows, columns = lattice_of(box)
        places = []
        levels = []
        for slab in slabs:
            padded = np.pad(slab, ((0, 0), (0, -slab.shape[1] % PATCH), (0, -slab.shape[2] % PATCH)))
            by_rows = padded.reshape(-1, rows, PATCH, columns * PATCH).any(2)
            filled = np.asarray(by_rows.reshape(-1, rows, columns, PATCH).any(3))
            weights = _patches(padded)[filled].reshape(-1, PATCH**2) @ (_COSINES.T / np.float32(step))
            rounded = np.rint(weights, out=weights).astype(np.int16)
            kept = rounded.any(1)
            filled[filled] = kept
            places.append(filled)
            levels.append(rounded[kept])
        return cls(box, np.concatenate(places), np.concatenate(levels), step)

    def restore(self, run: slice) -> np.ndarray:
        """The values in a run of the box's slices."""
        places = self.places[run]
        first = np.count_nonzero(self.places[: run.start])
        pixels = self.levels[first : first + np.count_nonzero(places)] @ (_COSINES * np.float32(self.step))
        padded = np.zeros(np.multiply(places.shape, (1, PATCH, PATCH)), np.float32)
        _patches(padded)[places] = pixels.reshape(-1, PATCH, PATCH)
        rows, columns = (side.stop - side.start for side in self.box[1:])
        return padded[:, :rows, :columns]


def lattice_of(box: Box) -> tuple[int, ...]:
    """The number of patches along each side of a box."""
    return tuple(-(-(side.stop - side.start) // size) for side, size in zip(box, (1, PATCH, PATCH), strict=True))


def _patches(slab: np.ndarray) -> np.ndarray:
    """A view of (slices, H, W) as (slices, H / PATCH, W / PATCH, PATCH, PATCH)."""
    return slab.reshape(len(slab), -1, PATCH, slab.shape[2] // PATCH, PATCH).swapaxes(2, 3)
