"""The paper's models take one slab of a few slices at a time."""

from collections.abc import Sequence

import numpy as np


def split_slabs(image: np.ndarray, slices: int) -> np.ndarray:
    """(D, H, W), or (channels, D, H, W), to (slabs, 1, channels, slices, H, W). The last slice fills the last slab."""
    image = image.reshape(-1, *image.shape[-3:]).astype(np.float32, copy=False)
    channels, depth, rows, columns = image.shape
    filled = image[:, np.arange(depth + -depth % slices).clip(max=depth - 1)]
    return filled.reshape(1, channels, -1, slices, rows, columns).transpose(2, 0, 1, 3, 4, 5)


def join_slabs(slabs: Sequence[np.ndarray], depth: int) -> np.ndarray:
    """The inverse of ``split_slabs``."""
    image = np.concatenate(slabs, 2)[0, :, :depth]
    return image[0] if len(image) == 1 else image
