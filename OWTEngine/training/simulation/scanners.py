"""What other scanners and protocols do to a patch."""

import numpy as np
import torch
from torch.nn import functional

from OWTEngine.training.simulation.patch import Patch, blur, smooth_noise


def thick_slices(patch: Patch, axis: int = 0) -> None:
    size = patch.image.shape[axis]
    count = max(round(size * patch.preset.framing.spacing[axis] / patch.random.uniform(5, 13)), 1)
    identity = torch.eye(size, device=patch.image.device)[None]
    thick = functional.interpolate(functional.adaptive_avg_pool1d(identity, count), size, mode="linear")[0]
    patch.image = torch.tensordot(thick.T, patch.image, ([1], [axis])).movedim(0, axis).contiguous()


def coronal_slices(patch: Patch) -> None:
    thick_slices(patch, 1)


def metal(patch: Patch) -> None:
    """A clip, a stent or a screw, with bright and dark streaks through its slices."""
    uniform = patch.random.uniform
    if (centre := patch.spot_in(patch.image > 0.2)) is None:
        return
    k, j, i = (
        torch.arange(n, device=patch.image.device) - float(c) for n, c in zip(patch.image.shape, centre, strict=True)
    )
    angle = torch.atan2(j[:, None], i)
    rays = torch.stack([(2 * n * angle + uniform(0, 7)).sin() for n in patch.random.integers(1, 24, 6)]).mean(0)
    streaks = rays * uniform(0.3, 1.5) / (1 + torch.hypot(j[:, None], i) / uniform(5, 30))
    slices = (k.abs() < uniform(1, 12))[:, None, None]
    patch.image = patch.image + slices * streaks * (patch.image > 0.02)
    patch.image = patch.image.masked_fill(patch.ellipsoid(centre, uniform(2.5, 9, 3)) < 1, 1)


def streaks(patch: Patch) -> None:
    """Arms that lie beside the body cast bands from left to right, mostly dark ones."""
    uniform = patch.random.uniform
    size = np.array(patch.image.shape) * patch.preset.framing.spacing
    fine = smooth_noise(patch.image.shape, size / (uniform(3, 12), uniform(2, 7), 90), patch.random)
    band = smooth_noise(patch.image.shape, size / (150, uniform(25, 60), 400), patch.random).clamp_(0, 1)
    change = fine * (0.3 + band) * uniform(0.01, 0.05) - band * uniform(0, 0.07)
    patch.image = patch.image + change.to(patch.image.device) * (patch.image > 0.02)


def intensity(patch: Patch) -> None:
    uniform = patch.random.uniform
    spread = 0.08 if patch.preset.framing.window else 0.3  # CT is calibrated, MR is not
    image = blur(patch.image, uniform(-0.3, 0.2)).clamp_(min=0) ** np.exp(uniform(-spread, spread))
    image *= (uniform(0, spread / 1.5) * patch.noise(150) + uniform(-spread, spread)).exp_()
    if patch.chance(0.5):
        noise = torch.from_numpy(patch.random.random(image.shape, np.float32)).to(image.device) - 0.5
        image += noise * (image > 0.02) * (uniform(0, 0.45) ** 2)
    if not patch.preset.framing.window and patch.chance(0.5):  # on MR, noise and ghosts fill the lungs and the air
        haze = uniform(0.01, 0.08) * (1 + 0.4 * patch.noise(uniform(15, 80)) + uniform(0, 0.4) * patch.noise(4))
        image = torch.hypot(image, haze)
    if not patch.preset.framing.window and patch.chance(0.15):  # where two stacks meet, a slice is brighter or darker
        seam = int(patch.random.integers(len(image)))
        image[seam : seam + 2] *= np.exp(uniform(-0.4, 0.7))
    patch.image = image


def heavy_noise(patch: Patch) -> None:
    noise = torch.from_numpy(patch.random.standard_normal(patch.image.shape, np.float32)).to(patch.image.device)
    patch.image = patch.image + noise * (patch.image > 0.02) * patch.random.uniform(0.05, 0.2)


def blotchy_noise(patch: Patch) -> None:
    """The noise of a low dose, or of large voxels. It mottles all tissue, where a tumour mottles its own."""
    uniform = patch.random.uniform
    grain = uniform(2, 6)
    size = np.array(patch.image.shape) * patch.preset.framing.spacing
    noise = smooth_noise(patch.image.shape, size / (uniform(3, 12), grain, grain), patch.random)
    patch.image = patch.image + noise.to(patch.image.device) * uniform(0, 0.065) * (patch.image > 0.02)


def narrow_field(patch: Patch) -> None:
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
