"""Lesions for a model to find, painted into an organ. Contrasts are those of CT, in HU of the soft-tissue window."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from OWTEngine.training.cache import SOFT_TISSUE
from OWTEngine.training.simulation.patch import Patch, blur, smooth_noise, unit

HU = 1 / (SOFT_TISSUE[1] - SOFT_TISSUE[0])
_WATER = unit([0], SOFT_TISSUE)[0]
_GRAIN = 10 * HU  # what lies further from the organ's level, once smoothed, is a vessel or a fissure
_DRAWN = 0.4  # of a lesion's contrast: where a reader draws its outline


@dataclass(frozen=True)
class _Look:
    """What the lesions of one patient have in common."""

    contrast: float
    radii_mm: tuple[float, float]
    edge: float  # its width, as a part of the radius
    mottle: float = 0.0
    core: float = 0.0  # how much darker the necrotic middle is
    rim: float = 0.0  # how much brighter the rim is, or darker
    specks: bool = False  # calcium, or the oil of an embolisation


def paint_lesions(patch: Patch, host: Tensor, level: float) -> Tensor:
    """Paint some patient's lesions into the ``host`` mask, whose median is ``level``. Returns their mask."""
    random = patch.random
    drawn = torch.zeros_like(host)
    places = host[::2, ::2, ::2].nonzero().cpu().numpy() * 2
    if not len(places):
        return drawn
    deviation = blur(patch.image, 0.3) - level
    bare = patch.image - deviation + deviation.clamp(-_GRAIN, _GRAIN)  # the scan's own grain, without the vessels
    inside = blur(host.float(), 0.1)
    patch.image = patch.image.clone()
    for _ in range(1 + patch.chance(0.4)):
        look = _choose_look(level, random)
        count = random.integers(5, 18) if look.contrast < -20 * HU and patch.chance(0.2) else random.integers(1, 4)
        smallest, largest = np.log(look.radii_mm)
        for number in range(count):
            radius = np.exp(smallest + (largest - smallest) * random.random() ** (1.4 + min(number, 4) / 4))
            box, weight, change = _lesion(patch, random.choice(places), radius, look)
            tissue = torch.lerp(patch.image[box], bare[box], 1.0 if radius < 8 else random.uniform(0.7, 1)) + change
            patch.image[box] = torch.lerp(patch.image[box], tissue, weight * inside[box])
            drawn[box] |= weight > _DRAWN
    return drawn & host


def _choose_look(level: float, random: np.random.Generator) -> _Look:
    uniform = random.uniform
    to_water = min(_WATER - level, -25 * HU)
    kind = random.random()

    def sometimes(chance: float, least: float, most: float) -> float:
        return uniform(least, most) * HU * (random.random() < chance)

    if kind < 0.12:  # cysts
        return _Look(min(to_water + uniform(0, 25) * HU, -25 * HU), (3.5, 25), uniform(0, 0.15))
    if kind < 0.78:  # metastases, and most other tumours in the portal venous phase
        contrast = max(-np.exp(uniform(np.log(18), np.log(90))) * HU, to_water)
        return _Look(
            contrast,
            (4 if contrast < -26 * HU else 7, 65),
            uniform(0.1, 0.8),
            uniform(2, 14) * HU,
            sometimes(0.4, 10, 45),
            sometimes(0.2, 10, 45),
            random.random() < 0.06,
        )
    if kind < 0.89:  # tumours that take up more contrast agent than the organ
        return _Look(uniform(20, 65) * HU, (8, 60), uniform(0.1, 0.5), uniform(6, 28) * HU, sometimes(0.5, 25, 90))
    return _Look(  # as bright as the organ, and known by their texture and capsule
        uniform(-18, 12) * HU,
        (15, 65),
        uniform(0.05, 0.3),
        uniform(15, 32) * HU,
        sometimes(0.6, 25, 70),
        sometimes(0.6, -30, 30),
        random.random() < 0.2,
    )


def _lesion(patch: Patch, centre: np.ndarray, radius: float, look: _Look) -> tuple[tuple[slice, ...], Tensor, Tensor]:
    """One lesion's box in the patch, its share of each voxel there, and its contrast to the organ."""
    random = patch.random
    uniform = random.uniform
    device = patch.image.device
    spacing = np.array(patch.preset.framing.spacing)
    reach = np.ceil((1.7 * radius + 4) / spacing).astype(int)
    box = tuple(map(slice, np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, patch.image.shape)))
    shape = [int(side.stop - side.start) for side in box]

    def noise(millimetres: float) -> Tensor:
        return smooth_noise(shape, spacing * shape / millimetres, random).to(device)

    sides = zip(box, centre + uniform(-0.5, 0.5, 3), spacing, strict=True)
    axes = [(torch.arange(side.start, side.stop, device=device) - float(c)) * float(mm) for side, c, mm in sides]
    shaping = Rotation.random(rng=random).as_matrix() / np.exp(uniform(-0.22, 0.22, (3, 1)))
    offsets = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1) @ patch.image.new_tensor(shaping.T)
    rough = uniform(0.02, 0.2)
    depth = radius * (1 + rough * (noise(radius * uniform(0.6, 1.3)) + 0.4 * noise(max(radius / 3, 4))).clamp(-2, 2))
    depth -= offsets.norm(dim=-1)  # millimetres below its surface
    weight = (depth / np.clip(look.edge * radius, 1.5, 11) + 0.5).clamp_(0, 1)
    weight = blur(weight, uniform(0.05, 0.2))
    across = functional.pad(weight, (0, 0, 0, 0, 1, 1))
    weight = torch.lerp(weight, (across[2:] + across[:-2]) / 2, uniform(0.05, 0.45))  # a slice has a thickness

    grown = min(radius / 15, 1)  # a small lesion is even
    change = look.contrast * uniform(0.85, 1.15) + look.mottle * grown * noise(uniform(4, 10))
    if radius > 8:
        change += look.mottle * uniform(0, 1) * noise(uniform(12, 35))
    if look.core:
        inner = depth / radius - uniform(0.15, 0.7) + uniform(0.05, 0.35) * noise(max(radius * uniform(0.2, 0.6), 5))
        change -= look.core * grown * inner.mul_(uniform(3, 10)).clamp_(0, 1)
    if look.rim and radius > 8:
        change += look.rim * (1 - (depth - 1.5).abs() / uniform(2.5, 6)).clamp_(min=0) * (1 + 0.5 * noise(15))
    if look.specks and radius > 8:
        change += (noise(uniform(3, 7)) + 0.6 * noise(20) - uniform(0.3, 1.4)).clamp_(min=0) * uniform(80, 400) * HU
    return box, weight, change.clamp_(min=min(_WATER - float(patch.image[box].median()), look.contrast) - 15 * HU)
