"""Which of a data set's labels each of a model's organs is scored against."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from OWTEngine.datasets.names import Organs, key, match, parts, tidy
from OWTEngine.errors import InputError
from OWTEngine.inference.folder import Description
from OWTEngine.organs import Organ
from OWTEngine.training.preset_files import STORED, stored_preset

STANDARD = {"liver": [1], "right_kidney": [2], "left_kidney": [3], "spleen": [4], "pancreas": [5]}


@dataclass(frozen=True)
class Target:
    name: str
    organs: tuple[Organ, ...]  # the model's
    values: list[int]  # the data set's
    counted: bool  # false for two sides together where each is also scored alone


def find_targets(organs: Sequence[Organ], named: Organs) -> list[Target]:
    """Each organ that ``named`` has, and each pair of sides together."""
    names = {organ.name: organ for organ in organs}
    matched = match(dict.fromkeys(names, ()), named)
    targets = [Target(tidy(name), (names[name],), values, True) for name, values in matched.items()]
    for whole in dict.fromkeys(tidy(re.sub("^(left|right)_", "", tidy(name))) for name in names if key(name)[0]):
        sides = parts(whole, names)
        values = match({**dict.fromkeys(names, ()), whole: ()}, named).get(whole)
        if len(sides) == 2 and values:
            targets.append(Target(whole, tuple(map(names.__getitem__, sides)), values, sides[0] not in matched))
    return targets


def parse_numbering(text: str) -> dict[str, list[int]]:
    """Read "liver=6,kidneys=2+3"."""
    entries = [
        re.fullmatch(r"\s*(\w[^=]*?)\s*=((?:\s*[1-9]\d{0,4}\s*\+)*\s*[1-9]\d{0,4})\s*", e) for e in text.split(",")
    ]
    numbering = {entry[1]: [int(value) for value in entry[2].split("+")] for entry in entries if entry}
    if len(numbering) < len(entries):
        raise InputError(f"Cannot read the labels {text!r}. Name each organ once, like this: liver=6,kidneys=2+3.")
    return numbering


def assumed_numbering(models: Sequence[Description]) -> dict[str, list[int]]:
    """What the values of a data set that names none are taken to mean: the same as in the models' training."""
    entries = [(tidy(name), values) for model in models for name, values in _numbering(model).items()]
    for (one, its), (other, theirs) in combinations(entries, 2):
        if its != theirs if key(one) == key(other) else key(one)[1] != key(other)[1] and set(its) & set(theirs):
            raise InputError(
                f"The models number organs differently ({one} is {its}, {other} is {theirs}), and the data names none. "
                "Say what its values mean with --labels or a dataset.json."
            )
    return dict(entries)


def _numbering(model: Description) -> dict[str, list[int]]:
    """The values in the model's preset. Without one, the bundled models' for their organs, or else its own labels."""
    if (model.folder / STORED).is_file() and (trained := stored_preset(str(model.folder.resolve())).get("organs")):
        return trained
    own = {organ.name: [organ.label] for organ in model.organs}
    standard = match(own, STANDARD)
    return standard if len(standard) == len(own) else own
