"""Cut training patches from prepared cases. A sample depends on the seed, the step and its place alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from OWTEngine.training.appearance import Patch, smooth_noise, spreading, vary
from OWTEngine.training.cache import Prepared
from OWTEngine.training.preset import Preset


class Batch(NamedTuple):
    image: Tensor  # (batch, channels, D, H, W), from 0 to 1
    classes: Tensor  # (batch, D, H, W), indices into Preset.classes
    known: Tensor  # (batch, classes): false where the labels leave a class in the background
    kept: Tensor  # (batch, groups): the token groups that this sample reconstructs
    seeds: Sequence[int] = ()  # one for each sample, for a method's own draws


Sampler = Callable[[int, Sequence[int], torch.device], Batch]  # of a step, places in its batch, and a device


def draw_batch(
    cases: Sequence[Prepared], preset: Preset, step: int, places: Sequence[int], device: torch.device
) -> Batch:
    """The samples at ``places`` in the whole batch of ``step``."""
    seed = preset.schedule.seed
    shape = preset.patches[np.random.default_rng([seed, step]).integers(len(preset.patches))]
    samples = []
    for place in places:
        random = np.random.default_rng([seed, step, place, 1])
        borrow = random.random() < preset.augmentation.from_ct
        pool = [case for case in cases if (case.modality != preset.modality) == borrow] or cases
        case = pool[int(random.integers(len(pool)))]
        patch = Patch(*_cut(case, preset, shape, random, device), preset, random)
        vary(patch, case.modality)
        flags = (case.known, select_groups(len(preset.organs) + 1, random))
        samples.append((patch.image[None], patch.classes, *(torch.as_tensor(flag, device=device) for flag in flags)))
    image, classes, known, kept = (torch.stack(column) for column in zip(*samples, strict=True))
    return Batch(image, classes, known, kept)


def select_groups(groups: int, random: np.random.Generator) -> np.ndarray:
    """The paper's two-stage selection: first how many groups, then which.

    Its formula keeps 0 to g of the g + 1 groups: sometimes an empty input, and never the whole image. This keeps
    1 to g + 1.
    """
    return random.permutation(groups) <= int(groups * random.random())


def _centre(case: Prepared, size: np.ndarray, shape: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Mostly near a labelled structure, small ones as often as large ones; otherwise anywhere."""
    boxes = case.boxes[case.boxes[:, 0, 0] >= 0]
    if len(boxes) and random.random() < 0.82:
        first, last = boxes[random.integers(len(boxes))]
        centre = random.uniform(first, last) + random.uniform(-0.2, 0.2, 3) * shape
    else:
        centre = random.uniform(0, size - 1)
    inset = np.minimum(shape * (0.42, 0.45, 0.45), (size - 1) / 2)
    return np.clip(centre, inset, size - 1 - inset)


def _cut(
    case: Prepared, preset: Preset, shape: Sequence[int], random: np.random.Generator, device: torch.device
) -> tuple[Tensor, Tensor]:
    """A turned, zoomed and bent patch: (D, H, W) image and classes."""
    image, classes = case.arrays()
    size, spacing, ranges = np.array(image.shape), np.array(preset.framing.spacing), preset.augmentation
    strength = random.choice([0.3, 1.0], p=[0.3, 0.7])
    turn = Rotation.from_rotvec(random.uniform(-1, 1, 3) * (1, 0.6, 0.6) * ranges.turn * strength, degrees=True)
    zoom = np.exp(ranges.zoom * strength * (random.uniform(-1, 1) + random.uniform(-0.6, 0.6, 3)))
    matrix = turn.as_matrix() * zoom * spacing / spacing[:, None]

    # Positions are worked out on a coarse lattice, and only then spread to every voxel.
    coarse = [max(n // 6, 2) for n in shape]
    lattice = np.stack(
        np.meshgrid(*[np.linspace(1 - n, n - 1, c) / 2 for n, c in zip(shape, coarse, strict=True)], indexing="ij"), -1
    )
    cells = np.array(shape) * spacing / 70
    bend = np.stack([smooth_noise(coarse, cells, random).numpy() for _ in range(3)], -1)
    points = (
        lattice @ matrix.T + _centre(case, size, np.array(shape), random) + bend * ranges.elastic * strength / spacing
    )
    points[..., 0] = points[..., 0].clip(0, size[0] - 1)  # scans are continued with their last slice, as in use

    starts = np.clip(np.floor(points.min((0, 1, 2))), 0, size - 1).astype(int)
    stops = np.clip(np.ceil(points.max((0, 1, 2))) + 1, starts + 1, size).astype(int)
    box = tuple(map(slice, starts, stops))
    unit = torch.tensor(((2 * (points - starts) + 1) / (stops - starts) - 1)[..., ::-1].copy(), device=device).float()
    for axis in (2, 1, 0):
        spread = spreading(coarse[axis], shape[axis])
        unit = (spread.T.to(device) @ unit.flatten(axis + 1)).unflatten(axis + 1, unit.shape[axis + 1 :])

    def sample(array: np.ndarray, mode: str) -> Tensor:
        source = torch.from_numpy(array[box]).to(device).float()[None, None]
        return functional.grid_sample(source, unit[None], mode, align_corners=False)[0, 0]

    return sample(image, "bilinear"), sample(classes, "nearest").long()
