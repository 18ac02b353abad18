"""Which cases a run trains on and holds out, and which organs it learns from them.

Users import this file to check a data set, so importing it must not need the ``train`` extra.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from OWTEngine.datasets.layouts import LabelledScan, find_cases, named_organs
from OWTEngine.datasets.names import hosts, key, match_lesions, parts
from OWTEngine.errors import InputError
from OWTEngine.studies.accepted import accepted_cases
from OWTEngine.studies.folder import is_batch

if TYPE_CHECKING:
    from OWTEngine.training.preset import Preset
    from OWTEngine.training.preset_files import Table

MOST_CLASSES = 256  # prepared labels are bytes


def organs_of(folder: Path) -> dict[str, list[int]]:
    """The data set's own organs with their label values; empty if it names none."""
    return named_organs(find_cases(folder))


def _cases_in(folder: Path, test: bool = False) -> list[LabelledScan]:
    return accepted_cases(folder) if is_batch(folder) else find_cases(folder, test)


def split_cases(
    data: Sequence[Path], validation: Sequence[Path], preset: Preset
) -> tuple[list[LabelledScan], list[LabelledScan]]:
    """Training and held-out cases. The split ignores the seed, and a smaller share is part of every larger one."""
    training, held_out = [], [case for folder in validation for case in _cases_in(folder, test=True)]
    for cases in map(_cases_in, data):
        order = np.random.default_rng(0).permutation(len(cases))
        held = min(math.ceil(round(preset.schedule.validation * len(cases), 6)), len(cases) - 1)
        used = max(round(preset.data.share * (len(cases) - held)), 1)
        held_out += [cases[n] for n in sorted(order[:held])]
        training += [cases[n] for n in sorted(order[held : held + used])]
    return training, held_out


def choose_organs(preset: Preset, cases: Sequence[LabelledScan], held_out: Sequence[LabelledScan] = ()) -> Preset:
    """The preset's organs; or else those that the data names, after those that a starting model keeps or lends."""
    from OWTEngine.training.keeping import keeps
    from OWTEngine.training.preset_files import stored_preset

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
        preset = _after_kept(preset, start) if keeps(preset) else preset
        preset = _nest_lesions(preset) if preset.compact else preset
    if preset.schedule.teach == "labelled":
        named = match_lesions(preset.lesions, named_organs(cases), preset.organs).keys() & preset.nested.keys()
        preset = replace(preset, schedule=replace(preset.schedule, teach="all" if named else "organs"))
    if not preset.organs:
        raise InputError("Neither the preset nor the data names any organ. Add [organs] or a dataset.json.")
    if len(preset.classes) > MOST_CLASSES:
        raise InputError(f"There are over {MOST_CLASSES - 1} organs. Name fewer under [organs] in the preset.")
    return preset


def _after_kept(preset: Preset, start: Table) -> Preset:
    """The starting model's organs keep their names and order. The data's "kidneys" take the place of its two sides."""
    named = preset.organs
    organs: dict[str, list[int]] = {}
    for name, values in start["organs"].items():
        rivals = [other for other in named if name in parts(other, start["organs"]) or other in parts(name, named)]
        own = [name] if not rivals or key(name) in map(key, rivals) else rivals
        organs |= {one: values if one == name else [] for one in own}
    organs |= {name: [] for name in named if key(name) not in map(key, organs)}
    extras = {name: values for name, values in start.get("extra_labels", {}).items() if not parts(name, organs)}
    taken = {value for table in (organs, extras, preset.lesions) for values in table.values() for value in values}
    for name in [name for name, values in organs.items() if not values]:
        organs[name] = named[name] if taken.isdisjoint(named[name]) else [max(taken) + 1]
        taken.update(organs[name])
    return replace(preset, organs=organs, extra_labels=extras)


def _nest_lesions(preset: Preset) -> Preset:
    """A "kidney tumour" among the data's names is a group nested in the kidneys, unless the model has one there."""
    found = {name: values for name, values in preset.organs.items() if hosts(name, preset.organs)}
    preset = replace(preset, organs={name: values for name, values in preset.organs.items() if name not in found})
    taken = list(preset.nested.values())
    new = {name: values for name, values in found.items() if hosts(name, preset.organs) not in taken}
    if not new:
        return preset
    card = replace(preset.card, lesion_notice="")
    augmentation = replace(preset.augmentation, painted_lesions=preset.augmentation.painted_lesions or 0.5)
    return replace(preset, lesions=preset.lesions | new, card=card, augmentation=augmentation)
