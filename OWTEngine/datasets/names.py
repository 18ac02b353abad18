"""Match a data set's organ names to a preset's or a model's."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from OWTEngine.organs import PAIRS, SPELLINGS, TABLE

type Numbering = Mapping[str, Sequence[int]]  # each organ's label values

_SIDES = {"left": "left", "lt": "left", "right": "right", "rt": "right"}
_SIDE_LETTERS = {"l": "left", "r": "right"}
_LESION = re.compile(r"(cancer|carcinoma|cyst|lesion|mass|nodule|tumou?r)(e?s)?|metastas[ei]s")
_COPY = re.compile(r"\s*\((\d{1,3})\)\s*$")  # the panel adds a new result beside an edited "liver" as "liver (2)"
# What public data sets call the organs of the table. "arota" is how AMOS spells it.
_SYNONYMS = SPELLINGS | {
    "adrenal gland": "adrenal",
    "suprarenal gland": "adrenal",
    "arota": "aorta",
    "ivc": "inferior vena cava",
    "postcava": "inferior vena cava",
    "vena cava inferior": "inferior vena cava",
    "portal and splenic vein": "portal vein",
    "portal vein and splenic vein": "portal vein",
}


class Key(NamedTuple):
    """What all spellings of a name have in common."""

    side: str  # "left", "right" or ""
    stem: str


def _split(name: str) -> tuple[str, list[str]]:
    """The side, if any, and the other words in lower case."""
    typed = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _COPY.sub("", name)))
    # A small letter alone need not be a side: in CelebAMask-HQ, "ear_r" is an earring and "l_lip" the lower lip.
    paired = any(pair.removesuffix("s") in name.casefold() for pair in PAIRS)
    words = [_SIDE_LETTERS.get(word.lower(), word) if word.isupper() or paired else word for word in typed]
    words = [word.casefold() for word in words]
    sides = [word for word in words if word in _SIDES]
    if len(sides) != 1 or len(words) == 1:
        return "", words
    return _SIDES[sides[0]], [word for word in words if word not in _SIDES]


def _stem(words: Sequence[str]) -> str:
    """The words without blanks or plural, and by the table's name where they are a synonym."""
    stem = "".join(words).rstrip("s")
    for synonym, usual in _SYNONYMS.items():
        if stem == synonym.replace(" ", "").rstrip("s"):
            return _stem(usual.split())
    return stem


@cache
def key(name: str) -> Key:
    """The same for "kidney_left", "Left kidney" and "KidneyL"."""
    side, words = _split(name)
    return Key(side, _stem(words))


def tidy(name: str) -> str:
    """The name as the organ table spells it, or else in the same style: "left_lung"."""
    for usual in (*TABLE, *PAIRS):
        if key(usual) == key(name):
            return usual
    side, words = _split(name)
    return "_".join(filter(None, [side, *words])) or name


def spare_copies(names: Collection[str], organs: Collection[str] = ()) -> dict[str, str]:
    """Names such as "pancreas (2)", each with the name that came before it and so holds the user's corrections.

    Only the table's organs and ``organs`` have them: "cyst (2)" is a second cyst.
    """
    known = {key(name) for name in (*TABLE, *organs)}
    numbers = {name: int(copy[1]) if (copy := _COPY.search(name)) else 0 for name in names if key(name) in known}
    firsts = {key(name): name for name in sorted(numbers, key=numbers.__getitem__, reverse=True)}
    return {name: firsts[key(name)] for name in numbers if numbers[name] > numbers[firsts[key(name)]]}


def parts(name: str, among: Collection[str]) -> list[str]:
    """The names that together are the whole organ: the same name, or both its sides. Otherwise none."""
    side, stem = key(name)
    same = [other for other in among if key(other) == key(name)]
    sides = [other for other in among if key(other).side and key(other).stem == stem]
    has_both_sides = len({key(other) for other in sides}) == 2
    return same + sides if not side and (same or has_both_sides) else same


def whole_of(name: str) -> str | None:
    """The organ that the table says this is a part of: "liver" for "Liver lesion"."""
    return TABLE[usual].part_of if (usual := tidy(name)) in TABLE else None


def match(wanted: Numbering, named: Numbering | None) -> dict[str, list[int]]:
    """Each wanted organ's label values in a data set. An organ that the data set does not name is left out.

    A data set that names nothing is taken to use the wanted values. A lesion belongs to its organ, unless it is
    wanted for itself.
    """
    if named is None:
        return {name: list(values) for name, values in wanted.items()}
    joined = lesions(wanted, named)
    members = {name: parts(name, named) + joined.get(name, []) for name in wanted}
    return {name: sorted({value for one in own for value in named[one]}) for name, own in members.items() if own}


def lesions(wanted: Collection[str], named: Collection[str]) -> dict[str, list[str]]:
    """For each wanted name, the data set's lesions that count as part of it.

    A "liver tumour" goes to ``liver_lesions`` if that is wanted, and otherwise to ``liver``.
    """
    hosts = {name: host for name in named if (host := _host(name, named)) and not parts(name, wanted)}
    if not hosts:
        return {}
    takers = {name: {key(name), *map(key, own)} for name in wanted if (own := parts(name, named))}
    for name in wanted:
        if whole := whole_of(name):
            takers = {other: keys - {key(whole)} for other, keys in takers.items()}
            takers[name] = {key(whole)}
    joined = {name: [lesion for lesion, host in hosts.items() if host in keys] for name, keys in takers.items()}
    return {name: own for name, own in joined.items() if own}


def hosts(name: str, organs: Collection[str]) -> list[str]:
    """The organs that a lesion can lie in: both kidneys for "kidney tumour". None if the name is no lesion's."""
    host = _host(name, organs)
    return [one for one in organs if host and key(one).stem == host.stem and host.side in ("", key(one).side)]


def match_lesions(wanted: Numbering, named: Numbering | None, organs: Collection[str]) -> dict[str, list[int]]:
    """Each wanted lesion group's label values in a data set: by its name, or else by the ``organs`` that it lies in."""
    if named is None:
        return {name: list(values) for name, values in wanted.items()}
    matched: dict[str, list[int]] = {}
    for name, values in named.items():
        own = {key(one).stem for one in hosts(name, named)}
        alike = (group for group in wanted if own & {key(one).stem for one in hosts(group, organs)})
        if own and (group := next(iter(parts(name, wanted) or alike), None)):
            matched.setdefault(group, []).extend(values)
    return matched


def _host(name: str, among: Collection[str]) -> Key | None:
    """The organ that a lesion lies in: the one in its name ("liver tumour"), or the data set's only one."""
    side, words = _split(name)
    rest = [word for word in words if not _LESION.fullmatch(word)]
    if rest == words:
        return None
    if rest:
        return Key(side, _stem(rest))
    organs = {key(other) for other in among if not any(map(_LESION.fullmatch, _split(other)[1]))}
    return organs.pop() if len(organs) == 1 else None
