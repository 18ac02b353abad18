"""Disease, surgery and other parts of the body, painted into a patch."""

import cc3d
import numpy as np
import torch

from OWTEngine.training.simulation.patch import Patch, blur, unit

_NO_LESIONS = ("aorta", "cava", "vein", "esophagus", "adrenal", "stomach")  # too thin or hollow for a painted ball


def fatty_pancreas(patch: Patch) -> None:
    """With age, fat fills the gaps between the lobules."""
    if organs := patch.indices("pancreas"):
        uniform = patch.random.uniform
        fat = (0.35 * patch.noise(uniform(3.5, 8)) + 0.2 * patch.noise(50) + uniform(-0.1, 0.45)).clamp_(0, 1)
        inside = patch.paint(np.isin(np.arange(len(patch.preset.classes)), organs))
        patch.image = torch.lerp(patch.image, patch.image.new_tensor(uniform(0.1, 0.35)), fat * inside)


def lesions(patch: Patch) -> None:
    """Tumours, cysts and embolised spots belong to the organ that holds them."""
    random = patch.random
    liver = patch.indices("liver")
    organs = [n for n, name in enumerate(patch.preset.organs, 1) if not any(word in name for word in _NO_LESIONS)]
    organ = liver[0] if liver and patch.chance(0.6) else int(random.choice(organs or [1]))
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


def remove_organ(patch: Patch) -> None:
    """After surgery, fat and bowel lie where a kidney, the spleen or the gallbladder was."""
    if organs := patch.indices("kidney") + patch.indices("spleen") + patch.indices("gallbladder"):
        gone = patch.classes == int(patch.random.choice(organs))
        filling = (patch.noise(14) - patch.random.uniform(0, 1.5)).mul_(3).clamp_(0, 1) * patch.random.uniform(0.3, 0.5)
        weight = (blur(blur(gone.float(), 0.3), 0.3) * 5).clamp_(max=1) * (gone | (patch.classes == 0))
        patch.image = torch.lerp(patch.image, filling + patch.random.uniform(0.03, 0.12), weight)
        patch.classes = patch.classes.masked_fill(gone, 0)


def other_anatomy(patch: Patch) -> None:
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


def bulging_tumour(patch: Patch) -> None:
    """A mottled mass that grows out of the liver or a kidney, into the soft tissue beside it."""
    uniform = patch.random.uniform
    word, largest = ("liver", 65) if patch.chance(0.75) else ("kidney", 25)
    if not (organs := patch.indices(word)):
        return
    organ = int(patch.random.choice(organs))
    inside = patch.classes == organ
    if (centre := patch.spot_in(inside & (patch.nearness(inside) < 0.8))) is None:
        return
    distance = patch.ellipsoid(centre, uniform(0.3, 1) * largest * uniform(0.8, 1.2, 3)) + 0.07 * patch.noise(25)
    wall = patch.nearness((patch.image < 0.005) | (patch.image > 0.98)) > 0.08  # ribs, lung and skin do not give way
    reached = (distance < 1) & (inside | (patch.classes == 0) & ~wall)
    pieces = cc3d.connected_components(reached.cpu().numpy(), connectivity=6)
    weight = blur((torch.from_numpy(pieces == pieces[tuple(centre)]).to(reached) & reached).float())
    tissue = patch.image[inside].mean() * uniform(0.65, 1.1) + uniform(0.01, 0.07) * patch.noise(uniform(6, 25))
    core = (uniform(0, 0.8) - distance + 0.2 * patch.noise(15)).mul_(5).clamp_(0, 1) * uniform(0, 0.35)
    patch.image = torch.lerp(patch.image, tissue * (1 - core) + patch.grain(), weight)
    patch.classes = patch.classes.masked_fill(weight > 0.5, organ)


def ascites(patch: Patch) -> None:
    """Fluid takes the place of the fat round the liver and the spleen, and of an uneven rind of them."""
    uniform = patch.random.uniform
    organs = patch.inside("liver", "spleen") if patch.chance(0.4) else patch.inside("liver")
    near = patch.nearness(organs)
    rind = organs & (near < uniform(0.5, 0.96) + uniform(0, 0.15) * patch.noise(90) + 0.02 * patch.noise(12))
    if patch.preset.framing.window:
        (fluid,) = unit([uniform(-3, 22)], patch.preset.framing.window)
        near = near + patch.nearness(patch.inside("spleen"))
        reached = near + uniform(0, 0.1) * patch.noise(60) > np.exp(uniform(-6, -1.5))
        fat = (patch.classes == 0) & (patch.image < fluid) & (blur(patch.image) > 0.015) & reached
    else:  # on MR, fat cannot be told by its value, and fluid is dark or bright
        fluid = uniform(0.05, 0.15) if patch.chance(0.5) else uniform(0.8, 1)
        fat = torch.zeros_like(rind)
    weight = blur((rind | fat).float(), 0.15)
    patch.image = torch.lerp(patch.image, fluid + patch.grain(), weight)
    patch.classes = patch.classes.masked_fill(rind, 0)


def bowel_contrast(patch: Patch) -> None:
    """Loops of bowel with swallowed contrast agent or stool lie against the organs, and may be as bright."""
    uniform = patch.random.uniform
    organs = patch.inside("spleen") if patch.chance(0.5) else patch.inside("spleen", "liver", "kidney")
    free = blur((patch.classes > 0).float(), 0.3) < 0.05
    beside = free & (patch.image > 0.01) & (patch.image < 0.25) & (patch.nearness(organs) > 0.05)
    filling = uniform(0.5, 1.3) + uniform(0.03, 0.25) * patch.noise(uniform(4, 12))
    filling = filling * (patch.noise(uniform(5, 14)) < uniform(0.4, 1.5))  # gas
    for _ in range(patch.random.integers(1, 4)):
        if (centre := patch.spot_in(beside)) is not None:
            loop = patch.ellipsoid(centre, uniform(10, 32, 3)) + 0.15 * patch.noise(16) < 1
            patch.image = torch.lerp(patch.image, filling, blur((loop & free & (patch.image < 0.9)).float()))
    if patch.chance(0.4):
        stomach = blur(blur(patch.inside("stomach").float(), 0.33), 0.33) > 0.95
        patch.image = torch.lerp(
            patch.image, patch.image.new_tensor(uniform(0.6, 1.2)), blur((stomach & (patch.image > 0.1)).float())
        )
