"""A training patch, and the tools that the simulations share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from OWTEngine.training.preset import Preset


@cache
def spreading(coarse: int, fine: int) -> Tensor:
    """The (coarse, fine) matrix that interpolates linearly between the same two ends."""
    return functional.interpolate(torch.eye(coarse)[None], fine, mode="linear", align_corners=True)[0]


def smooth_noise(shape: Sequence[int], cells: np.ndarray, random: np.random.Generator) -> Tensor:
    """Noise of about unit size that varies over ``cells`` cells along each axis."""
    noise = torch.from_numpy(random.standard_normal(np.ceil(cells).astype(int) + 1, np.float32))
    slices, rows, columns = (spreading(coarse, int(fine)) for coarse, fine in zip(noise.shape, shape, strict=True))
    return (slices.T @ (rows.T @ noise @ columns).flatten(1)).view(*shape)


@dataclass
class Patch:
    image: Tensor  # (D, H, W)
    classes: Tensor
    preset: Preset
    random: np.random.Generator

    def chance(self, chance: float) -> bool:
        return bool(self.random.random() < chance)

    def noise(self, millimetres: float) -> Tensor:
        cells = np.array(self.image.shape) * self.preset.framing.spacing / millimetres
        return smooth_noise(self.image.shape, cells, self.random).to(self.image.device)

    def ellipsoid(self, centre: np.ndarray, radii: np.ndarray) -> Tensor:
        """Distance from a voxel, in units of ``radii`` millimetres."""
        axes = zip(self.image.shape, centre, np.array(self.preset.framing.spacing) / radii, strict=True)
        k, j, i = (((torch.arange(n, device=self.image.device) - float(c)) * float(s)) ** 2 for n, c, s in axes)
        return (k[:, None, None] + j[:, None] + i).sqrt()

    def indices(self, word: str) -> list[int]:
        return [index for index, name in enumerate(self.preset.classes) if word in name]

    def inside(self, *words: str) -> Tensor:
        """The voxels of the classes whose names hold any of the words."""
        chosen = [any(word in name for word in words) for name in self.preset.classes]
        return torch.tensor(chosen, device=self.classes.device).take(self.classes)

    def spot_in(self, region: Tensor) -> np.ndarray | None:
        """A random voxel of a region, if it has any."""
        places = region[::2, ::2, ::2].nonzero()
        return 2 * places[self.random.integers(len(places))].cpu().numpy() if len(places) else None

    def nearness(self, region: Tensor) -> Tensor:
        """The part of the voxels within about 20 mm that lie in a region: a half on its surface."""
        near = functional.avg_pool3d(region[None, None].float(), (2, 4, 4), ceil_mode=True)
        for _ in range(3):
            near = functional.avg_pool3d(functional.pad(near, (1,) * 6, "replicate"), 3, 1)
        return functional.interpolate(near, region.shape, mode="trilinear")[0, 0]

    def grain(self) -> Tensor:
        """A scanner's noise, for what is painted."""
        return self.noise(self.random.uniform(2, 4)) * self.random.uniform(0.005, 0.035)

    def paint(self, values: np.ndarray) -> Tensor:
        """A value for each class, spread over the patch with soft edges."""
        return blur(self.image.new_tensor(values).take(self.classes))

    def shift_to(self, means: dict[str, float], jitter: float = 0.0) -> None:
        """Move the mean of each class whose name holds the word; move the others by up to ``jitter``."""
        count = len(self.preset.classes)
        classes, values = self.classes[::2, ::2, ::2].flatten(), self.image[::2, ::2, ::2].flatten()
        now = (torch.bincount(classes, values, count) / torch.bincount(classes, minlength=count).clamp(min=1)).cpu()
        shifts = self.random.uniform(-jitter, jitter, count)
        for word, mean in means.items():
            shifts[self.indices(word)] = mean - now[self.indices(word)].numpy()
        shifts[0] = 0
        self.image = self.image + self.paint(shifts)

    def remap(self, knots: Sequence[float] | np.ndarray, values: Sequence[float] | np.ndarray) -> None:
        table = self.image.new_tensor(np.interp(np.linspace(0, 1, 1024), knots, values))
        self.image = table.take((self.image.clamp(0, 1) * 1023).long())


def blur(image: Tensor, side: float = 0.2) -> Tensor:
    """A three-tap filter in plane; a negative ``side`` sharpens."""
    padded = functional.pad(image, (1, 1, 1, 1), "replicate")
    rows = torch.lerp(padded[:, 1:-1], (padded[:, 2:] + padded[:, :-2]).mul_(0.5), 2 * side)
    return torch.lerp(rows[..., 1:-1], (rows[..., 2:] + rows[..., :-2]).mul_(0.5), 2 * side)


def unit(hu: Sequence[float], window: tuple[float, float]) -> list[float]:
    return [(value - window[0]) / (window[1] - window[0]) for value in hu]
