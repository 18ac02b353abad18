"""Cases on the model's grid, kept on disk and memory-mapped."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from OWTEngine.datasets.check import for_each
from OWTEngine.datasets.labels import Labels, read_labels, read_picture
from OWTEngine.datasets.layouts import LabelledScan
from OWTEngine.datasets.names import match
from OWTEngine.files import atomic
from OWTEngine.scans.body import prepare
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Scan, bounding_box
from OWTEngine.training.preset import Preset

VERSION = 1
SOFT_TISSUE = (-125, 275)  # the window of CT cases that stand in for MR


@dataclass(frozen=True)
class Prepared:
    stem: Path
    modality: str
    known: np.ndarray  # for each class, whether this case's data set labels it
    boxes: np.ndarray  # (classes, 2, 3): each class's first and last voxel; -1 where it is absent

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The float16 image from 0 to 1, and the uint8 index into ``Preset.classes``.

        Both are (D, H, W), but for a colour picture, which is (3, 1, H, W).
        """
        return np.load(f"{self.stem}-image.npy", "c"), np.load(f"{self.stem}-classes.npy", "c")


def prepare_data_set(cases: Sequence[LabelledScan], preset: Preset, folder: Path) -> list[Prepared]:
    """A class that no case of a data set holds, or that a case does not name, is unlabelled there, not absent."""
    stems = for_each(lambda case: _store(case, preset, folder), cases, "Preparing")
    facts = [json.loads(Path(f"{stem}.json").read_bytes()) for stem in stems]
    boxes = np.array([fact["boxes"] for fact in facts])
    held: dict[Path | None, np.ndarray] = {
        data_set: boxes[[case.data_set == data_set for case in cases], :, 0, 0].max(0) >= 0
        for data_set in {case.data_set for case in cases}
    }
    return [
        Prepared(stem, fact["modality"], np.append(True, held[case.data_set][1:] & fact["named"]), box)
        for case, stem, fact, box in zip(cases, stems, facts, boxes, strict=True)
    ]


def _store(case: LabelledScan, preset: Preset, folder: Path) -> Path:
    matched = match(preset.organs | preset.extra_labels, case.organs)
    values = [matched.get(name, []) for name in preset.classes[1:]]
    recipe = (VERSION, case.stamp(), values, preset.framing, preset.modality, bool(preset.augmentation.from_ct))
    stem = folder / hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]
    if Path(f"{stem}.json").exists():
        return stem
    modality, image, classes = (_picture if case.is_picture else _volume)(case, preset, values)
    boxes = np.full((len(values) + 1, 2, 3), -1)
    for index in range(1, len(boxes)):
        if box := bounding_box(classes == index):
            boxes[index] = [side.start for side in box], [side.stop - 1 for side in box]
    for name, array in {"image": image.astype(np.float16), "classes": classes}.items():
        with atomic(Path(f"{stem}-{name}.npy")) as scratch:
            np.save(scratch, array)
    with atomic(Path(f"{stem}.json")) as scratch:
        scratch.write_text(
            json.dumps({"modality": modality, "boxes": boxes.tolist(), "named": list(map(bool, values))})
        )
    return stem


def _volume(case: LabelledScan, preset: Preset, values: list[list[int]]) -> tuple[str, np.ndarray, np.ndarray]:
    scan = read_scan(case.image)
    labels = read_labels(case, scan)
    modality = guess_modality(scan, preset.modality) if preset.augmentation.from_ct else preset.modality
    image, _ = prepare(
        scan, preset.framing if modality == preset.modality else replace(preset.framing, window=SOFT_TISSUE)
    )
    classes = np.zeros(image.voxels.shape, np.uint8)
    best = np.full(image.voxels.shape, 0.5, np.float32)
    owners = _owners(labels, values)
    for index in [index for index, group in enumerate(values, 1) if group]:
        share = resample(Scan(owners == index, labels.grid.affine), image.grid, smooth=False)
        classes[share >= best] = index
        np.maximum(best, share, out=best)
    return modality, image.voxels, classes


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


def _picture(case: LabelledScan, preset: Preset, values: list[list[int]]) -> tuple[str, np.ndarray, np.ndarray]:
    image, labels = read_picture(case, preset.framing.field)
    return "RGB", image, _owners(labels, values)
