"""Make a patch look like another scanner, phase, sequence, disease or field of view."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from OWTEngine.training.cache import SOFT_TISSUE
from OWTEngine.training.preset import Preset

# Ranges of mean HU in each phase.
_PLAIN = {"liver": (25, 70), "kidney": (25, 45), "spleen": (38, 58), "pancreas": (28, 52), "aorta": (32, 52)}
_ARTERIAL = {"liver": (50, 90), "kidney": (110, 220), "spleen": (80, 160), "pancreas": (75, 140), "aorta": (250, 400)}
# Ranges of brightness, from 0 to 1, in each family of MR sequences.
_SEQUENCES = [
    {"fat": (0.05, 0.3), "muscle": (0.12, 0.3), "fluid": (0.6, 1), "bone": (0.05, 0.3), "liver": (0.15, 0.4),
     "kidney": (0.55, 0.95), "spleen": (0.5, 0.9), "pancreas": (0.25, 0.5), "aorta": (0, 0.4)},  # T2, fat suppressed
    {"fat": (0.6, 1), "muscle": (0.1, 0.25), "fluid": (0.6, 1), "bone": (0.15, 0.4), "liver": (0.12, 0.35),
     "kidney": (0.4, 0.7), "spleen": (0.3, 0.6), "pancreas": (0.2, 0.45), "aorta": (0, 0.3)},  # T2
    {"fat": (0.7, 1), "muscle": (0.25, 0.45), "fluid": (0.1, 0.3), "bone": (0.2, 0.5), "liver": (0.35, 0.7),
     "kidney": (0.25, 0.5), "spleen": (0.25, 0.5), "pancreas": (0.35, 0.7), "aorta": (0.1, 0.4)},  # T1
    {"fat": (0.05, 0.25), "muscle": (0.35, 0.6), "fluid": (0.15, 0.35), "bone": (0.1, 0.35), "liver": (0.55, 0.9),
     "kidney": (0.35, 0.65), "spleen": (0.35, 0.65), "pancreas": (0.55, 0.95), "aorta": (0.2, 0.6)},  # Dixon water
    {"fat": (0.05, 0.25), "muscle": (0.2, 0.4), "fluid": (0.08, 0.25), "bone": (0.1, 0.35), "liver": (0.4, 0.8),
     "kidney": (0.6, 1), "spleen": (0.5, 0.9), "pancreas": (0.45, 0.85), "aorta": (0.6, 1)},  # T1 with gadolinium
]  # fmt: skip


def spreading(coarse: int, fine: int) -> Tensor:
    """The (coarse, fine) matrix that interpolates linearly between the same two ends."""
    return functional.interpolate(torch.eye(coarse)[None], fine, mode="linear", align_corners=True)[0]


def smooth_noise(shape: Sequence[int], cells: np.ndarray, random: np.random.Generator) -> Tensor:
    """Noise of about unit size that varies over ``cells`` cells along each axis."""
    noise = torch.from_numpy(random.standard_normal(np.ceil(cells).astype(int) + 1, np.float32))
    for axis in (2, 1, 0):
        noise = (noise.movedim(axis, -1) @ spreading(noise.shape[axis], shape[axis])).movedim(-1, axis)
    return noise.contiguous()


@dataclass
class Patch:
    image: Tensor  # (D, H, W)
    classes: Tensor
    preset: Preset
    random: np.random.Generator

    def chance(self, share: float) -> bool:
        return bool(self.random.random() < share)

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

    def paint(self, values: np.ndarray) -> Tensor:
        """A value for each class, spread over the patch with soft edges."""
        return _blur(self.image.new_tensor(values).take(self.classes))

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


def vary(patch: Patch, modality: str) -> None:
    """Apply the preset's augmentation to a patch from a scan of ``modality``."""
    shares = patch.preset.augmentation
    window = patch.preset.framing.window or SOFT_TISSUE
    if patch.chance(shares.enhancement):
        _enhancement(patch, window)
    if patch.chance(shares.fatty_pancreas):
        _fatty_pancreas(patch)
    if modality != patch.preset.modality:
        _ct_as_mr(patch)
    elif patch.chance(shares.contrast_phase):
        _other_phase(patch, window)
    elif patch.chance(shares.other_contrast):
        _other_contrast(patch)
    for share, change in [
        (shares.lesions, _lesions),
        (shares.missing_organ, _remove_organ),
        (shares.no_organs, _other_anatomy),
        (shares.thick_slices, _thick_slices),
        (shares.intensity, _intensity),
        (shares.noise, _heavy_noise),
        (shares.field_of_view, _narrow_field),
    ]:
        if patch.chance(share):
            change(patch)
    patch.image = patch.image.clamp(0, 1)


def _blur(image: Tensor, side: float = 0.2) -> Tensor:
    """A three-tap filter in plane; a negative ``side`` sharpens."""
    padded = functional.pad(image, (1, 1, 1, 1), "replicate")
    rows = torch.lerp(padded[:, 1:-1], (padded[:, 2:] + padded[:, :-2]).mul_(0.5), 2 * side)
    return torch.lerp(rows[..., 1:-1], (rows[..., 2:] + rows[..., :-2]).mul_(0.5), 2 * side)


def _unit(hu: Sequence[float], window: tuple[float, float]) -> list[float]:
    return [(value - window[0]) / (window[1] - window[0]) for value in hu]


def _enhancement(patch: Patch, window: tuple[float, float]) -> None:
    """Scale what lies above unenhanced soft tissue. What fills the window is mostly bone, and stays."""
    (plain,) = _unit([40], window)
    change = (patch.image - plain).clamp_(min=0) * (np.exp(patch.random.uniform(-0.6, 0.6)) - 1)
    patch.image = patch.image + change * (patch.image < 0.99)


def _fatty_pancreas(patch: Patch) -> None:
    """With age, fat fills the gaps between the lobules."""
    if organs := patch.indices("pancreas"):
        uniform = patch.random.uniform
        fat = (0.35 * patch.noise(uniform(3.5, 8)) + 0.2 * patch.noise(50) + uniform(-0.1, 0.45)).clamp_(0, 1)
        inside = patch.paint(np.isin(np.arange(len(patch.preset.classes)), organs))
        patch.image = torch.lerp(patch.image, patch.image.new_tensor(uniform(0.1, 0.35)), fat * inside)


def _other_phase(patch: Patch, window: tuple[float, float]) -> None:
    uniform, kind = patch.random.uniform, patch.random.random()
    if kind > 0.7:
        patch.shift_to({}, 35 / (window[1] - window[0]))
        return
    phase = _PLAIN if kind < 0.5 else _ARTERIAL
    if phase is _PLAIN:
        # Enhancement goes from all soft tissue, so that organ borders vanish as they really do. Bone stays.
        left, knee = uniform(0.05, 0.35), uniform(25, 45)
        bright = patch.image.clone()
        patch.remap(
            _unit([-1000, knee, 200, 275, 1000], window), _unit([-1000, knee, knee + left * 160, 275, 1000], window)
        )
        organs = patch.paint(np.arange(len(patch.preset.classes)) > 0).mul_(2.5).clamp_(max=1)
        (bend,) = _unit([knee], window)
        patch.image = torch.lerp(patch.image, torch.minimum(bright, bend + 0.7 * left * (bright - bend)), organs)
    elif spleen := patch.indices("spleen"):
        patch.image = patch.image + (patch.classes == spleen[0]) * patch.noise(9) * uniform(0, 40) / (
            window[1] - window[0]
        )
    patch.shift_to({word: _unit([uniform(*limits)], window)[0] for word, limits in phase.items()})
    if phase is _PLAIN:
        patch.image = patch.image + patch.noise(3) * (patch.image > 0.02) * uniform(2, 14) / (window[1] - window[0])


def _ct_as_mr(patch: Patch) -> None:
    uniform = patch.random.uniform
    level = {word: uniform(*limits) for word, limits in _SEQUENCES[patch.random.integers(len(_SEQUENCES))].items()}
    fat, muscle, fluid, bone = (level.pop(word) for word in ("fat", "muscle", "fluid", "bone"))
    ct = patch.image
    edge = (fat + muscle) / 2 * (uniform(0.1, 0.6) if patch.chance(0.3) else 1)  # out of phase, fat's edge is dark
    vessels = muscle + (level["aorta"] - muscle) * uniform(0.2, 1)
    patch.remap(
        _unit([-125, -118, -75, -30, 10, 50, 100, 170, 230, 275], SOFT_TISSUE),
        [
            0,
            fat,
            fat,
            edge,
            (muscle + fluid) / 2 if patch.chance(0.5) else muscle,
            muscle,
            uniform(0.7, 1.6) * muscle,
            vessels,
            bone,
            bone / 3,
        ],
    )
    inside = patch.paint(np.arange(len(patch.preset.classes)) > 0)
    patch.image = torch.lerp(patch.image, muscle + (ct - 0.55) * uniform(-0.9, 0.9), inside)
    patch.shift_to(level | {"gallbladder": fluid, "stomach": uniform(min(muscle, fluid), max(muscle, fluid))})
    patch.image = patch.image * (1 + 0.1 * patch.noise(12))


def _other_contrast(patch: Patch) -> None:
    values = np.concatenate([[0], patch.random.uniform(0.1, 1, 4)])
    patch.remap([0.03, 0.15, 0.35, 0.65, 1], values if patch.chance(0.5) else np.sort(values))
    patch.shift_to({}, 0.15)


def _lesions(patch: Patch) -> None:
    """Tumours, cysts and embolised spots belong to the organ that holds them."""
    random = patch.random
    liver = patch.indices("liver")
    organ = liver[0] if liver and patch.chance(0.7) else int(random.integers(1, len(patch.preset.organs) + 1))
    inside = patch.classes == organ
    places = inside[::3, ::3, ::3].nonzero().cpu().numpy() * 3
    if not len(places):
        return
    rough, largest = patch.noise(18), 0.2 * (len(places) * 27 * np.prod(patch.preset.framing.spacing)) ** (1 / 3)
    for _ in range(random.integers(1, 4)):
        distance = patch.ellipsoid(
            random.choice(places), random.uniform(0.2, 3) * largest * random.uniform(0.8, 1.2, 3)
        )
        weight = ((1 - distance + 0.15 * rough) * 6).clamp_(0, 1) * inside
        change = random.uniform(-0.22, 0.12) + random.uniform(0, 0.05) * rough
        if patch.chance(0.35):
            spots = patch.noise(random.uniform(3, 7)) + 0.5 * patch.noise(20) - random.uniform(0.1, 0.8)
            change = change + spots.clamp_(min=0) * random.uniform(0.2, 1)
        patch.image = patch.image + weight * change


def _remove_organ(patch: Patch) -> None:
    """After surgery, fat and bowel lie where a kidney or the spleen was."""
    if organs := patch.indices("kidney") + patch.indices("spleen"):
        gone = patch.classes == int(patch.random.choice(organs))
        filling = (patch.noise(14) - patch.random.uniform(0, 1.5)).mul_(3).clamp_(0, 1) * patch.random.uniform(0.3, 0.5)
        weight = (_blur(_blur(gone.float(), 0.3), 0.3) * 5).clamp_(max=1) * (gone | (patch.classes == 0))
        patch.image = torch.lerp(patch.image, filling + patch.random.uniform(0.03, 0.12), weight)
        patch.classes = patch.classes.masked_fill(gone, 0)


def _other_anatomy(patch: Patch) -> None:
    """A head or a limb: large, even tissue that is no liver. Abdominal data sets hold none."""
    uniform, shape = patch.random.uniform, np.array(patch.image.shape)
    radii = np.array([uniform(70, 250), uniform(60, 105), uniform(55, 90)])
    distance = patch.ellipsoid(shape * uniform(0.3, 0.7, 3), radii) + 0.03 * patch.noise(40)
    tissue, fat, bone = uniform(0.33, 0.55), uniform(0.03, 0.3), 1.0 if patch.preset.framing.window else 0.05
    if patch.chance(0.6):
        layers = [0, 0.84, 0.86, uniform(0.89, 0.94), 0.95, 1, 1.02], [tissue, tissue, bone, bone, fat, fat, 0]
    else:
        layers = [0, 0.1, 0.12, 0.2, 0.22, 0.78, 0.8, 1, 1.02], [fat, fat, bone, bone, tissue, tissue, fat, fat, 0]
    patch.image = distance / 2
    patch.remap(np.array(layers[0]) / 2, layers[1])
    patch.image = patch.image * (1 + uniform(0.02, 0.1) * patch.noise(uniform(5, 20)))
    patch.classes = torch.zeros_like(patch.classes)


def _thick_slices(patch: Patch) -> None:
    depth = len(patch.image)
    count = max(round(depth * patch.preset.framing.spacing[0] / patch.random.uniform(5, 13)), 1)
    identity = torch.eye(depth, device=patch.image.device)[None]
    thick = functional.interpolate(functional.adaptive_avg_pool1d(identity, count), depth, mode="linear")[0]
    patch.image = (thick.T @ patch.image.flatten(1)).view_as(patch.image)


def _intensity(patch: Patch) -> None:
    uniform = patch.random.uniform
    spread = 0.08 if patch.preset.framing.window else 0.3  # CT is calibrated, MR is not
    image = _blur(patch.image, uniform(-0.3, 0.2)).clamp_(min=0) ** np.exp(uniform(-spread, spread))
    image *= (uniform(0, spread / 1.5) * patch.noise(150) + uniform(-spread, spread)).exp_()
    if patch.chance(0.5):
        noise = torch.from_numpy(patch.random.random(image.shape, np.float32)).to(image.device) - 0.5
        image += noise * (image > 0.02) * (uniform(0, 0.45) ** 2)
    patch.image = image


def _heavy_noise(patch: Patch) -> None:
    noise = torch.from_numpy(patch.random.standard_normal(patch.image.shape, np.float32)).to(patch.image.device)
    patch.image = patch.image + noise * (patch.image > 0.02) * patch.random.uniform(0.05, 0.2)


def _narrow_field(patch: Patch) -> None:
    """The scan ends inside the body: at a circle, at a box, or after a few slices."""
    random, shape = patch.random, np.array(patch.image.shape)
    if patch.chance(0.25):
        first, last = np.sort(random.integers(0, shape[0], 2))
        order = torch.arange(shape[0], device=patch.image.device).clamp(int(first), int(max(last, first + 6)))
        patch.image, patch.classes = patch.image[order], patch.classes[order]
        return
    if patch.chance(0.4):
        seen = (
            patch.ellipsoid(shape * random.uniform(0.35, 0.65, 3), np.array([1e6, 1, 1]) * random.uniform(90, 160)) < 1
        )
    else:
        seen = torch.zeros_like(patch.classes, dtype=torch.bool)
        top, bottom, left, right = (random.uniform(-0.15, 0.3, 4).clip(0) * shape[[1, 1, 2, 2]]).astype(int)
        seen[:, top : shape[1] - bottom, left : shape[2] - right] = True
    patch.image, patch.classes = patch.image * seen, patch.classes * seen
