"""Cut training patches from prepared cases. A sample depends on the seed, the step and its place alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from OWTEngine.training.cache import Prepared
from OWTEngine.training.lesion_samples import LesionSamples, lesion_sample
from OWTEngine.training.preset import Preset
from OWTEngine.training.simulation import kidneys
from OWTEngine.training.simulation.kidneys import Body
from OWTEngine.training.simulation.patch import Patch, smooth_noise, spreading
from OWTEngine.training.simulation.vary import vary

_KIDNEYS = ("right_kidney", "left_kidney")
_LESION = 256  # added to the class of a lesion's voxels, so that one cut takes both


class Samples(NamedTuple):
    image: Tensor  # (batch, channels, D, H, W), from 0 to 1
    classes: Tensor  # (batch, D, H, W), indices into Preset.classes
    known: Tensor  # (batch, classes): false where the labels leave a class in the background
    kept: Tensor  # (batch, groups): the token groups that this sample reconstructs
    seeds: Sequence[int] = ()  # one for each sample, for a method's own draws
    lesions: LesionSamples | None = None  # patches of their own, for a model with lesion groups


type Sampler = Callable[[int, Sequence[int], torch.device], Samples]  # of a step, places in its batch, and a device


def draw_batch(
    cases: Sequence[Prepared], preset: Preset, step: int, places: Sequence[int], device: torch.device
) -> Samples:
    """The samples at ``places`` in the whole batch of ``step``."""
    teach = preset.schedule.teach
    lesions = _draw_lesions(cases, preset, step, places, device) if preset.nested and teach != "organs" else None
    if lesions and teach == "lesions":
        nothing = lesions.image.new_empty(len(places), 0)
        return Samples(nothing, nothing, nothing, nothing, lesions=lesions)
    seed = preset.schedule.seed
    shape = preset.patches[np.random.default_rng([seed, step]).integers(len(preset.patches))]
    samples = []
    for place in places:
        random = np.random.default_rng([seed, step, place, 1])
        borrow = random.random() < preset.augmentation.from_ct
        pool = [case for case in cases if (case.modality != preset.modality) == borrow] or cases
        case = pool[int(random.integers(len(pool)))]
        body = _open(case, preset)
        spot = _choose_spot(case, preset, random)
        changed = _change_kidneys(body, preset, random)
        spot = spot._replace(structure=changed or spot.structure)
        patch = Patch(*_cut(body, spot, preset, shape, random, device), preset, random)
        if spot.structure and not changed and patch.chance(preset.augmentation.splice):
            _splice(patch, case, pool, spot)
        vary(patch, case.modality)
        flags = (case.known, select_groups(len(preset.organs) + 1, random))
        samples.append((patch.image[None], patch.classes, *(torch.as_tensor(flag, device=device) for flag in flags)))
    image, classes, known, kept = (torch.stack(column) for column in zip(*samples, strict=True))
    seeds = [int(np.random.default_rng([seed, step, place, 2]).integers(2**32)) for place in places]
    return Samples(image, classes, known, kept, seeds, lesions)


def _draw_lesions(
    cases: Sequence[Prepared], preset: Preset, step: int, places: Sequence[int], device: torch.device
) -> LesionSamples:
    """Each is a patch on an organ that a lesion group is nested in."""
    hosts = [[preset.classes.index(organ) for organ in organs] for organs in preset.nested.values()]
    samples = []
    for place in places:
        random = np.random.default_rng([preset.schedule.seed, step, place, 3])
        group = int(random.integers(len(hosts)))
        pool = [(case, organ) for case in cases for organ in hosts[group] if case.boxes[organ, 0, 0] >= 0]
        case, organ = pool[int(random.integers(len(pool)))] if pool else (cases[0], hosts[group][0])
        body = _open(case, preset)
        spot = _spot_within(body, organ, random)
        if group in case.lesions:
            body.classes = body.classes + np.int16(_LESION) * (case.lesion_map() == group + 1)
        image, classes = _cut(body, spot, preset, preset.data.lesion_patch, random, device)
        labelled = classes >= _LESION if group in case.lesions else None
        samples.append(lesion_sample(Patch(image, classes & _LESION - 1, preset, random), organ, group, labelled))
    return LesionSamples(*(torch.stack(column) for column in zip(*samples, strict=True)))


def select_groups(groups: int, random: np.random.Generator) -> np.ndarray:
    """The paper's two-stage selection: first how many groups, then which.

    Its formula keeps 0 to g of the g + 1 groups: sometimes an empty input, and never the whole image. This keeps
    1 to g + 1.
    """
    return random.permutation(groups) <= int(groups * random.random())


class _Spot(NamedTuple):
    """A place that can be found in any case that shows ``structure``."""

    structure: int  # a class; 0 for the whole scan
    within: np.ndarray  # from 0 to 1 along each side of its box
    offset: np.ndarray  # in patch sizes


def _choose_spot(case: Prepared, preset: Preset, random: np.random.Generator) -> _Spot:
    """Mostly near a labelled structure, small ones as often as large ones; otherwise anywhere."""
    weights = (case.boxes[:, 0, 0] >= 0) * preset.by_class(preset.data.focus)
    structure = (
        random.choice(len(weights), p=weights / weights.sum()) if weights.any() and random.random() < 0.82 else 0
    )
    return _Spot(structure, random.random(3), random.uniform(-0.2, 0.2, 3))


def _spot_within(body: Body, organ: int, random: np.random.Generator) -> _Spot:
    """Between a voxel of the organ and its centre of mass: the corners of its box hold little of it."""
    first, last = body.boxes[organ]
    sparse = body.classes[tuple(map(slice, first, last + 1, (3, 3, 3)))]
    places = 3 * np.argwhere(sparse == organ) / np.maximum(last - first, 1)
    return _Spot(organ, 0.7 * random.choice(places) + 0.3 * places.mean(0) if len(places) else np.zeros(3), np.zeros(3))


def _open(case: Prepared, preset: Preset) -> Body:
    """The arrays are mapped copy-on-write: a change costs only the pages that it touches."""
    return Body(*case.arrays(), case.boxes.copy(), np.array(preset.framing.spacing))


def _change_kidneys(body: Body, preset: Preset, random: np.random.Generator) -> int:
    """The class of a kidney that was shrunk or moved; 0 if none was."""
    sides = [n for n, name in enumerate(preset.classes) if name in _KIDNEYS and body.boxes[n, 0, 0] >= 0]
    random.shuffle(sides)
    if sides and random.random() < preset.augmentation.small_kidneys:
        for kidney in sides[: random.integers(1, 3)]:
            kidneys.shrink(body, kidney, random)
    elif sides and random.random() < preset.augmentation.pelvic_kidney:
        kidneys.lower(body, sides[0], random)
    else:
        return 0
    return sides[0]


def _centre(body: Body, spot: _Spot, size: np.ndarray, shape: np.ndarray) -> np.ndarray:
    first, last = body.boxes[spot.structure] if spot.structure else (0, size - 1)
    inset = np.minimum(shape * (0.42, 0.45, 0.45), (size - 1) / 2)
    return np.clip(first + spot.within * (last - first) + spot.offset * shape, inset, size - 1 - inset)


def _splice(patch: Patch, case: Prepared, pool: Sequence[Prepared], spot: _Spot) -> None:
    """Replace blotches of the patch with the same spot of another patient, which makes a new anatomy."""
    alike = [c for c in pool if c.boxes[spot.structure, 0, 0] >= 0 and np.array_equal(c.known, case.known)]
    other = alike[int(patch.random.integers(len(alike)))]
    image, classes = _cut(
        _open(other, patch.preset), spot, patch.preset, patch.image.shape, patch.random, patch.image.device
    )
    blotches = patch.noise(70) - patch.random.uniform(0, 0.4)
    patch.classes = torch.where(blotches > 0, classes, patch.classes)
    patch.image = torch.lerp(patch.image, image, blotches.mul_(8).add_(0.5).clamp_(0, 1))


def _cut(
    body: Body, spot: _Spot, preset: Preset, shape: Sequence[int], random: np.random.Generator, device: torch.device
) -> tuple[Tensor, Tensor]:
    """A turned, zoomed and bent patch: (D, H, W) image and classes."""
    size = np.array(body.image.shape)
    spacing = body.spacing
    ranges = preset.augmentation
    strength = random.choice([0.3, 1.0], p=[0.3, 0.7])
    turn = Rotation.from_rotvec(random.uniform(-1, 1, 3) * (1, 0.6, 0.6) * ranges.turn * strength, degrees=True)
    zoom = np.exp(ranges.zoom * strength * (random.uniform(-1, 1) + random.uniform(-0.6, 0.6, 3)))
    matrix = turn.as_matrix() * zoom * spacing / spacing[:, None]

    # Positions are worked out on a coarse lattice, and only then spread to every voxel.
    coarse = [max(n // 6, 2) for n in shape]
    lattice = np.stack(
        np.meshgrid(*[np.linspace(1 - n, n - 1, c) / 2 for n, c in zip(shape, coarse, strict=True)], indexing="ij"), -1
    )
    cells = np.array(shape) * spacing / 70
    bend = np.stack([smooth_noise(coarse, cells, random).numpy() for _ in range(3)], -1)
    centre = _centre(body, spot, size, np.array(shape))
    points = lattice @ matrix.T + centre + bend * ranges.elastic * strength / spacing
    points[..., 0] = points[..., 0].clip(0, size[0] - 1)  # scans are continued with their last slice, as in use

    starts = np.clip(np.floor(points.min((0, 1, 2))), 0, size - 1).astype(int)
    stops = np.clip(np.ceil(points.max((0, 1, 2))) + 1, starts + 1, size).astype(int)
    box = tuple(map(slice, starts, stops))
    unit = torch.tensor(((2 * (points - starts) + 1) / (stops - starts) - 1)[..., ::-1].copy(), device=device).float()
    for axis in (2, 1, 0):
        spread = spreading(coarse[axis], shape[axis])
        unit = (spread.T.to(device) @ unit.flatten(axis + 1)).unflatten(axis + 1, unit.shape[axis + 1 :])

    def sample(array: np.ndarray, mode: str) -> Tensor:
        source = torch.from_numpy(array[box]).to(device).float()[None, None]
        return functional.grid_sample(source, unit[None], mode, align_corners=False)[0, 0]

    return sample(body.image, "bilinear"), sample(body.classes, "nearest").long()
