"""Where spoilt scans come in a review: python -m Testing.benchmarks.review DATA WORK_FOLDER

DATA holds CT scans as ``*_image.nii.gz``, in any subfolders. The first 35 stay as they are, and each way of spoiling is
applied to one of them. Every choice of five spoilt scans then makes a batch of 40 with the clean ones.
"""

import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from OWTEngine import Review, read_scan, segment_many
from OWTEngine.scans.nifti import write_nifti
from OWTEngine.studies.concerns import concerns_of, gravity

CLEAN = 35
SPOILT = 5
FIRST = 8
RANDOM = np.random.default_rng(0)


def spoilt(scan):
    """Each way's name, and a function that makes the scan."""
    voxels = scan.voxels
    depth, rows, columns = voxels.shape
    middle = np.s_[depth * 11 // 20 : depth * 15 // 20]

    def changed(where, value):
        copy = voxels.copy()
        copy[where] = value
        return replace(scan, voxels=copy)

    def with_voxels(values):
        return replace(scan, voxels=values.astype(np.int16))

    return {
        "noise": lambda: with_voxels(voxels + RANDOM.normal(0, 100, voxels.shape)),
        "blank_slab": lambda: changed(middle, voxels.min()),
        "half_missing": lambda: changed(np.s_[..., : columns // 2], voxels.min()),
        "cut_short": lambda: replace(scan, voxels=voxels[: depth * 2 // 3]),
        "shuffled": lambda: replace(scan, voxels=RANDOM.permutation(voxels)),
        "stretched": lambda: replace(scan, affine=scan.affine * [1, 1, 2, 1]),
        "shrunk": lambda: replace(scan, affine=scan.affine * [0.6, 0.6, 1, 1]),
        "turned": lambda: replace(scan, voxels=voxels[:, ::-1, ::-1]),
        "motion": lambda: with_voxels(voxels / 2 + np.roll(voxels, rows // 12, 1) / 2),
        "slipped": lambda: changed(middle, np.roll(voxels[middle], columns // 8, 2)),
        "streaks": lambda: with_voxels(voxels + 150 * np.sin(np.arange(columns) / 1.5)),
        "too_bright": lambda: with_voxels(np.where(voxels > voxels.min(), voxels + 100, voxels)),
    }


def main(data, work):
    paths = sorted(Path(data).rglob("*_image.nii.gz"))[:CLEAN]
    scans = Path(work, "spoilt")
    scans.mkdir(parents=True, exist_ok=True)
    for number, way in enumerate(spoilt(read_scan(paths[0]))):
        if not (target := scans / f"{way}.nii.gz").exists():
            write_nifti(spoilt(replace(read_scan(paths[2 * number % len(paths)]), sources=()))[way](), target, "")
    segment_many([*paths, scans], Path(work, "batch"))
    review = Review(Path(work, "batch"))
    records = {entry.name: review.record(entry.name) for entry in review.entries()}
    ways = [name for name in records if not name.endswith("_image")]
    print(f"Refused, and listed above all others: {', '.join(review.failures()) or 'none'}")
    worst = Counter()
    missed = 0
    choices = list(combinations(ways, SPOILT))
    for chosen in choices:
        jumps = {name: one.jump for name, one in records.items() if name in chosen or name not in ways}
        concerns = concerns_of({name: records[name].rows for name in jumps}, jumps)
        order = sorted(concerns, key=lambda name: -gravity(concerns[name]))
        missed += not set(chosen) <= set(order[:FIRST])
        worst |= Counter({name: order.index(name) + 1 for name in chosen})
    print(f"All five within the first {FIRST}: {len(choices) - missed} of {len(choices)} batches")
    print("The latest place of each:", dict(worst.most_common()))


if __name__ == "__main__":
    main(*sys.argv[1:])
