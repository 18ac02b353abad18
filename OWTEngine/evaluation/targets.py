"""Which of a data set's labels each of a model's organs is scored against."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from OWTEngine.datasets.names import Numbering, key, match, match_lesions, parts, tidy, whole_of
from OWTEngine.errors import InputError
from OWTEngine.inference.folder import Description
from OWTEngine.organs import ORGANS, Organ

STANDARD = {organ.name: [organ.label] for organ in ORGANS}


@dataclass(frozen=True)
class Target:
    name: str
    organs: tuple[Organ, ...]  # the model's
    values: list[int]  # the data set's
    counted: bool  # in the means; not so for two sides together where each is also scored alone
    nested: bool = False  # a lesion group, which is scored beside its organs and not counted


def find_targets(organs: Sequence[Organ], named: Numbering) -> list[Target]:
    """Each of a model's ``organs`` that the data set has ``named``, and each pair of sides together.

    An organ is scored with its lesions, even where the model has a group for them, which is then also scored alone.
    """
    groups = {organ.name: organ for organ in organs}
    wholes = dict.fromkeys((name for name in groups if not whole_of(name)), ())
    matched = match(dict.fromkeys(groups, ()), named) | match(wholes, named)
    targets = []
    for name, values in matched.items():
        inside = [organ for organ in organs if whole_of(organ.name) == tidy(name)]
        targets.append(Target(tidy(name), (groups[name], *inside), values, counted=True))
    for pair in dict.fromkeys(tidy(tidy(name).partition("_")[2]) for name in groups if key(name).side):
        sides = parts(pair, groups)
        both = match(wholes | {pair: ()}, named).get(pair)
        if len(sides) == 2 and both:
            targets.append(Target(pair, tuple(groups[side] for side in sides), both, counted=sides[0] not in matched))
    return targets


def lesion_targets(model: Description, named: Numbering) -> list[Target]:
    """Each of a model's lesion groups that the data set has ``named``."""
    groups = {group.name: group for group in model.lesions}
    matched = match_lesions(dict.fromkeys(groups, ()), named, [organ.name for organ in model.organs])
    return [Target(name, (groups[name],), values, counted=False, nested=True) for name, values in matched.items()]


def parse_numbering(text: str) -> dict[str, list[int]]:
    """Read "liver=6,kidneys=2+3"."""
    numbering: dict[str, list[int]] = {}
    for entry in text.split(","):
        read = re.fullmatch(r"\s*(\w[^=]*?)\s*=((?:\s*[1-9]\d{0,4}\s*\+)*\s*[1-9]\d{0,4})\s*", entry)
        if not read or read[1] in numbering:
            raise InputError(f"Cannot read the labels {text!r}. Name each organ once, like this: liver=6,kidneys=2+3.")
        numbering[read[1]] = [int(value) for value in read[2].split("+")]
    return numbering


def assumed_numbering(models: Sequence[Description]) -> dict[str, list[int]]:
    """What the values of a data set that names none are taken to mean: the same as in the models' training."""
    entries = [(tidy(name), values) for model in models for name, values in _numbering(model).items()]
    for (one, its), (other, theirs) in combinations(entries, 2):
        renumbered = key(one) == key(other) and its != theirs
        related = key(one).stem == key(other).stem or one == whole_of(other) or other == whole_of(one)
        if renumbered or (not related and set(its) & set(theirs)):
            raise InputError(
                f"The models number organs differently ({one} is {its}, {other} is {theirs}), and the data names none. "
                "Say what its values mean with --labels or a dataset.json."
            )
    return dict(entries)


def _numbering(model: Description) -> dict[str, list[int]]:
    """The values in the model's preset. Without one, the table's for its organs, or else its own labels."""
    own = {organ.name: [organ.label] for organ in model.organs}
    standard = match(own, {name: values for name, values in STANDARD.items() if not whole_of(name) or name in own})
    numbering = model.trained_labels() or (standard if len(standard) == len(own) else own)
    # Data that follows the table for every organ follows it for their lesions too, of which a model may know nothing.
    follows_table = all(numbering.get(name) == values for name, values in STANDARD.items() if not whole_of(name))
    is_free = set().union(*numbering.values()) <= {organ.label for organ in ORGANS if not organ.facts.part_of}
    return STANDARD if follows_table and is_free else numbering
