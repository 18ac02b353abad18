"""Split a stack of slices into its volumes: contrast phases, echoes, b-values, time points, water and fat."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans.dicom.headers import Slice
from OWTEngine.scans.dicom.pixels import read_planes
from OWTEngine.scans.dicom.tags import CLOCKS, COUNTERS, KINDS, SETTINGS

_SAME_PLACE_MM = 0.01
_UNEVEN_MM = 0.2  # steps that differ by more are not just rounded
_OVERLAP = 1.2  # the parts' lengths over the stack's, from which they run through each other


@dataclass(frozen=True)
class Phase:
    slices: list[Slice]
    labels: tuple[str, ...] = ()  # what tells it from the other volumes of its stack, such as "b-value 800"
    mixed: bool = False  # it holds several volumes, and nothing tells them apart


def split_phases(stack: list[Slice]) -> list[Phase]:
    """By the first tag that separates slices at one position, and then each part again."""
    stack = sorted(stack, key=lambda one: one.order)
    places = _places(stack)
    volumes = max(map(len, places))
    repeats = len(stack) - len(places)
    if not repeats:
        return _split_again(_interwoven(stack)) or [Phase(stack)]
    dimensions = sorted({name for one in stack for name in one.tags if name.startswith("dimension")})
    splits = (_by_tag(stack, name) for name in (*KINDS, *SETTINGS, *dimensions, *COUNTERS))
    separating = [parts for parts in splits if len(parts) > 1 and _repeats(parts) < repeats]
    end_to_end = repeats < max(len(_by_tag(stack, "acquisition")), 2) and repeats < len(places) / 4
    if end_to_end and len(_by_tag(stack, "type")) == 1:  # acquisitions share their end slices, or one was repeated
        return [Phase([place[0] for place in places])]
    # A tag with more values than there are volumes also changes within one, so it is the last resort.
    parts = next((parts for parts in separating if len(parts) <= volumes), None) or _by_clock(places)
    parts = parts or next((parts for parts in separating if min(len(part.slices) for part in parts) > 1), [])
    return _split_again(parts) or _without_tags(stack, places)


def group[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def heights(slices: Sequence[Slice]) -> np.ndarray:
    """Millimetres along the slice normal."""
    return np.array([one.position for one in slices]) @ np.cross(slices[0].orientation[:3], slices[0].orientation[3:])


def _places(slices: list[Slice]) -> list[list[Slice]]:
    """The slices at each position, from the lowest position up."""
    values = heights(slices)
    order = values.argsort()
    ranks = np.zeros(len(slices), int)
    ranks[order[1:]] = np.cumsum(np.diff(values[order]) > _SAME_PLACE_MM)
    places: list[list[Slice]] = [[] for _ in range(ranks.max() + 1)]
    for one, rank in zip(slices, ranks, strict=True):
        places[rank].append(one)
    return places


def _repeats(parts: list[Phase]) -> int:
    return sum(len(part.slices) - len(_places(part.slices)) for part in parts)


def _split_again(parts: list[Phase]) -> list[Phase]:
    return [replace(one, labels=part.labels + one.labels) for part in parts for one in split_phases(part.slices)]


def _by_tag(stack: list[Slice], name: str) -> list[Phase]:
    """In the order of the tag's values if they are numbers, and else in the scanner's order."""
    parts = group(stack, lambda one: _sortable(one.tags.get(name, "")))
    parts.sort(key=lambda part: (_sortable(part[0].tags.get(name, ""))[0], min(map(_indices, part))))
    values = [part[0].tags.get(name, "") for part in parts]
    if name == "type":  # only the words that differ
        counts = Counter(word for value in values for word in set(value.split("\\")))
        labels = [" ".join(word for word in value.split("\\") if counts[word] < len(parts)) for value in values]
    else:
        labels = [f"{name} {value.removesuffix('.0') or 'not given'}" for value in values]
    return [Phase(part, (label,)) for part, label in zip(parts, labels, strict=True)]


def _indices(one: Slice) -> list[int]:
    return [int(value) for name, value in one.tags.items() if name.startswith("dimension")]


def _sortable(value: str) -> tuple[float, str]:
    try:
        return float(value), ""
    except ValueError:
        return 0.0, value


def _interwoven(stack: list[Slice]) -> list[Phase]:
    """Volumes that run through each other and share no position. Evenly interleaved acquisitions are one volume."""
    steps = np.diff(np.sort(heights(stack)))
    for name in (*KINDS, "time point", "acquisition"):
        parts = _by_tag(stack, name)
        if len(parts) > 1 and min(len(part.slices) for part in parts) > 1:
            overlap = sum(np.ptp(heights(part.slices)) for part in parts) > _OVERLAP * steps.sum()
            if overlap and (name in KINDS or np.ptp(steps) > _UNEVEN_MM):
                return parts
    return []


def _by_clock(places: list[list[Slice]]) -> list[Phase]:
    """Where every position was scanned equally often, the earliest slice of each is the first volume, and so on."""
    count = len(places[0])
    for name in ("time point", *CLOCKS, "acquisition"):
        times = [{_sortable(one.tags.get(name, "")): one for one in place} for place in places]
        if all(len(place) == len(timed) == count for place, timed in zip(places, times, strict=True)):
            passes = zip(*([timed[time] for time in sorted(timed)] for timed in times), strict=True)
            return [Phase(list(slices), (f"pass {number} by {name}",)) for number, slices in enumerate(passes, 1)]
    return []


def _without_tags(stack: list[Slice], places: list[list[Slice]]) -> list[Phase]:
    """Instance numbers that sweep the whole stack, once for each volume; or copies under new UIDs; or a mixture."""
    depth = len(places)
    sweeps = [stack[start : start + depth] for start in range(0, len(stack), depth)]
    numbered = len({(one.number, one.frame) for one in stack}) == len(stack)
    if depth > 2 and numbered and all(len(sweep) == depth and _is_one_way(sweep) for sweep in sweeps):
        return [Phase(sweep, (f"images {n * depth + 1} to {(n + 1) * depth}",)) for n, sweep in enumerate(sweeps)]
    if depth == 1 or all(_are_copies(place) for place in places if len(place) > 1):
        return [Phase([place[0] for place in places])]
    return [Phase(stack, mixed=True)]


def _are_copies(slices: list[Slice]) -> bool:
    with suppress(InputError):
        return len({plane.tobytes() for plane in read_planes(slices, "")}) == 1
    return False


def _is_one_way(slices: list[Slice]) -> bool:
    steps = np.diff(heights(slices))
    return bool((steps > _SAME_PLACE_MM).all() or (steps < -_SAME_PLACE_MM).all())
