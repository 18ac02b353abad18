"""Whole slices for the paper's models, augmented on the device. Samples depend on the seed and their number alone."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from OWTEngine.training.cache import Prepared
from OWTEngine.training.preset import Preset
from OWTEngine.training.samples import Samples, select_groups

_KNOTS = 6  # along each side of the field: how many independent shifts bend a slice
_UNENHANCED_HU = 40  # what is brighter owes that to the contrast agent


class Slices:
    """Every run of ``data.slab`` slices in every case is one input.

    An epoch holds each input once, or as often as ``data.focus`` says of an organ that lies at its height.
    """

    def __init__(self, cases: Sequence[Prepared], preset: Preset) -> None:
        self._cases = cases
        self._preset = preset
        self._inputs = np.array([(n, first) for n, case in enumerate(cases) for first in _firsts(case, preset)])

    def __len__(self) -> int:
        return len(self._inputs)

    def __call__(self, step: int, places: Sequence[int], device: torch.device) -> Samples:
        """The samples at ``places`` in the whole batch of ``step``. Images, unlike labels, hold ``data.context``."""
        return self.vary(*tree_map_only(Tensor, lambda tensor: tensor.to(device), self.cut(step, places)))

    def cut(self, step: int, places: Sequence[int]) -> tuple[Samples, Tensor]:
        """The samples as they are stored, and for each the numbers from -1 to 1 that ``vary`` changes it by."""
        preset = self._preset
        seed = preset.schedule.seed
        channels, slab, *plane = preset.input_shape
        images = np.zeros((len(places), channels, slab + 2 * preset.data.context, *plane), np.float16)
        labels = np.zeros((len(places), slab, *plane), np.uint8)
        known, kept, changes, seeds = [], [], [], []
        for row, place in enumerate(places):
            epoch, turn = divmod(step * preset.schedule.batch + place, len(self))
            number, first = self._inputs[_shuffled(len(self), seed, epoch)[turn]]
            case = self._cases[number]
            _cut(case, first, images[row], labels[row])
            random = np.random.default_rng([seed, step, place, 1])
            known.append(case.known)
            kept.append(select_groups(len(preset.organs) + 1, random))
            usual = random.uniform(-1, 1, 7)
            seeds.append(int(random.integers(2**62)))
            changes.append([*usual, *random.uniform(-1, 1, 2 + 2 * _KNOTS**2)])
        image, classes, *flags = (torch.from_numpy(np.asarray(array)) for array in (images, labels, known, kept))
        return Samples(image, classes, flags[0], flags[1], seeds), torch.from_numpy(np.array(changes, np.float32))

    def vary(self, samples: Samples, changes: Tensor) -> Samples:
        """Augment, on the device that the samples are on. This costs many times as much as ``cut``."""
        moves, lights, bends = changes.tensor_split([4, 9], 1)
        image, classes = _move(samples.image.float(), samples.classes, moves, bends, self._preset)
        return samples._replace(image=_light(image, lights, self._preset), classes=classes.long())


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 2]).permutation(count)


def _firsts(case: Prepared, preset: Preset) -> np.ndarray:
    """The first slice of each of the case's inputs in an epoch: among all, or ``data.slices`` round the organs."""
    data = preset.data
    depth = len(case.arrays()[1])
    heights = case.boxes[:, :, 0]
    ends = heights[1 : len(preset.organs) + 1]
    ends = ends[ends[:, 0] >= 0]
    middle = (ends.min() + ends.max() + 1) // 2 if len(ends) else depth // 2
    firsts = np.arange(max((data.slices or depth) - data.slab + 1, 1))
    firsts += middle - data.slices // 2 if data.slices else 0
    shown = (heights[:, :1] >= 0) & (heights[:, :1] < firsts + data.slab) & (firsts <= heights[:, 1:])
    times = np.where(shown, np.array(preset.by_class(data.focus))[:, None], 1).max(0)
    return firsts.repeat(np.diff(times.cumsum().round(), prepend=0).astype(int))


def _cut(case: Prepared, first: int, image: np.ndarray, labels: np.ndarray) -> None:
    """Fill a slab from slice ``first`` on. Slices past the scan stay black; context continues it, as in use."""
    voxels, classes = case.arrays()
    context = (image.shape[1] - len(labels)) // 2
    low, high = np.clip([first, first + len(labels)], 0, len(classes))
    if low < high:
        labels[low - first : high - first] = classes[low:high]
        slices = voxels.take(range(low - context, high + context), -3, mode="clip")
        image[:, low - first : high - first + 2 * context] = slices


def _move(image: Tensor, classes: Tensor, moves: Tensor, bends: Tensor, preset: Preset) -> tuple[Tensor, Tensor]:
    """Turn, zoom and bend. A zoomed slice also moves by up to half as much."""
    ranges = preset.augmentation
    if not (ranges.turn or ranges.zoom or ranges.elastic):
        return image, classes
    angle, zoom, across, down = moves.T[..., None, None]
    rows, columns = image.shape[3:]
    scale = (ranges.zoom * zoom).exp()
    cos = scale * (math.radians(ranges.turn) * angle).cos()
    sin = scale * (math.radians(ranges.turn) * angle).sin()
    i, j = ((2 * torch.arange(n, device=image.device) + 1) / n - 1 for n in (columns, rows))
    x = cos * i + ranges.zoom / 2 * across - sin * rows / columns * j[:, None]
    y = sin * columns / rows * i + ranges.zoom / 2 * down + cos * j[:, None]
    if ranges.elastic:
        knots = ranges.elastic * bends.unflatten(1, (2, _KNOTS, _KNOTS))
        shifts_mm = functional.interpolate(knots, (rows, columns), mode="bicubic", align_corners=True)
        x += shifts_mm[:, 0] * (2 / columns / preset.framing.spacing[2])
        y += shifts_mm[:, 1] * (2 / rows / preset.framing.spacing[1])
    grid = torch.stack([x, y], -1)
    moved = functional.grid_sample(image.flatten(1, 2), grid, align_corners=False).view_as(image)
    return moved, functional.grid_sample(classes.float(), grid, "nearest", align_corners=False)


def _light(image: Tensor, lights: Tensor, preset: Preset) -> Tensor:
    """Change the enhancement and the brightness, in place."""
    ranges = preset.augmentation
    lit, gain, offset, enhanced, agent = lights.T[..., None, None, None, None]
    if ranges.enhancement and preset.framing.window:
        low, high = preset.framing.window
        owed = (image - (_UNENHANCED_HU - low) / (high - low)).clamp_(min=0)
        chosen = (enhanced + 1) / 2 < ranges.enhancement
        image.addcmul_(owed, (0.6 * agent - 0.2) * chosen).clamp_(0, 1)
    if ranges.intensity:
        chosen = (lit + 1) / 2 < ranges.intensity
        image.mul_(1 + 0.08 * gain * chosen).add_(0.01 * offset * chosen).clamp_(0, 1)
    return image
