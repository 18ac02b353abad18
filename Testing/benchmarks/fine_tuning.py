"""What five minutes of fine-tuning on three corrected cases cost the other organs.

    python -m Testing.benchmarks.fine_tuning SCAN SCAN SCAN LABELLED_FOLDER WORK_FOLDER [KEY=VALUE...]

The scans go through a batch. The correction is a reader who draws the pancreas 2 mm wider in each slice. Dice is
measured on the labelled folder, before and after; for the pancreas, also against labels that are widened alike.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import distance_transform_edt

from OWTEngine import Review, read_scan, segment, segment_many
from OWTEngine.cli import main as command
from OWTEngine.datasets.layouts import find_cases
from OWTEngine.organs import ORGANS

PANCREAS = 5


def widened(labels):
    voxels = labels.voxels.copy()
    for plane in voxels:
        if (plane == PANCREAS).any():
            near = distance_transform_edt(plane != PANCREAS, labels.grid.spacing[1:]) <= 2.1
            plane[near & (plane == 0)] = PANCREAS
    return voxels


def scores(model, folder):
    dice = {}
    for case in find_cases(Path(folder)):
        labels = read_scan(case.label)
        drawn = segment(case.image, model=model).mask.voxels
        targets = [(organ.name, organ.label, labels.voxels) for organ in ORGANS]
        for name, label, voxels in [*targets, ("pancreas, widened", PANCREAS, widened(labels))]:
            if (truth := voxels == label).any():
                own = drawn == label
                dice.setdefault(name, []).append(200 * (own & truth).sum() / (own.sum() + truth.sum()))
    return {name: np.mean(values) for name, values in dice.items()}


def main(*arguments):
    *scans, labelled, work = arguments[:5]
    batch = Path(work, "batch")
    segment_many(scans, batch)
    review = Review(batch)
    for entry in review.entries():
        if not entry.verdict:
            labels = review.read(entry.name)[1].labels
            labels.voxels[:] = widened(labels)
            review.save_mask(entry.name, labels)
            review.judge(entry.name, "accepted")
    changes = [part for change in ("schedule.minutes=5", *arguments[5:]) for part in ("--set", change)]
    assert command(["train", str(batch), "--from", "ct", "-o", f"{work}/run", *changes]) == 0
    before = scores("ct", labelled)
    after = scores(f"{work}/run", labelled)
    for name in before:
        print(f"{name:20} {before[name]:5.1f} {after[name]:5.1f} {after[name] - before[name]:+5.1f}")
    others = [after[name] - before[name] for name in before if "pancreas" not in name]
    print(f"The other organs: mean {np.mean(others):+.2f}, worst {min(others):+.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
