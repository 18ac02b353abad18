"""Whole slices for the paper's models, augmented on the device. Samples depend on the seed and their number alone."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from OWTEngine.training.cache import Prepared
from OWTEngine.training.preset import Augmentation, Preset
from OWTEngine.training.samples import Samples, select_groups


class Slices:
    """Every run of ``data.slab`` slices in every case is one input. An epoch holds each input once."""

    def __init__(self, cases: Sequence[Prepared], preset: Preset) -> None:
        self._cases, self._preset = cases, preset
        self._firsts, lengths = np.array([_span(case, preset) for case in cases]).T
        self._starts = np.append(0, np.maximum(lengths - preset.data.slab + 1, 1).cumsum())

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __call__(self, step: int, places: Sequence[int], device: torch.device) -> Samples:
        """The samples at ``places`` in the whole batch of ``step``."""
        preset, seed = self._preset, self._preset.schedule.seed
        images = np.zeros((len(places), *preset.input_shape), np.float16)
        labels = np.zeros((len(places), *preset.input_shape[1:]), np.uint8)
        known, kept, changes, seeds = [], [], [], []
        for row, place in enumerate(places):
            epoch, turn = divmod(step * preset.schedule.batch + place, len(self))
            number = _shuffled(len(self), seed, epoch)[turn]
            index = np.searchsorted(self._starts, number, "right") - 1
            case, first = self._cases[index], self._firsts[index] + number - self._starts[index]
            for source, slab in zip(case.arrays(), (images[row], labels[row]), strict=True):
                low, high = np.clip([first, first + preset.data.slab], 0, source.shape[-3])
                if low < high:
                    slab[..., low - first : high - first, :, :] = source[..., low:high, :, :]
            random = np.random.default_rng([seed, step, place, 1])
            known.append(case.known)
            kept.append(select_groups(len(preset.organs) + 1, random))
            changes.append(random.uniform(-1, 1, 7))
            seeds.append(int(random.integers(2**62)))
        image, classes, *flags = (
            torch.from_numpy(np.asarray(array)).to(device) for array in (images, labels, known, kept)
        )
        image, classes = _augment(image.float(), classes, np.array(changes), preset.augmentation)
        return Samples(image, classes.long(), flags[0], flags[1], seeds)


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 2]).permutation(count)


def _span(case: Prepared, preset: Preset) -> tuple[int, int]:
    """The first slice and the count: all, or ``data.slices`` round the organs. Slices past the scan are black."""
    depth = len(case.arrays()[1])
    if not preset.data.slices:
        return 0, depth
    ends = case.boxes[1 : len(preset.organs) + 1, :, 0]
    ends = ends[ends[:, 0] >= 0]
    middle = (ends.min() + ends.max() + 1) // 2 if len(ends) else depth // 2
    return middle - preset.data.slices // 2, preset.data.slices


def _augment(image: Tensor, classes: Tensor, changes: np.ndarray, ranges: Augmentation) -> tuple[Tensor, Tensor]:
    """``changes`` holds seven numbers from -1 to 1 for each sample. A zoomed slice also moves by up to half as much."""
    angle, zoom, across, down, chance, gain, offset = changes.T
    if ranges.turn or ranges.zoom:
        rows, columns = image.shape[3:]
        turn = np.exp(ranges.zoom * zoom + 1j * np.radians(ranges.turn) * angle)
        shift = ranges.zoom / 2 * np.array([across, down])
        matrix = [[turn.real, -turn.imag * rows / columns, shift[0]], [turn.imag * columns / rows, turn.real, shift[1]]]
        x, y, one = image.new_tensor(np.array(matrix)).permute(1, 2, 0)[..., None, None]
        i, j = ((2 * torch.arange(n, device=image.device) + 1) / n - 1 for n in (columns, rows))
        grid = ((x * i + one) + y * j[:, None]).permute(0, 2, 3, 1)
        image = functional.grid_sample(image.flatten(1, 2), grid, align_corners=False).view_as(image)
        classes = functional.grid_sample(classes.float(), grid, "nearest", align_corners=False)
    if ranges.intensity:
        chosen = (chance + 1) / 2 < ranges.intensity
        scale, lift = image.new_tensor(np.array([1 + 0.08 * gain * chosen, 0.01 * offset * chosen]))
        image = image.mul_(scale.view(-1, 1, 1, 1, 1)).add_(lift.view(-1, 1, 1, 1, 1)).clamp_(0, 1)
    return image, classes
