"""Sort DICOM files into series, each of which is one stack of slices."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans.dicom.headers import Header, Slice

_Item = TypeVar("_Item")
_LOCALISER_SLICES = 3  # at most, in one orientation


@dataclass(frozen=True, eq=False)
class Series:
    """One volume. A DICOM series that holds several orientations or phases gives several of these."""

    header: Header  # of any of its files
    slices: tuple[Slice, ...]
    files: tuple[Path, ...]
    notes: tuple[str, ...] = ()
    problem: InputError | None = None

    @cached_property
    def folder(self) -> Path:
        return Path(os.path.commonpath({file.parent for file in self.files}))

    def key(self, among: Sequence["Series"]) -> str:
        """What to give as --series: the series number, made longer if another has it too."""
        number = self.header.number or "0"
        return number if sum((other.header.number or "0") == number for other in among) == 1 else self.long_key

    @cached_property
    def long_key(self) -> str:
        first = self.files[0].absolute()
        identity = (self.header.uid, first.parent.name, first.name, self.slices[0].frame if self.slices else 0)
        return f"{self.header.number or 0}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:6]}"


def sort_into_series(headers: Sequence[Header]) -> list[Series]:
    """Localisers, screenshots and single images are left out; a damaged file spoils its series."""
    groups = _group(
        (header for header in headers if header.slices), lambda one: (one.owner, one.uid or one.path.parent, one.number)
    )
    groups = [part for group in groups for part in _by_copy(group)]
    broken = _group((header for header in headers if header.broken), lambda one: (one.path.parent, one.uid))
    found, blamed = [], set()
    for group in groups:
        folders, uid = {header.path.parent for header in group}, group[0].uid
        # A file that ends early may have lost its UID.
        faults = [fault for fault in broken if fault[0].path.parent in folders and fault[0].uid in (uid, "")]
        if faults:
            blamed |= {fault[0].path for fault in faults}
            found.append(_spoilt([*group, *(header for fault in faults for header in fault)]))
        else:
            found += _volumes(group)
    return found + [_spoilt(fault) for fault in broken if fault[0].path not in blamed]


def _spoilt(headers: list[Header]) -> Series:
    return Series(headers[0], (), tuple(header.path for header in headers), problem=headers[-1].problem)


def _group(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _by_copy(headers: list[Header]) -> list[list[Header]]:
    """Folders that share a series UID are one series, unless they cover the same positions: copies, or reused UIDs."""
    folders = _group(headers, lambda header: header.path.parent)
    covered = [{one.position for header in folder for one in header.slices} for folder in folders]
    repeats = sum(map(len, covered)) - len(set().union(*covered))
    return folders if repeats > 1 and min(map(len, covered)) > 1 else [headers]


def _volumes(headers: list[Header]) -> Iterator[Series]:
    slices = [one for header in headers for one in header.slices]
    copies = _group(slices, lambda one: (one.instance_uid or one.path, one.frame, one.position, one.phase, one.number))
    stacks = _stacks([same[0] for same in copies])
    most = max(map(len, stacks))
    kept = [stack for stack in stacks if len(stack) > _LOCALISER_SLICES or len(stack) > max(1, most / 2)]
    left_out = sum(map(len, stacks)) - sum(map(len, kept))
    notes = (f"Left out {left_out} image(s) of another orientation or size, such as a localiser.",) if left_out else ()
    for stack in kept:
        for phase in _phases(stack):
            if len(phase) > 1:
                yield Series(headers[0], tuple(phase), tuple(dict.fromkeys(one.path for one in phase)), notes)


def _stacks(slices: list[Slice]) -> list[list[Slice]]:
    """Slices of one size, pixel spacing and orientation, give or take rounding."""
    stacks: list[tuple[np.ndarray, list[Slice]]] = []
    for same in _group(slices, lambda one: (one.pixels.shape, one.spacing, one.orientation)):
        form = np.array([*same[0].pixels.shape, *same[0].spacing, *same[0].orientation])
        if match := next((stack for other, stack in stacks if np.abs(form - other).max() < 1e-3), None):
            match += same
        else:
            stacks.append((form, same))
    return [stack for _, stack in stacks]


def heights(slices: Sequence[Slice]) -> np.ndarray:
    """Millimetres along the slice normal."""
    return np.array([one.position for one in slices]) @ np.cross(slices[0].orientation[:3], slices[0].orientation[3:])


def _phases(stack: list[Slice]) -> list[list[Slice]]:
    """Where positions repeat, the stack is several volumes: contrast phases, echoes or time points."""
    stack = sorted(stack, key=lambda one: (one.phase, one.number, one.frame))
    levels = _levels(stack)
    repeats = len(stack) - len(set(levels))
    tagged = _group(stack, lambda one: one.phase)
    if not repeats:
        return tagged if _cover_the_same_part(tagged) else [stack]
    joined = repeats < len(tagged) and repeats < len(set(levels)) / 4  # acquisitions that share only their end slices
    if not joined and all(len(set(_levels(part))) == len(part) > 1 for part in tagged):
        return tagged
    visits: Counter[int] = Counter()
    rounds = defaultdict(list)
    for one, level in zip(stack, levels, strict=True):
        rounds[visits[level]].append(one)
        visits[level] += 1
    return [rounds[0]] if joined else list(rounds.values())


def _cover_the_same_part(parts: list[list[Slice]]) -> bool:
    """Whether acquisitions run through each other at odd offsets. Evenly interleaved ones are one volume."""
    if len(parts) == 1 or min(map(len, parts)) == 1:
        return False
    levels = [heights(part) for part in parts]
    steps = np.diff(np.sort(np.concatenate(levels)))
    return bool(sum(map(np.ptp, levels)) > 1.2 * steps.sum() and np.ptp(steps) > 0.2)


def _levels(slices: list[Slice]) -> list[int]:
    """For each slice, the rank of its position."""
    values = heights(slices)
    order = values.argsort()
    levels = np.zeros(len(slices), int)
    levels[order[1:]] = np.cumsum(np.diff(values[order]) > 0.01)
    return levels.tolist()
