"""Part an organ from its lesions, so that each gets tokens of its own."""

from dataclasses import dataclass

import cc3d
import numpy as np

from OWTEngine.inference.attention import as_blocks
from OWTEngine.inference.folder import Description
from OWTEngine.inference.runtime import Graphs
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import grown

_IN_PLANE = (1, 2)  # axes
_LEAST_ML = 0.1  # a ball of 6 mm: the grid shows nothing smaller
_SURE = 0.75  # a share
_LEAST_SURE_ML = 0.06  # of a lesion
_LEAST_SURE_PART = 0.1


@dataclass(frozen=True, eq=False)
class Separation:
    shares: dict[Organ, np.ndarray]  # each lesion group's, at every pixel of the frame; zero outside the organ
    clean: np.ndarray  # the model's picture of the organ without lesions. It means something only where they are


def separate(image: np.ndarray, host: np.ndarray, description: Description, graphs: Graphs) -> Separation:
    """``image`` is an organ's frame, (D, H, W) from 0 to 1, and ``host`` the organ's share of each of its pixels.

    The shares are those of all the model's lesion groups: take the ones that belong to this organ.
    """
    inside = host > 0.5
    if not inside.any():
        return Separation({group: np.zeros_like(image) for group in description.lesions}, image)
    multiple = description.options["lesion_multiple"]
    padding = [(0, count) for count in np.negative(image.shape) % multiple]
    shares, clean = graphs.run(
        "lesions",
        image=as_blocks(np.pad(image, padding, "edge"), multiple),
        host=as_blocks(np.pad(inside, padding, "edge").astype(np.float32), multiple),
        level=np.array([np.median(image[inside])], np.float32),
    )
    frame = tuple(map(slice, image.shape))
    voxel_ml = float(np.prod(description.framing["spacing"])) / 1000
    believed = (_without_specks(_smoothed(share[frame]) * inside, voxel_ml) for share in shares.swapaxes(0, 1))
    return Separation(dict(zip(description.lesions, believed, strict=True)), clean[:, 0][frame].clip(0, 1))


def reach(share: np.ndarray) -> np.ndarray:
    """1 within lesions and one pixel round them in plane, where their blurred edge still shows; 0 elsewhere."""
    return grown(share > 0.5, _IN_PLANE).astype(np.float32)


def heal(image: np.ndarray, clean: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The organ's frame as if it had none of these lesions."""
    return np.where(grown(share > 0.5, _IN_PLANE), clean, image)


def _smoothed(share: np.ndarray) -> np.ndarray:
    """The network draws cells of 2x2 pixels, which leaves a chequered rim."""
    padded = np.pad(share, ((0, 0), (1, 1), (1, 1)), "edge")
    rows = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    return (rows[:, :, :-2] + 2 * rows[:, :, 1:-1] + rows[:, :, 2:]) / 16


def _without_specks(share: np.ndarray, voxel_ml: float) -> np.ndarray:
    """Keep the pieces that are large enough and have a sure core, with their soft edge."""
    inside = share > 0.5
    pieces = cc3d.connected_components(inside, connectivity=26, binary_image=True)
    numbers = pieces[inside]
    sizes = np.bincount(numbers, minlength=1) * voxel_ml
    sure = np.bincount(numbers, share[inside] > _SURE, minlength=1) * voxel_ml
    kept = ((sizes >= _LEAST_ML) & (sure >= np.maximum(_LEAST_SURE_ML, _LEAST_SURE_PART * sizes)))[pieces]
    return share * (grown(kept, _IN_PLANE) & (kept | ~inside))
