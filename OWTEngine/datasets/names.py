"""Match a data set's organ names to a preset's or a model's."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache

Organs = Mapping[str, Sequence[int]]  # each organ's label values

_SIDES = {"left": "left", "lt": "left", "right": "right", "rt": "right"}
_LETTERS = {"l": "left", "r": "right"}
_LESIONS = re.compile(r"(cancer|cyst|lesion|mass|nodule|tumou?r)(e?s)?")


def _words(name: str) -> tuple[str, list[str]]:
    """The side, if any, and the other words."""
    typed = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    # A small letter alone need not be a side: in CelebAMask-HQ, "ear_r" is an earring and "l_lip" the lower lip.
    paired = "kidney" in name.casefold()
    words = [_LETTERS.get(word.lower(), word) if word.isupper() or paired else word for word in typed]
    words = [word.casefold() for word in words]
    sides = [word for word in words if word in _SIDES]
    if len(sides) != 1 or len(words) == 1:
        return "", words
    return _SIDES[sides[0]], [word for word in words if word not in _SIDES]


def _stem(words: Sequence[str]) -> str:
    return "".join(words).rstrip("s")


@cache
def key(name: str) -> tuple[str, str]:
    """The side and the organ, the same for "kidney_left", "Left kidney" and "KidneyL"."""
    side, words = _words(name)
    return side, _stem(words)


def tidy(name: str) -> str:
    """The name as presets and commands spell it: "left_kidney"."""
    side, words = _words(name)
    return "kidneys" if key(name) == ("", "kidney") else "_".join(filter(None, [side, *words])) or name


def parts(name: str, among: Collection[str]) -> list[str]:
    """The names that together are the whole organ: the same name, or both its sides. Otherwise none."""
    side, organ = key(name)
    same = [other for other in among if key(other) == (side, organ)]
    sides = [other for other in among if key(other) in (("left", organ), ("right", organ))]
    return same + sides if not side and (same or len({key(other) for other in sides}) == 2) else same


def match(wanted: Organs, named: Organs | None) -> dict[str, list[int]]:
    """Each wanted organ's label values in a data set. An organ that the data set does not name is left out.

    A data set that names nothing is taken to use the wanted values. A lesion belongs to its organ, unless it is
    wanted for itself.
    """
    if named is None:
        return {name: list(values) for name, values in wanted.items()}
    joined = lesions(wanted, named)
    return {
        name: sorted({value for part in own + joined.get(name, []) for value in named[part]})
        for name in wanted
        if (own := parts(name, named))
    }


def lesions(wanted: Collection[str], named: Collection[str]) -> dict[str, list[str]]:
    """The named lesions that count as part of each wanted organ."""
    hosts = {name: host for name in named if (host := _host(name, named)) and not parts(name, wanted)}
    keys = {name: {key(name), *map(key, own)} for name in wanted if hosts and (own := parts(name, named))}
    joined = {name: [lesion for lesion, host in hosts.items() if host in own] for name, own in keys.items()}
    return {name: own for name, own in joined.items() if own}


def _host(name: str, among: Collection[str]) -> tuple[str, str] | None:
    """The organ that a lesion lies in: the one in its name ("liver tumour"), or the data set's only one."""
    side, words = _words(name)
    rest = [word for word in words if not _LESIONS.fullmatch(word)]
    if rest == words:
        return None
    organs = {key(other) for other in among if not any(map(_LESIONS.fullmatch, _words(other)[1]))}
    return (side, _stem(rest)) if rest else organs.pop() if len(organs) == 1 else None
