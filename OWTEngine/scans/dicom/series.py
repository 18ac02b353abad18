"""Sort DICOM files into series, each of which is one stack of slices."""

import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.files import digest
from OWTEngine.scans import limits
from OWTEngine.scans.dicom.archives import on_disk
from OWTEngine.scans.dicom.headers import Header, Slice
from OWTEngine.scans.dicom.phases import group, split_phases

_LOCALISER_SLICES = 3  # at most, in one orientation
_FEW_IMAGES = 10  # a study's dose reports, key images and bolus tracking have no more in one series
_TOMOGRAPHY = ("CT", "MR", "PT", "NM", "OT", "")


@dataclass(frozen=True, eq=False)
class Series:
    """One volume. A DICOM series that holds several orientations or phases gives several of these."""

    header: Header  # of any of its files
    slices: tuple[Slice, ...]
    files: tuple[Path, ...]  # perhaps inside a zip
    notes: tuple[str, ...] = ()
    problem: InputError | None = None
    label: str = ""  # what tells it from the other volumes of its DICOM series
    left_over: bool = False  # images that are whole, but make no volume

    @property
    def files_on_disk(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(map(on_disk, self.files)))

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
        return f"{self.header.number or 0}-{digest(identity)[:6]}"


def sort_into_series(headers: Sequence[Header]) -> list[Series]:
    """Localisers, screenshots and single images are left out; a damaged file spoils its series."""
    broken = group((header for header in headers if header.broken), lambda one: (one.path.parent, _identity(one)))
    found = []
    blamed = set()
    for members in _by_series([header for header in headers if header.slices]):
        folders = {header.path.parent for header in members}
        faults = [fault for fault in broken if fault[0].path.parent in folders and _may_belong(fault[0], members)]
        if faults:
            blamed |= {fault[0].path for fault in faults}
            found.append(_spoilt([*members, *(header for fault in faults for header in fault)]))
        else:
            found += _volumes(members)
    return found + [_spoilt(fault) for fault in broken if fault[0].path not in blamed]


def left_over(headers: Sequence[Header], found: Sequence[Series]) -> list[Series]:
    """With its problem, what gave no volume but may be a scan: many images, or any of a study that has no volume."""
    used = {file for series in found for file in series.files}
    read = {_identity(series.header) for series in found}
    studies = {series.header.owner for series in found if series.header.owner}
    images = [header for header in headers if header.images and header.modality in _TOMOGRAPHY]
    unused = [header for header in images if header.path not in used and _identity(header) not in read]
    problems = []
    for members in group(unused, lambda header: (header.path.parent, header.number)):
        first = members[0]
        positions = {one.position for header in members for one in header.slices}
        many = (len(positions) or sum(header.images for header in members)) > _FEW_IMAGES
        alone = first.owner not in studies
        if (many and alone) if first.coloured else (many or alone):  # most colour series are a workstation's renderings
            problem = first.problem or (_unstacked(members) if len(members) > 1 else limits.flat(first.path))
            problems.append(
                Series(first, (), tuple(header.path for header in members), problem=problem, left_over=True)
            )
    return problems


def _unstacked(headers: Sequence[Header]) -> InputError:
    return InputError(
        f"The {len(headers)} 2D images in {headers[0].path.parent} make no volume: they lie at one position, or differ "
        "in orientation, series number or study UID. Export the whole CT or MR series again."
    )


def _identity(header: Header) -> Hashable:
    return header.owner, header.uid or header.path.parent, header.number


def _by_series(headers: list[Header]) -> list[list[Header]]:
    """Some anonymisers give each slice a series UID of its own. Those are joined by study and series number."""
    whole = []
    single: list[Header] = []
    for members in group(headers, _identity):
        if len({one.position for header in members for one in header.slices}) > 1:
            whole.append(members)
        else:
            single += members
    joined = group(single, lambda one: (one.owner or one.path.parent, one.number, one.modality))
    # Fewer are more likely the single images of a localiser or of a plan.
    whole += [members for members in joined if len(members) > _LOCALISER_SLICES]
    return [copy for members in whole for copy in _by_copy(members)]


def _may_belong(broken: Header, members: list[Header]) -> bool:
    """A file that ends early may have lost its UID."""
    uids = {header.uid for header in members}
    return broken.uid in {*uids, ""} or (len(uids) > 1 and broken.number in (members[0].number, ""))


def _spoilt(headers: list[Header]) -> Series:
    return Series(headers[0], (), tuple(header.path for header in headers), problem=headers[-1].problem)


def _by_copy(headers: list[Header]) -> list[list[Header]]:
    """Folders that share a series UID are one series, unless they cover the same positions: copies, or reused UIDs."""
    folders = group(headers, lambda header: header.path.parent)
    covered = [{one.position for header in folder for one in header.slices} for folder in folders]
    repeats = sum(map(len, covered)) - len(set().union(*covered))
    return folders if repeats > 1 and min(map(len, covered)) > 1 else [headers]


def _volumes(headers: list[Header]) -> Iterator[Series]:
    slices = [one for header in headers for one in header.slices]
    copies = group(slices, lambda one: (one.instance_uid or one.path, one.position, one.order, *one.tags.items()))
    stacks = _stacks([same[0] for same in copies])
    most = max(map(len, stacks))
    kept = [stack for stack in stacks if len(stack) > _LOCALISER_SLICES or len(stack) > max(1, most / 2)]
    notes = []
    if left_out := sum(map(len, stacks)) - sum(map(len, kept)):
        notes.append(f"Left out {left_out} image(s) of another orientation or size, such as a localiser.")
    if len({header.uid for header in headers}) > 1:
        notes.append("The slices have different series UIDs, and were joined by their study and series number.")
    for phase in (phase for stack in kept for phase in split_phases(stack) if len(phase.slices) > 1):
        files = tuple(dict.fromkeys(one.path for one in sorted(phase.slices, key=lambda one: one.order)))
        label = "".join(filter(str.isprintable, ", ".join(filter(None, phase.labels))))
        if phase.mixed:
            yield Series(headers[0], (), files, problem=_mixed(files[0]), label=label)
        else:
            yield Series(headers[0], tuple(phase.slices), files, tuple(notes), label=label)


def _mixed(file: Path) -> InputError:
    return InputError(
        f"The series of {file} has different slices at one position, and no tag says which volume each belongs to. "
        "Export each volume as its own series."
    )


def _stacks(slices: list[Slice]) -> list[list[Slice]]:
    """Slices of one size, pixel spacing and orientation, give or take rounding."""
    stacks: list[tuple[np.ndarray, list[Slice]]] = []
    for same in group(slices, lambda one: (one.pixels.shape, one.spacing, one.orientation)):
        form = np.array([*same[0].pixels.shape, *same[0].spacing, *same[0].orientation])
        if match := next((stack for other, stack in stacks if np.abs(form - other).max() < 1e-3), None):
            match += same
        else:
            stacks.append((form, same))
    return [stack for _, stack in stacks]
