"""Fine-tuning that keeps the organs which the data has nothing new to say about: which they are, and where they lie."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from OWTEngine.datasets.labels import Labels
from OWTEngine.datasets.layouts import LabelledScan
from OWTEngine.files import atomic, digest
from OWTEngine.inference.case import open_case
from OWTEngine.inference.folder import describe
from OWTEngine.inference.model import Model
from OWTEngine.scans.body import prepare
from OWTEngine.training.cache import Prepared, boxes_of, laid_on
from OWTEngine.training.preset import Preset
from OWTEngine.training.preset_files import stored_preset

_SAME_DICE = 0.99  # labels that agree so well with the starting model's masks are those masks, accepted as they were


def keeps(preset: Preset) -> bool:
    """Whether the run keeps organs. The starting model must draw masks on the same kind of scan."""
    if not (preset.start and preset.loss.keep and preset.method in ("framed", "paper") and preset.modality != "RGB"):
        return False
    return describe(preset.start).modality == preset.modality


def starting_classes(preset: Preset) -> list[bool]:
    """For each class, whether the starting model has it and can keep it."""
    start = stored_preset(preset.start) if keeps(preset) else {}
    own = start.get("organs", {}) | start.get("extra_labels", {})
    return [name in own for name in preset.classes]


def with_kept(prepared: Sequence[Prepared], cases: Sequence[LabelledScan], preset: Preset) -> list[Prepared]:
    """The cases, with the starting model's masks for the organs that they do not label.

    Those masks place samples and simulations. A paper model also learns from them. For a compact model they are not
    ``known``, nor is an organ whose labels are that model's own in every case: see ``keeping_loss``.
    """
    model = Model(describe(preset.start))
    keepable = np.array(starting_classes(preset))
    taught = ~keepable
    filled = []
    for one, case in zip(tqdm(prepared, "Finding the kept organs", unit="case", disable=None), cases, strict=True):
        classes = np.array(one.arrays()[1])
        if one.modality != preset.modality:  # a CT that stands in for MR
            taught |= one.known
            filled.append(one)
            continue
        drawn = _drawn(one, case, model, preset)
        sizes = sum(np.bincount(own.ravel(), minlength=len(taught)) for own in (classes, drawn))
        taught |= one.known & (2 * np.bincount(classes[classes == drawn], minlength=len(taught)) < _SAME_DICE * sizes)
        np.copyto(classes, drawn, where=(classes == 0) & ~one.known[drawn])
        variant = f"-{digest((model.description.hash, one.known.tolist()))[:12]}"
        _save(classes, Path(f"{one.stem}-classes{variant}.npy"))
        known = one.known if preset.compact else one.known | keepable
        filled.append(replace(one, variant=variant, known=known, boxes=boxes_of(classes, len(taught))))
    return [replace(one, known=one.known & taught) for one in filled] if preset.compact else filled


def _drawn(one: Prepared, case: LabelledScan, model: Model, preset: Preset) -> np.ndarray:
    """The model's masks as classes. They take the same way to the model's grid as the labels did."""
    path = Path(f"{one.stem}-drawn-{digest((model.description.hash, preset.classes))[:12]}.npy")
    if not path.exists():
        scan = case.read_scan()
        organs = model.description.organs
        mask = open_case(scan, model, background=False, lesions=False).mask(organs)
        values = [[organ.label for organ in organs if organ.name == name] for name in preset.classes[1:]]
        labels = Labels(mask.grid, lambda own: np.isin(mask.voxels, own))
        _save(laid_on(prepare(scan, preset.framing)[0].grid, labels, values), path)
    return np.load(path)


def _save(array: np.ndarray, path: Path) -> None:
    if not path.exists():
        with atomic(path) as scratch:
            np.save(scratch, array)
