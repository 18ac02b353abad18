"""Whole slices for the paper's models, augmented on the device. Samples depend on the seed and their number alone."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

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
        image, classes, *flags = (
            torch.from_numpy(np.asarray(array)).to(device) for array in (images, labels, known, kept)
        )
        moves, lights, bends = np.split(np.array(changes), [4, 9], 1)
        image, classes = _move(image.float(), classes, moves, bends, preset)
        return Samples(_light(image, lights, preset), classes.long(), flags[0], flags[1], seeds)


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


def _move(
    image: Tensor, classes: Tensor, moves: np.ndarray, bends: np.ndarray, preset: Preset
) -> tuple[Tensor, Tensor]:
    """Turn, zoom and bend, by each sample's numbers from -1 to 1. A zoomed slice also moves by up to half as much."""
    ranges = preset.augmentation
    if not (ranges.turn or ranges.zoom or ranges.elastic):
        return image, classes
    angle, zoom, across, down = moves.T
    rows, columns = image.shape[3:]
    turn = np.exp(ranges.zoom * zoom + 1j * np.radians(ranges.turn) * angle)
    shift = ranges.zoom / 2 * np.array([across, down])
    matrix = [[turn.real, -turn.imag * rows / columns, shift[0]], [turn.imag * columns / rows, turn.real, shift[1]]]
    x, y, one = image.new_tensor(np.array(matrix)).permute(1, 2, 0)[..., None, None]
    i, j = ((2 * torch.arange(n, device=image.device) + 1) / n - 1 for n in (columns, rows))
    grid = (x * i + one) + y * j[:, None]
    if ranges.elastic:
        half_mm = np.array([columns, rows]) * preset.framing.spacing[:0:-1] / 2
        knots = bends.reshape(-1, 2, _KNOTS, _KNOTS) * ranges.elastic / half_mm[:, None, None]
        grid += functional.interpolate(image.new_tensor(knots), (rows, columns), mode="bicubic", align_corners=True)
    grid = grid.permute(0, 2, 3, 1)
    moved = functional.grid_sample(image.flatten(1, 2), grid, align_corners=False).view_as(image)
    return moved, functional.grid_sample(classes.float(), grid, "nearest", align_corners=False)


def _light(image: Tensor, lights: np.ndarray, preset: Preset) -> Tensor:
    """Change the enhancement and the brightness, by each sample's numbers from -1 to 1."""
    ranges = preset.augmentation

    def amounts(chance: float, draws: np.ndarray, values: np.ndarray) -> Tensor:
        return image.new_tensor(values * ((draws + 1) / 2 < chance)).view(-1, 1, 1, 1, 1)

    lit, gain, offset, enhanced, agent = lights.T
    if ranges.enhancement and preset.framing.window:
        low, high = preset.framing.window
        owed = (image - (_UNENHANCED_HU - low) / (high - low)).clamp_(min=0)
        image.addcmul_(owed, amounts(ranges.enhancement, enhanced, 0.6 * agent - 0.2)).clamp_(0, 1)
    if ranges.intensity:
        image.mul_(1 + amounts(ranges.intensity, lit, 0.08 * gain))
        image.add_(amounts(ranges.intensity, lit, 0.01 * offset)).clamp_(0, 1)
    return image
