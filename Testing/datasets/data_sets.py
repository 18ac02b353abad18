"""Phantoms in the layouts of public data sets."""

import json
from dataclasses import replace

import nibabel
import numpy as np
from PIL import Image

from Testing.phantoms import phantom


def save(scan, path, voxels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    scan = scan if voxels is None else replace(scan, voxels=voxels)
    nibabel.save(nibabel.Nifti1Image(scan.voxels.T, scan.affine), path)


def write_nnunet(folder, decathlon=False):
    """Two training cases and a test case, numbered backwards and without the pancreas."""
    for seed, split in enumerate(["Tr", "Tr", "Ts"]):
        scan, labels = phantom(seed)
        save(scan, folder / f"images{split}" / f"case_{seed:03}{'' if decathlon else '_0000'}.nii.gz")
        save(labels, folder / f"labels{split}" / f"case_{seed:03}.nii.gz", np.uint8([0, 4, 3, 2, 1, 0])[labels.voxels])
    names = ["background", "Spleen", "kidney_left", "Right kidney", "liver"]
    values = dict(enumerate(names)) if decathlon else {name: value for value, name in enumerate(names)}
    (folder / "dataset.json").write_text(json.dumps({"labels": values}), "utf-8-sig")
    return folder


def write_totalsegmentator(folder):
    for seed in range(2):
        scan, labels = phantom(seed)
        save(scan, folder / f"s{seed:04}" / "ct.nii.gz")
        for value, name in enumerate(["liver", "kidney_right", "kidney_left"], 1):
            save(labels, folder / f"s{seed:04}" / "segmentations" / f"{name}.nii.gz", np.uint8(labels.voxels == value))
    (folder / "meta.csv").write_text("image_id;split\ns0000;train\ns0001;train\n")
    return folder


def write_pictures(folder, count=2):
    """A red square (1) and a green bar (2) on dark blue."""
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(count):
        labels = np.zeros((64, 96), np.uint8)
        labels[8 + 4 * n : 32, 12:40], labels[44:56, 20 : 80 + 4 * n] = 1, 2
        pixels = np.uint8([(0, 0, 90), (230, 0, 0), (0, 200, 0)])[labels]
        Image.fromarray(pixels).save(folder / f"picture{n}_image.png")
        Image.fromarray(labels).save(folder / f"picture{n}_label.png")
    (folder / "dataset.json").write_text(json.dumps({"labels": {"square": 1, "bar": 2}}))
    return folder
