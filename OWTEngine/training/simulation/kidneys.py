"""Shrunken and misplaced kidneys. They are made in the whole case, so that a patch can be cut round their new place."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from OWTEngine.scans.scan import bounding_box

_FAT = (0.03, 0.14)  # of the soft-tissue window
_BONE = 0.97


@dataclass
class Body:
    """A case's own copy of its arrays: see ``Prepared``."""

    image: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray
    spacing: np.ndarray


def shrink(body: Body, kidney: int, random: np.random.Generator) -> None:
    """An atrophic kidney lies in fat, and may take up little contrast agent."""
    turn = Rotation.from_rotvec(random.uniform(-15, 15, 3), degrees=True)
    size = random.uniform(0.35, 0.8) * random.uniform(0.88, 1.12, 3)
    _replant(body, kidney, turn.as_matrix() * size, random.uniform(-6, 6, 3), random.uniform(0.5, 1.1), random)


def lower(body: Body, kidney: int, random: np.random.Generator) -> None:
    """An ectopic or transplanted kidney lies in front of the spine or in the pelvis, turned any way, on its side."""
    turn = Rotation.from_rotvec(random.uniform(-1, 1, 3) * (70, 35, 35) * random.random(), degrees=True)
    centre = body.boxes[kidney].mean(0) * body.spacing
    inwards = body.image.shape[2] * body.spacing[2] / 2 - centre[2]
    down = min(random.uniform(70, 195), centre[0] - 25)
    shift = np.array([-down, -random.uniform(10, 70), inwards * random.uniform(0, 0.6)])
    _replant(body, kidney, turn.as_matrix() * random.uniform(0.8, 1.1), shift, 1.0, random)


def _replant(
    body: Body, organ: int, matrix: np.ndarray, shift_mm: np.ndarray, gain: float, random: np.random.Generator
) -> None:
    """Take an organ out, leave fat, and put it back transformed by ``matrix`` about its centre, times ``gain``."""
    first, last = body.boxes[organ]
    old = tuple(slice(max(start - 2, 0), stop + 3) for start, stop in zip(first, last, strict=True))
    pixels = body.image[old].astype(np.float32)
    inside = body.classes[old] == organ
    gone = ndimage.binary_dilation(inside, iterations=2) & (inside | (body.classes[old] == 0))
    body.image[old][gone] = random.normal(random.uniform(*_FAT), random.uniform(0.01, 0.035), gone.sum())
    body.classes[old][inside] = 0

    centre = (first + last) / 2 + shift_mm / body.spacing
    matrix = matrix * body.spacing / body.spacing[:, None]
    reach = np.abs(matrix) @ inside.shape / 2
    starts = np.clip(centre - reach, 0, np.array(body.image.shape) - 1).astype(int)
    new = tuple(map(slice, starts, np.maximum(centre + reach, starts + 1).astype(int)))
    back = np.linalg.inv(matrix)
    offset = (np.array(inside.shape) - 1) / 2 + back @ (starts - centre)
    pixels, weight = (
        ndimage.affine_transform(source, back, offset, body.image[new].shape, order=1)
        for source in (pixels, inside.astype(np.float32))
    )
    weight *= (body.classes[new] == 0) & (body.image[new] < (_BONE if random.random() < 0.6 else np.inf))
    body.image[new] += np.minimum(weight * random.uniform(1, 3), 1) * (gain * pixels - body.image[new])
    body.classes[new][weight > 0.5] = organ
    if box := bounding_box(weight > 0.5):
        body.boxes[organ] = starts + [side.start for side in box], starts + [side.stop - 1 for side in box]
