"""Cases on the model's grid, kept on disk and memory-mapped."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from OWTEngine.files import atomic
from OWTEngine.scans.body import prepare
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Scan, bounding_box
from OWTEngine.training.appearance import SOFT_TISSUE
from OWTEngine.training.cases import Case
from OWTEngine.training.preset import Preset

VERSION = 1


@dataclass(frozen=True)
class Prepared:
    stem: Path
    modality: str
    known: np.ndarray  # for each class, whether this case's data set labels it
    boxes: np.ndarray  # (classes, 2, 3): each class's first and last voxel; -1 where it is absent

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The float16 image from 0 to 1, and the uint8 index into ``Preset.classes``."""
        return np.load(f"{self.stem}-image.npy", "c"), np.load(f"{self.stem}-classes.npy", "c")


def prepare_data_set(cases: Sequence[Case], preset: Preset, folder: Path) -> list[Prepared]:
    """A class that no case of a data set holds is taken as unlabelled there, not as absent."""
    stems = [_store(case, preset, folder) for case in tqdm(cases, "Preparing", unit="case", disable=None)]
    facts = [json.loads(Path(f"{stem}.json").read_bytes()) for stem in stems]
    boxes = np.array([fact["boxes"] for fact in facts])
    known = (boxes[:, :, 0, 0] >= 0).any(0)
    known[0] = True
    return [Prepared(stem, fact["modality"], known, box) for stem, fact, box in zip(stems, facts, boxes, strict=True)]


def _store(case: Case, preset: Preset, folder: Path) -> Path:
    values = [*preset.organs.values(), *preset.extra_labels.values()]
    stamps = [(str(path.resolve()), path.stat().st_mtime_ns) for path in (case.image, case.label)]
    stem = folder / hashlib.sha256(repr((VERSION, stamps, values, preset.framing)).encode()).hexdigest()[:20]
    if Path(f"{stem}.json").exists():
        return stem
    scan, label = read_scan(case.image), read_scan(case.label)
    modality = guess_modality(scan) if preset.augmentation.from_ct else preset.modality
    image, _ = prepare(
        scan, preset.framing if modality == preset.modality else replace(preset.framing, window=SOFT_TISSUE)
    )
    classes, best = np.zeros(image.voxels.shape, np.uint8), np.full(image.voxels.shape, 0.5, np.float32)
    boxes = np.full((len(values) + 1, 2, 3), -1)
    for index, group in enumerate(values, 1):
        share = resample(Scan(np.isin(label.voxels, group), label.affine), image.grid, smooth=False)
        classes[share >= best] = index
        np.maximum(best, share, out=best)
        if box := bounding_box(classes == index):
            boxes[index] = [side.start for side in box], [side.stop - 1 for side in box]
    for name, array in {"image": image.voxels.astype(np.float16), "classes": classes}.items():
        with atomic(Path(f"{stem}-{name}.npy")) as scratch:
            np.save(scratch, array)
    with atomic(Path(f"{stem}.json")) as scratch:
        scratch.write_text(json.dumps({"modality": modality, "boxes": boxes.tolist()}))
    return stem
