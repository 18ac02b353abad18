"""Match a data set's organ names to a preset's or a model's."""

import re
from collections.abc import Collection, Mapping, Sequence

Organs = Mapping[str, Sequence[int]]  # each organ's label values

_SIDES = {"left": "left", "l": "left", "lt": "left", "right": "right", "r": "right", "rt": "right"}
_LESIONS = re.compile(r"(cancer|cyst|lesion|mass|nodule|tumou?r)(e?s)?")


def _words(name: str) -> tuple[str, list[str]]:
    """The side, if any, and the other words."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    sides = [word for word in words if word in _SIDES]
    if len(sides) != 1 or len(words) == 1:
        return "", words
    return _SIDES[sides[0]], [word for word in words if word not in _SIDES]


def _stem(words: Sequence[str]) -> str:
    return "".join(words).rstrip("s")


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
    hosts = {name: _host(name, named) for name in named if not parts(name, wanted)}
    matched = {}
    for name in wanted:
        if own := parts(name, named):
            keys = {key(name), *map(key, own)}
            own += [lesion for lesion, host in hosts.items() if host in keys]
            matched[name] = sorted({value for part in own for value in named[part]})
    return matched


def _host(name: str, among: Collection[str]) -> tuple[str, str] | None:
    """The organ that a lesion lies in: the one in its name ("liver tumour"), or the data set's only one."""
    side, words = _words(name)
    rest = [word for word in words if not _LESIONS.fullmatch(word)]
    if rest == words:
        return None
    organs = {key(other) for other in among if not any(map(_LESIONS.fullmatch, _words(other)[1]))}
    return (side, _stem(rest)) if rest else organs.pop() if len(organs) == 1 else None
