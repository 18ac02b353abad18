"""From folders to the prepared cases of one run: its organs, and the split into training and held-out cases."""

import hashlib
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.training.cache import Prepared, check_for_preset, prepare_data_set
from OWTEngine.training.cases import Case, find_cases, named_organs
from OWTEngine.training.names import match
from OWTEngine.training.preset import Preset
from OWTEngine.training.preset_files import stored_preset
from OWTEngine.training.samples import Sampler, draw_batch
from OWTEngine.training.slices import Slices

MOST_CLASSES = 256  # prepared labels are bytes


@dataclass(frozen=True)
class Split:
    training: list[Prepared]
    held_out: list[Prepared]

    def fingerprints(self) -> dict[str, str]:
        """They follow the cases' content and order, so a data set may be moved or renamed."""
        return {"the training cases": _fingerprint(self.training), "the held-out cases": _fingerprint(self.held_out)}


def split_cases(data: Sequence[Path], validation: Sequence[Path], preset: Preset) -> tuple[list[Case], list[Case]]:
    """Training and held-out cases. The split ignores the seed, and a smaller share is part of every larger one."""
    training, held_out = [], [case for folder in validation for case in find_cases(folder, test=True)]
    for cases in map(find_cases, data):
        order = np.random.default_rng(0).permutation(len(cases))
        held = min(math.ceil(round(preset.schedule.validation * len(cases), 6)), len(cases) - 1)
        used = max(round(preset.data.share * (len(cases) - held)), 1)
        held_out += [cases[n] for n in sorted(order[:held])]
        training += [cases[n] for n in sorted(order[held : held + used])]
    return training, held_out


def choose_organs(preset: Preset, cases: Sequence[Case], held_out: Sequence[Case] = ()) -> Preset:
    """The preset's organs; or else those that the data names; or else those of the model that it starts from."""
    if not preset.organs:
        start = stored_preset(preset.start) if preset.start else {}
        own = {"organs": named_organs(cases)} if named_organs(cases) else start
        preset = replace(preset, organs=own.get("organs", {}), extra_labels=own.get("extra_labels", {}))
        # Numbers alone can only mean what they meant to that model, and one data set's say nothing of another's.
        known = start.get("organs", {}) | start.get("extra_labels", {})
        unnamed = [case.data_set for case in (*cases, *held_out) if case.organs is None]
        if unnamed and not preset.organs.items() <= known.items():
            raise InputError(
                f"{unnamed[0]} does not name its labels, and its values may mean other organs than elsewhere. "
                "Add a dataset.json there."
            )
    if not preset.organs:
        raise InputError("Neither the preset nor the data names any organ. Add [organs] or a dataset.json.")
    if len(preset.classes) > MOST_CLASSES:
        raise InputError(f"There are over {MOST_CLASSES - 1} organs. Name fewer under [organs] in the preset.")
    return preset


def prepare_split(
    training: list[Case], held_out: list[Case], preset: Preset, cache: Path, tell: Callable[[str], None]
) -> tuple[Preset, Split]:
    """Check and prepare. An organ that no training case labels leaves the preset: its group would draw nonsense."""
    for note in check_for_preset(training, preset, cache, held_out):
        tell(note)
    wanted = preset.organs
    labelled = {organ for case in training for organ in match(wanted, case.organs)}
    while True:
        preset = replace(preset, organs={name: values for name, values in wanted.items() if name in labelled})
        prepared = prepare_data_set([*training, *held_out], preset, cache) if labelled else []
        split = Split(prepared[: len(training)], prepared[len(training) :])
        labelled = {o for n, o in enumerate(preset.organs, 1) if any(c.boxes[n, 0, 0] >= 0 for c in split.training)}
        if not labelled:
            raise InputError(f"No training case shows any of {', '.join(wanted)}. Check the organs and the framing.")
        if len(labelled) == len(preset.organs):
            break
    if left_out := [name for name in wanted if name not in labelled]:
        tell(f"No training case labels {', '.join(left_out)}. The model will have: {', '.join(preset.organs)}.")
    values = [value for group in preset.organs.values() for value in set(group)]
    if len(set(values)) < len(values):  # the data's names chose them, and no preset can hold that: use the model's
        preset = replace(preset, organs={name: [label] for label, name in enumerate(preset.organs, 1)})
    return preset, split


def make_sampler(cases: Sequence[Prepared], preset: Preset) -> Sampler:
    return partial(draw_batch, cases, preset) if preset.method == "framed" else Slices(cases, preset)


def _fingerprint(cases: Sequence[Prepared]) -> str:
    sums = [
        (zlib.crc32(classes.data), zlib.crc32(image[..., len(classes) // 2, :, :].tobytes()))
        for image, classes in (case.arrays() for case in cases)
    ]
    return hashlib.sha256(repr(sums).encode()).hexdigest()
