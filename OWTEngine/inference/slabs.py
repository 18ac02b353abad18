"""The paper's models take one slab of a few slices at a time."""

from collections.abc import Iterator, Sequence

import numpy as np


def split_slabs(image: np.ndarray, slices: int, context: int = 0) -> Iterator[np.ndarray]:
    """(D, H, W), or (channels, D, H, W), to slabs of (1, channels, slices + 2*context, H, W).

    The scan is continued with its first and last slices.
    """
    image = image.reshape(-1, *image.shape[-3:]).astype(np.float32, copy=False)
    for first in range(0, image.shape[1], slices):
        yield image.take(range(first - context, first + slices + context), 1, mode="clip")[None]


def join_slabs(slabs: Sequence[np.ndarray], depth: int) -> np.ndarray:
    """The inverse of ``split_slabs``."""
    image = np.concatenate(slabs, 2)[0, :, :depth]
    return image[0] if len(image) == 1 else image
