"""The prepared cases of one run, and the sampler that draws from them."""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from OWTEngine.datasets.layouts import LabelledScan
from OWTEngine.datasets.names import match
from OWTEngine.errors import InputError
from OWTEngine.training.cache import Prepared, prepare_data_set
from OWTEngine.training.check import check_for_preset
from OWTEngine.training.keeping import keeps, starting_classes, with_kept
from OWTEngine.training.preset import Preset
from OWTEngine.training.samples import Sampler, draw_batch
from OWTEngine.training.slices import Slices


@dataclass(frozen=True)
class Split:
    training: list[Prepared]
    held_out: list[Prepared]

    def fingerprints(self) -> dict[str, str]:
        """They follow the cases' content and order, so a data set may be moved or renamed."""
        return {"the training cases": _fingerprint(self.training), "the held-out cases": _fingerprint(self.held_out)}

    def kept(self, preset: Preset) -> list[str]:
        """The organs that no training case teaches."""
        return [name for n, name in enumerate(preset.organs, 1) if not any(case.known[n] for case in self.training)]


def prepare_split(
    training: list[LabelledScan], held_out: list[LabelledScan], preset: Preset, cache: Path, tell: Callable[[str], None]
) -> tuple[Preset, Split]:
    """Check and prepare. An organ that is neither labelled nor kept leaves the preset: it would draw nonsense."""
    for note in check_for_preset(training, preset, cache, held_out):
        tell(note)
    wanted = preset.organs
    kept = {name for name, own in zip(preset.classes, starting_classes(preset), strict=True) if own} & wanted.keys()
    labelled = {organ for case in training for organ in match(wanted, case.organs)}
    while True:
        preset = replace(preset, organs={name: values for name, values in wanted.items() if name in labelled | kept})
        prepared = prepare_data_set([*training, *held_out], preset, cache) if labelled else []
        split = Split(prepared[: len(training)], prepared[len(training) :])
        labelled = {o for n, o in enumerate(preset.organs, 1) if any(c.boxes[n, 0, 0] >= 0 for c in split.training)}
        if not labelled:
            raise InputError(f"No training case shows any of {', '.join(wanted)}. Check the organs and the framing.")
        if len(labelled | kept) == len(preset.organs):
            break
    if left_out := [name for name in wanted if name not in labelled | kept]:
        tell(f"No training case labels {', '.join(left_out)}. The model will have: {', '.join(preset.organs)}.")
    if keeps(preset):
        split = replace(split, training=with_kept(split.training, training, preset))
    if preset.start:
        tell(_plan(preset, split))
    values = [value for group in preset.organs.values() for value in set(group)]
    if len(set(values)) < len(values):  # the data's names chose them, and no preset can hold that: use the model's
        preset = replace(preset, organs={name: [label] for label, name in enumerate(preset.organs, 1)})
    return preset, split


def _plan(preset: Preset, split: Split) -> str:
    kept = split.kept(preset) + (list(preset.nested) if preset.schedule.teach == "organs" else [])
    groups = [*preset.organs, *preset.nested]
    taught = ", ".join(name for name in groups if name not in kept) or "nothing, since the labels are the model's own"
    labels = ", ".join(f"{label} {name}" for label, name in enumerate(groups, 1))
    return f"The model will have: {labels}. It learns from your data: {taught}." + bool(kept) * " It keeps the others."


def make_sampler(cases: Sequence[Prepared], preset: Preset) -> Sampler:
    return partial(draw_batch, cases, preset) if preset.compact else Slices(cases, preset)


def _fingerprint(cases: Sequence[Prepared]) -> str:
    sums = [
        (zlib.crc32(classes.data), zlib.crc32(image[..., len(classes) // 2, :, :].tobytes()))
        for image, classes in (case.arrays() for case in cases)
    ]
    return hashlib.sha256(repr(sums).encode()).hexdigest()
