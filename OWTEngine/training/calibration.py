"""Measure how a compact model's real error follows its own doubt, on held-out cases as they are and altered."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from OWTEngine.inference.case import Case
from OWTEngine.inference.folder import describe
from OWTEngine.inference.model import Model
from OWTEngine.inference.quality import doubt
from OWTEngine.scans.scan import Scan
from OWTEngine.training.cache import Prepared
from OWTEngine.training.preset import Preset
from OWTEngine.training.simulation.patch import Patch
from OWTEngine.training.simulation.vary import vary

_LEAST_CASES = 3  # with fewer, one odd patient would set the scale
_MOST_CASES = 12
_ALTERED = 5  # copies of each case


def calibrate(folder: Path, held_out: Sequence[Prepared], preset: Preset) -> dict[str, float]:
    """For each organ that enough cases label: its lost Dice for each unit of doubt. See ``inference.quality``.

    It is at least 1: a mean below that comes from the easy cases, and would flatter the hard ones.
    """
    cases = [case for case in held_out if case.modality == preset.modality][:_MOST_CASES]
    model = Model(describe(folder))
    organs = [o for o in model.description.organs if sum(c.boxes[o.label, 0, 0] >= 0 for c in cases) >= _LEAST_CASES]
    sums = np.zeros((len(preset.classes), 2))  # of lost Dice, and of doubt
    for number, prepared in enumerate(cases if organs else []):
        for scan, classes in _copies(prepared, preset, np.random.default_rng(number)):
            case = Case(model, model.codec.tokenize(scan, background=False))
            labels = case.mask(model.description.organs).voxels
            for organ in organs:
                drawn = labels == organ.label
                truth = classes == organ.label
                if prepared.known[organ.label] and drawn.any() and (layer := case.layer(organ)):
                    dice = 2 * np.count_nonzero(drawn & truth) / (np.count_nonzero(drawn) + np.count_nonzero(truth))
                    sums[organ.label] += 1 - dice, doubt(layer.occupancy, layer.occupancy > 0.5)
    return {o.name: round(max(float(np.divide(*sums[o.label])), 1), 2) for o in organs if sums[o.label].all()}


def _copies(case: Prepared, preset: Preset, random: np.random.Generator) -> Iterator[tuple[Scan, np.ndarray]]:
    """The case as a scan with its classes: first as it is, and then through the preset's simulations."""
    low, high = preset.framing.window or (0, 1000)
    affine = np.diag([*np.multiply(preset.framing.spacing[::-1], (-1, -1, 1)), 1])
    for copy in range(1 + _ALTERED):
        image, classes = map(torch.from_numpy, case.arrays())
        patch = Patch(image.float(), classes.long(), preset, random)
        if copy:
            vary(patch, case.modality)
        yield Scan(low + patch.image.numpy() * (high - low), affine, preset.modality), patch.classes.numpy()
