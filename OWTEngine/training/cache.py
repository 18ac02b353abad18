"""Cases on the model's grid, kept on disk and memory-mapped."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from OWTEngine.datasets.check import for_each
from OWTEngine.datasets.labels import Labels, read_labels, read_picture
from OWTEngine.datasets.layouts import LabelledScan
from OWTEngine.datasets.names import match, match_lesions
from OWTEngine.files import atomic, digest
from OWTEngine.scans.body import prepare
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan, bounding_box
from OWTEngine.training.preset import Preset

VERSION = 1
SOFT_TISSUE = (-125, 275)  # the window of CT cases that stand in for MR


@dataclass(frozen=True)
class Prepared:
    stem: Path
    modality: str
    known: np.ndarray  # for each class, whether this case's data set labels it
    boxes: np.ndarray  # (classes, 2, 3): each class's first and last voxel; -1 where it is absent
    lesions: tuple[int, ...] = ()  # the groups of ``Preset.nested`` that this case's data set labels
    variant: str = ""  # of the classes, where a starting model's masks fill them in

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The float16 image from 0 to 1, and the uint8 index into ``Preset.classes``.

        Both are (D, H, W), but for a colour picture, which is (3, 1, H, W).
        """
        return np.load(f"{self.stem}-image.npy", "c"), np.load(f"{self.stem}-classes{self.variant}.npy", "c")

    def lesion_map(self) -> np.ndarray:
        """1 + the index into ``Preset.nested`` at each voxel of a labelled lesion. Its class is its organ's."""
        return np.load(f"{self.stem}-lesions.npy", "c")


def prepare_data_set(cases: Sequence[LabelledScan], preset: Preset, folder: Path) -> list[Prepared]:
    """A class that no case of a data set holds, or that a case does not name, is unlabelled there, not absent."""
    stems = for_each(lambda case: _store(case, preset, folder), cases, "Preparing")
    facts = [json.loads(Path(f"{stem}.json").read_bytes()) for stem in stems]
    boxes = np.array([fact["boxes"] for fact in facts])
    held: dict[Path | None, np.ndarray] = {
        data_set: boxes[[case.data_set == data_set for case in cases], :, 0, 0].max(0) >= 0
        for data_set in {case.data_set for case in cases}
    }
    lesions = {(case.data_set, n) for case, fact in zip(cases, facts, strict=True) for n in fact.get("drawn", ())}
    return [
        Prepared(
            stem,
            fact["modality"],
            np.append(True, held[case.data_set][1:] & fact["named"]),
            box,
            tuple(n for n in fact.get("lesions", ()) if (case.data_set, n) in lesions),
        )
        for case, stem, fact, box in zip(cases, stems, facts, boxes, strict=True)
    ]


def _store(case: LabelledScan, preset: Preset, folder: Path) -> Path:
    matched = match(preset.organs | preset.extra_labels, case.organs)
    values = [matched.get(name, []) for name in preset.classes[1:]]
    nested = match_lesions(preset.lesions, case.organs, preset.organs)
    taken = {value for group in values for value in group} if case.organs is None else set()
    lesion_values = [sorted(set(nested.get(name, ())) - taken) for name in preset.nested]
    recipe = (values, lesion_values, preset.framing, preset.modality, bool(preset.augmentation.from_ct))
    stem = folder / digest((VERSION, case.stamp(), recipe))[:20]
    if Path(f"{stem}.json").exists():
        return stem
    if case.is_picture:
        modality = "RGB"
        image, labels = read_picture(case, preset.framing.field)
        classes = _owners(labels, values)
    else:
        modality, volume, labels = _volume(case, preset)
        image = volume.voxels
        classes = laid_on(volume.grid, labels, values)
    arrays = {"image": image.astype(np.float16), "classes": classes}
    facts: dict[str, object] = {"modality": modality, "named": list(map(bool, values))}
    if any(lesion_values):  # only models of volumes have lesion groups
        lesions = laid_on(volume.grid, labels, lesion_values)
        _give_to_hosts(classes, lesions, preset)
        arrays["lesions"] = lesions
        facts["lesions"] = [n for n, group in enumerate(lesion_values) if group]
        facts["drawn"] = (np.unique(lesions[lesions > 0]) - 1).tolist()
    boxes = boxes_of(classes, len(values) + 1)
    for name, array in arrays.items():
        with atomic(Path(f"{stem}-{name}.npy")) as scratch:
            np.save(scratch, array)
    with atomic(Path(f"{stem}.json")) as scratch:
        scratch.write_text(json.dumps(facts | {"boxes": boxes.tolist()}))
    return stem


def boxes_of(classes: np.ndarray, count: int) -> np.ndarray:
    """As ``Prepared.boxes`` holds them."""
    boxes = np.full((count, 2, 3), -1)
    for index in range(1, count):
        if box := bounding_box(classes == index):
            boxes[index] = [side.start for side in box], [side.stop - 1 for side in box]
    return boxes


def _volume(case: LabelledScan, preset: Preset) -> tuple[str, Scan, Labels]:
    """The modality, the image on the model's grid, and the labels on the scan's."""
    scan = case.read_scan()
    modality = guess_modality(scan, preset.modality) if preset.augmentation.from_ct else preset.modality
    framing = preset.framing if modality == preset.modality else replace(preset.framing, window=SOFT_TISSUE)
    return modality, prepare(scan, framing)[0], read_labels(case, scan)


def laid_on(grid: Grid, labels: Labels, values: list[list[int]]) -> np.ndarray:
    """For each voxel of the grid, 1 + the index of the group of label values that fills most of it; or 0."""
    classes = np.zeros(grid.shape, np.uint8)
    best = np.full(grid.shape, 0.5, np.float32)
    owners = _owners(labels, values)
    for index in [index for index, group in enumerate(values, 1) if group]:
        share = resample(Scan(owners == index, labels.grid.affine), grid, smooth=False)
        classes[share >= best] = index
        np.maximum(best, share, out=best)
    return classes


def _give_to_hosts(classes: np.ndarray, lesions: np.ndarray, preset: Preset) -> None:
    """A lesion is part of its organ: of the nearer one, where there are two."""
    for number, organs in enumerate(preset.nested.values(), 1):
        outside = ~np.isin(classes, [preset.classes.index(organ) for organ in organs])
        if (stray := outside & (lesions == number)).any() and not outside.all():
            nearest = ndimage.distance_transform_edt(outside, preset.framing.spacing, False, True)
            classes[stray] = classes[tuple(nearest[:, stray])]


def _owners(labels: Labels, values: list[list[int]]) -> np.ndarray:
    """The class of each voxel. Where segments overlap the smaller wins, so that a liver does not swallow its tumour."""
    owners = np.zeros(labels.grid.shape, np.uint8)
    sizes = np.full(len(values) + 1, np.inf)
    for index, group in enumerate(values, 1):
        inside = labels.mask(group)
        rivals = owners[inside]
        sizes[index] = len(rivals)
        owners[inside] = np.where(sizes[rivals] < sizes[index], rivals, index)
    return owners
