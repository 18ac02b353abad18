"""A mask that anyone drew, in any format, as organs on its scan's grid."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from OWTEngine.datasets.dataset_json import read_dataset_json
from OWTEngine.datasets.mask_files import is_label_map, read_label_map, read_named, values_in
from OWTEngine.datasets.names import Numbering, key, match, spare_copies, tidy
from OWTEngine.datasets.placer import Placer
from OWTEngine.errors import InputError
from OWTEngine.organs import BACKGROUND, ORGANS, PAIRS, TABLE, Organ
from OWTEngine.scans.fields import Field, highest
from OWTEngine.scans.formats import NIFTI, extension
from OWTEngine.scans.regions import with_parts
from OWTEngine.scans.scan import Scan, bounding_box

_MOST_LABELS = 255
_FILLERS = {"mask", "seg", "segmentation", "label", "labels"}  # of a file's name


@dataclass(frozen=True, eq=False)
class Mask:
    scan: Scan  # that it lies on
    organs: tuple[Organ, ...]  # those that the file speaks of, even if they are empty
    segments: dict[Organ, Field]  # of those that are not. Each is whole, so they may overlap
    notes: tuple[str, ...] = ()

    @cached_property
    def labels(self) -> Scan:
        """One label for each voxel. Where segments overlap, that of the smaller one: a lesion lies over its organ."""
        voxels = np.zeros(self.scan.voxels.shape, np.uint8)
        sizes = {organ: np.count_nonzero(inside) for organ, (_, inside) in self.segments.items()}
        for organ in sorted(sizes, key=lambda organ: (bool(organ.facts.part_of), -sizes[organ])):
            box, inside = self.segments[organ]
            np.copyto(voxels[box], organ.label, where=inside)
        return Scan(voxels, self.scan.affine, self.scan.modality, self.scan.sources)


def read_mask(
    path: str | Path, scan: Scan, organs: Sequence[Organ] | None = None, numbering: Numbering | None = None
) -> Mask:
    """Read a label map, a .seg.nrrd file, a DICOM SEG, an RTSTRUCT or a folder with a mask for each organ.

    What the file names is matched to ``organs``, by default the table's, in any usual spelling. Anything else keeps its
    name and gets a free label. A label map's values are named by its header, by a ``dataset.json`` beside it, or by
    its file name if it holds one value; failing those, they are taken for the labels of ``organs``. ``numbering``
    gives each name's values where they are known, as in a batch, and then only the header outranks it.
    """
    path = Path(path)
    organs = [organ for organ in organs or ORGANS if organ.label]
    notes: list[str] = []
    found = _of_label_map(path, scan, organs, numbering, notes) if is_label_map(path) else read_named(path, scan)
    regions: dict[str, list[Field]] = {}
    for name, region in found:
        regions.setdefault(name, []).extend([region] if region else [])
    for copy, original in spare_copies(regions, [organ.name for organ in organs]).items():
        notes.append(f"The segment {copy} was left out, as a second result beside {original}.")
        del regions[copy]

    members = _members([name for name in regions if key(name) != key(BACKGROUND)], organs)
    if any(organ.label > _MOST_LABELS for organ in members):
        raise InputError(f"{path.name} has too many segments: a mask holds {_MOST_LABELS} labels. Split it.")
    joined = {organ: [region for name in names for region in regions[name]] for organ, names in members.items()}
    segments = with_parts({organ: highest(own) for organ, own in joined.items() if own}, list(members))
    return Mask(scan, tuple(members), segments, tuple(notes))


def _members(names: Sequence[str], organs: Sequence[Organ]) -> dict[Organ, list[str]]:
    """The file's names that make up each organ."""
    matched = match({organ.name: [] for organ in organs}, {name: [number] for number, name in enumerate(names)})
    members = {organ: [names[number] for number in matched[organ.name]] for organ in organs if organ.name in matched}
    used = {name for own in members.values() for name in own}
    others: dict[str, list[str]] = {}
    for name in names:
        if name not in used:
            others.setdefault(tidy(name), []).append(name)
    free = 1 + max(organ.label for organ in (*organs, *ORGANS))
    for name, own in others.items():
        value = re.fullmatch(r"label_(\d+)", name)  # an unnamed value stays what it is, where it can
        label = int(value[1]) if value and free <= int(value[1]) <= _MOST_LABELS - len(others) else free
        members[Organ(name, label)] = own
        free = label + 1
    return members


def _of_label_map(
    path: Path, scan: Scan, organs: Sequence[Organ], numbering: Numbering | None, notes: list[str]
) -> Iterator[tuple[str, Field | None]]:
    label_map = read_label_map(path)
    place = Placer(label_map.grid, scan, path, cropped=True)
    if sorted(label_map.grid.shape) != sorted(scan.grid.shape):
        notes.append(f"{path.name} has another size than the scan. Check that it was drawn on this one.")
    filled = bounding_box(label_map.voxels) or (slice(0, 1),) * 3
    voxels = label_map.voxels[filled]
    values = values_in(voxels)
    if len(values) > _MOST_LABELS or min(values, default=0) < 0:
        raise InputError(f"{path.name} holds {len(values):,} values, as a scan does. Give the mask after the scan.")

    usual = {organ.name: [organ.label] for organ in (ORGANS if set(organs) <= set(ORGANS) else organs)}
    usual = {name: list(own) for name, own in (numbering or usual).items()}
    if not (named := _in_header(path) or (None if numbering else _around(path, values))):
        asked = [organ.name for organ in organs if not organ.facts.part_of]  # no lesion is no word on lesions
        named = {name: own for name, own in usual.items() if own[0] in values or name in asked}
        read = ", ".join(f"{own[0]} as {name}" for name, own in named.items() if own[0] in values)
        if read and not numbering:
            notes.append(f"{path.name} does not name its values. They were read so: {read}.")
    elif all(usual.get(name) == own for name, own in named.items()):
        named |= {name: own for name, own in usual.items() if own[0] in values}  # added to one of our masks
    listed = {value for own in named.values() for value in own}
    named |= {f"label_{value}": [value] for value in values if value not in listed}
    for name, own in named.items():
        yield from ((name, place.region(voxels == value, filled) if value in values else None) for value in own)


def _in_header(path: Path) -> dict[str, list[int]]:
    if not extension(path, NIFTI):
        return {}
    from OWTEngine.scans.nifti import read_label_table

    return read_label_table(path)


def _around(path: Path, values: Collection[int]) -> dict[str, list[int]]:
    """Each name's values, as far as the file's data set or its name says."""
    folder = path.absolute().parent
    description = (folder.parent if folder.name.startswith("labels") else folder) / "dataset.json"
    if description.is_file():
        return read_dataset_json(description).organs
    words = [word for word in re.split(r"[\W_]+", path.name.partition(".")[0]) if word.casefold() not in _FILLERS]
    endings = (" ".join(words[start:]) for start in range(len(words)))
    names = (ending for ending in endings if tidy(ending) in (*TABLE, *PAIRS))
    return {name: list(values)} if len(values) == 1 and (name := next(names, "")) else {}
