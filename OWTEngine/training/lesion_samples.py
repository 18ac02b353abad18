"""Turn a patch on an organ into a lesson on its lesions: the labelled ones, and painted ones."""

from typing import NamedTuple

import cc3d
import numpy as np
import torch
from torch import Tensor

from OWTEngine.training.cache import SOFT_TISSUE
from OWTEngine.training.simulation import contrast, patients, scanners
from OWTEngine.training.simulation.patch import Patch, blur
from OWTEngine.training.simulation.tumours import HU, paint_lesions

_SPECK = 250  # voxels: a lesion of 8 mm with its surroundings


class LesionSamples(NamedTuple):
    """For a batch, each has one more axis in front."""

    image: Tensor  # (D, H, W), from 0 to 1
    clean: Tensor  # the same before anything was painted
    host: Tensor  # the organ's mask, with the faults of a model's
    level: Tensor  # the organ's median
    lesions: Tensor  # the mask of its lesions
    care: Tensor  # a weight on each lesion and the pixels round it, so that small ones count too
    unknown: Tensor  # where the case may have a lesion that it does not label
    painted: Tensor  # where ``clean`` shows what lies under a lesion
    group: Tensor  # an index into Preset.nested


def lesion_sample(patch: Patch, organ: int, group: int, labelled: Tensor | None) -> LesionSamples:
    """``organ`` is a class of the patch. ``labelled`` is its real lesions' mask, if the case's data set labels them."""
    odds = patch.preset.augmentation
    inside = patch.classes == organ
    real = torch.zeros_like(inside) if labelled is None else labelled
    unknown = _suspects(patch, inside) if labelled is None else torch.zeros_like(inside)
    _vary(patch, organ)
    inside = patch.classes == organ
    clean = patch.image.clamp(0, 1)
    level = _median(clean, inside & ~real)
    painted = paint_lesions(patch, inside, level) if patch.chance(odds.painted_lesions) else torch.zeros_like(inside)
    image = patch.image.clamp(0, 1)
    if patch.chance(0.5):  # a whole organ has more healthy tissue than the patch, so its median lies between the two
        level = _median(image, inside)
    host = _faulty(patch, inside)
    if labelled is None:
        volumes = [image, clean, host, painted & host, unknown & ~painted, painted]
    else:  # the labels say what counts as this group; what is painted only shows how to draw the organ without
        volumes = [image, clean, host, real & host, grown(painted, 1, 2) & ~real, painted & ~real]
    if patch.chance(0.5):  # the few organs would otherwise be learnt by heart
        axes = np.flatnonzero(patch.random.random(3) < 0.5).tolist()
        volumes = [volume.flip(axes) for volume in volumes]
    image, clean, host, lesions, unknown, painted = volumes
    median = image.new_tensor(level + patch.random.normal(0, 2 * HU))
    number = torch.tensor(group, device=host.device)
    return LesionSamples(image, clean, host, median, lesions, _care(lesions), unknown, painted, number)


def grown(mask: Tensor, slices: int, pixels: int) -> Tensor:
    """A (..., D, H, W) mask, dilated."""
    for axis, steps in ((-3, slices), (-2, pixels), (-1, pixels)):
        for _ in range(steps):
            before = mask
            mask = before.clone()
            length = mask.shape[axis] - 1
            mask.narrow(axis, 0, length).logical_or_(before.narrow(axis, 1, length))
            mask.narrow(axis, 1, length).logical_or_(before.narrow(axis, 0, length))
    return mask


def _care(lesions: Tensor) -> Tensor:
    """Sums to 1 over each lesion with its surroundings, and to less for a speck."""
    numbers = cc3d.connected_components(grown(lesions, 1, 2).cpu().numpy(), connectivity=6, binary_image=True)
    weights = 1 / np.maximum(np.bincount(numbers.ravel()), _SPECK)
    weights[0] = 0
    return torch.from_numpy(weights.astype(np.float32)[numbers]).to(lesions.device)


def _median(image: Tensor, inside: Tensor) -> float:
    values = image[::2, ::2, ::2][inside[::2, ::2, ::2]]
    return float(values.median()) if len(values) else 0.5


def _suspects(patch: Patch, inside: Tensor) -> Tensor:
    """Dark spots within an organ. Those at its surface or beside fat are partial volume or a fissure."""
    smooth = blur(patch.image, 0.3)
    deep = ~grown(~inside | (smooth < (-15 - SOFT_TISSUE[0]) * HU), 1, 2)
    return grown(deep & (smooth < _median(smooth, inside) - 25 * HU), 1, 1) & inside


def _vary(patch: Patch, organ: int) -> None:
    """Other phases, patients and scanners, but nothing that is itself a lesion."""
    odds = patch.preset.augmentation
    uniform = patch.random.uniform
    inside = patch.classes == organ
    if window := patch.preset.framing.window:
        if patch.chance(0.25):  # veins that the contrast agent has not reached are dark
            vessels = (blur(patch.image, 0.2) - _median(patch.image, inside) - 12 * HU).clamp_(0, 60 * HU) * inside
            patch.image = patch.image - vessels * uniform(1.3, 2.2) * (3 * patch.noise(120)).clamp_(0, 1)
        if patch.chance(odds.enhancement):
            contrast.enhancement(patch, window)
        if patch.chance(odds.contrast_phase / 2):
            contrast.other_phase(patch, window)
    if patch.chance(0.25):  # fat and blood are not spread evenly
        unevenness = uniform(0, 9) * patch.noise(uniform(50, 120)) - uniform(-10, 30)
        patch.image = patch.image + blur(inside.float()) * unevenness * HU
    for chance, change in [
        (odds.ascites / 2, patients.ascites),
        (odds.metal / 2, scanners.metal),
        (odds.thick_slices, scanners.thick_slices),
        (odds.intensity, scanners.intensity),
    ]:
        if patch.chance(chance):
            change(patch)
    if patch.chance(0.12):
        scanners.streaks(patch)
    if patch.chance(0.45):
        scanners.blotchy_noise(patch)


def _faulty(patch: Patch, inside: Tensor) -> Tensor:
    """A model's mask is a pixel off here and there, and may take in a piece of a neighbour."""
    uniform = patch.random.uniform
    soft = blur(blur(inside.float(), 0.3), 0.3)
    soft = torch.lerp(soft, (soft.roll(1, 0) + soft.roll(-1, 0)) / 2, 0.35)
    host = soft > (uniform(0.25, 0.6) + 0.15 * patch.noise(25)).clamp_(0.04, 0.9)
    if patch.chance(0.5):
        neighbours = patch.inside("gallbladder", "cava", "vein") if patch.chance(0.7) else patch.classes > 0
        host |= neighbours & grown(inside, 3, 4) & (patch.noise(40) > uniform(-0.5, 0.5))
    return host
