"""Other contrast phases of CT, and other sequences of MR."""

import numpy as np
import torch

from OWTEngine.training.cache import SOFT_TISSUE
from OWTEngine.training.simulation.patch import Patch, blur, unit

# Ranges of mean HU in each phase.
_PLAIN = {"liver": (25, 70), "kidney": (25, 45), "spleen": (38, 58), "pancreas": (28, 52), "aorta": (32, 52),
          "cava": (30, 50), "portal": (30, 50)}  # fmt: skip
_ARTERIAL = {"liver": (50, 90), "kidney": (110, 220), "spleen": (80, 160), "pancreas": (75, 140), "aorta": (250, 400),
             "cava": (45, 130), "portal": (60, 170)}  # fmt: skip
# Ranges of brightness, from 0 to 1, in each family of MR sequences.
_SEQUENCES = [
    {"fat": (0.05, 0.3), "muscle": (0.12, 0.3), "fluid": (0.6, 1), "bone": (0.05, 0.3), "liver": (0.15, 0.4),
     "kidney": (0.55, 0.95), "spleen": (0.5, 0.9), "pancreas": (0.25, 0.5), "aorta": (0, 0.4)},  # T2, fat suppressed
    {"fat": (0.7, 1), "muscle": (0.08, 0.25), "fluid": (0.6, 1), "bone": (0.15, 0.4), "liver": (0.08, 0.35),
     "kidney": (0.35, 0.8), "spleen": (0.25, 0.65), "pancreas": (0.2, 0.45), "aorta": (0, 0.3)},  # T2
    {"fat": (0.7, 1), "muscle": (0.25, 0.45), "fluid": (0.1, 0.3), "bone": (0.2, 0.5), "liver": (0.35, 0.7),
     "kidney": (0.25, 0.5), "spleen": (0.25, 0.5), "pancreas": (0.35, 0.7), "aorta": (0.1, 0.4)},  # T1
    {"fat": (0.05, 0.25), "muscle": (0.35, 0.6), "fluid": (0.15, 0.35), "bone": (0.1, 0.35), "liver": (0.55, 0.9),
     "kidney": (0.35, 0.65), "spleen": (0.35, 0.65), "pancreas": (0.55, 0.95), "aorta": (0.2, 0.6)},  # Dixon water
    {"fat": (0.05, 0.25), "muscle": (0.2, 0.4), "fluid": (0.08, 0.25), "bone": (0.1, 0.35), "liver": (0.4, 0.8),
     "kidney": (0.6, 1), "spleen": (0.5, 0.9), "pancreas": (0.45, 0.85), "aorta": (0.6, 1)},  # T1 with gadolinium
    {"fat": (0.7, 1), "muscle": (0.04, 0.15), "fluid": (0.02, 0.08), "bone": (0.1, 0.5), "liver": (0.03, 0.25),
     "kidney": (0.02, 0.1), "spleen": (0.02, 0.1), "pancreas": (0.05, 0.25), "aorta": (0.02, 0.08)},  # Dixon fat
]  # fmt: skip
_ODDS = (0.08, 0.36, 0.12, 0.14, 0.18, 0.12)  # highest for those that labelled MR data sets lack


def enhancement(patch: Patch, window: tuple[float, float]) -> None:
    """Scale what lies above unenhanced soft tissue. What fills the window is mostly bone, and stays."""
    (plain,) = unit([40], window)
    change = (patch.image - plain).clamp_(min=0) * (np.exp(patch.random.uniform(-0.6, 0.6)) - 1)
    patch.image = patch.image + change * (patch.image < 0.99)


def other_phase(patch: Patch, window: tuple[float, float]) -> None:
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
            unit([-1000, knee, 200, 275, 1000], window), unit([-1000, knee, knee + left * 160, 275, 1000], window)
        )
        organs = patch.paint(np.arange(len(patch.preset.classes)) > 0).mul_(2.5).clamp_(max=1)
        (bend,) = unit([knee], window)
        patch.image = torch.lerp(patch.image, torch.minimum(bright, bend + 0.7 * left * (bright - bend)), organs)
    elif spleen := patch.indices("spleen"):
        mottle = (patch.classes == spleen[0]) * patch.noise(9) * uniform(0, 40)
        patch.image = patch.image + mottle / (window[1] - window[0])
    patch.shift_to({word: unit([uniform(*limits)], window)[0] for word, limits in phase.items()})
    if phase is _PLAIN:
        patch.image = patch.image + patch.noise(3) * (patch.image > 0.02) * uniform(2, 14) / (window[1] - window[0])


def ct_as_mr(patch: Patch) -> None:
    uniform = patch.random.uniform
    level = {word: uniform(*limits) for word, limits in _SEQUENCES[patch.random.choice(len(_ODDS), p=_ODDS)].items()}
    fat, muscle, fluid, bone = (level.pop(word) for word in ("fat", "muscle", "fluid", "bone"))
    patch.image = blur(patch.image, uniform(0.1, 0.3))  # or its noise would riddle the fat with air
    ct = patch.image
    edge = (fat + muscle) / 2 * (uniform(0.1, 0.6) if patch.chance(0.3) else 1)  # out of phase, fat's edge is dark
    vessels = muscle + (level["aorta"] - muscle) * uniform(0.2, 1)
    water = (muscle + fluid) / 2 if patch.chance(0.5) else muscle
    patch.remap(
        unit([-125, -118, -75, -30, 10, 50, 100, 170, 230, 275], SOFT_TISSUE),
        [0, fat, fat, edge, water, muscle, uniform(0.7, 1.6) * muscle, vessels, bone, bone / 3],
    )
    inside = patch.paint(np.arange(len(patch.preset.classes)) > 0)
    texture = uniform(-0.9, 0.9) * min(4 * level["kidney"], 1)  # dark organs show little
    patch.image = torch.lerp(patch.image, muscle + (ct - 0.55) * texture, inside)
    stomach = uniform(min(muscle, fluid), max(muscle, fluid))
    patch.shift_to(level | {"gallbladder": fluid, "stomach": stomach, "cava": level["aorta"]})
    patch.image = patch.image * (1 + 0.1 * patch.noise(12))


def other_contrast(patch: Patch) -> None:
    """Either a random curve, or T2 without fat suppression: a T1 scan has its bright fat already."""
    if patch.chance(0.4):
        patch.image = (patch.image * patch.random.uniform(1, 1.4)).clamp(0, 1) ** patch.random.uniform(1.2, 2)
        patch.shift_to({word: patch.random.uniform(*_SEQUENCES[1][word]) for word in ("liver", "kidney", "spleen")})
        return
    values = np.concatenate([[0], patch.random.uniform(0.1, 1, 4)])
    patch.remap([0.03, 0.15, 0.35, 0.65, 1], values if patch.chance(0.5) else np.sort(values))
    patch.shift_to({}, 0.15)


def organ_contrast(patch: Patch) -> None:
    """Iron darkens the liver or the spleen, and each sequence ranks the organs differently. Their texture stays."""
    gains = np.ones(len(patch.preset.classes))
    for word, least, most in (("liver", 0.3, 1.5), ("spleen", 0.15, 1.8), ("kidney", 0.5, 2.2)):
        if patch.chance(0.6):
            gains[patch.indices(word)] = np.exp(patch.random.uniform(np.log(least), np.log(most)))
    patch.image = patch.image * patch.paint(gains)
