"""Every shipped preset, scaled down to learn phantoms in seconds."""

import json
import sys

import nibabel
import numpy as np
from PIL import Image

from OWTEngine.training.preset import load_preset
from Testing.phantoms import ORGANS, phantom

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RENAMED = {"new_organ": 4, "liver": 1, "kidney_right": 2, "kidney_left": 3, "pancreas": 5}  # for fine-tuning
COLOURS = np.array([(30, 30, 70), (220, 60, 40), (40, 200, 60), (60, 200, 200), (230, 220, 50), (200, 60, 220)])
_RUN = ["schedule.bf16=false", "schedule.validations=1", "schedule.validation_samples=16", "schedule.validation=0.2"]
_COMPACT = [
    "patches=[[8, 48, 48]]", "framing.spacing=[6, 5, 5]", "network.widths=[12, 16, 24]", "network.depths=[1, 1]",
    "network.lattice=[3, 3]", "network.background_lattice=[6, 6]", "schedule.steps=120", "schedule.freeze_norms=0.95",
    "schedule.learning_rate=0.02", "card.least_ml={}", "network.pose=4", "network.detail=16",
    "network.separator=[8, 12, 16]", "network.lesion_lattice=[6, 6]", "data.lesion_patch=[8, 24, 24]",
]  # fmt: skip
_SLICES = [
    "framing.spacing=[12, 8, 8]",
    "framing.field=[32, 32]",
    "framing.window=[-125, 275]",
    "data.slices=8",
    "loss.lpips=0",
    "schedule.batch=8",
]
_VIT = [
    *_SLICES, "network.width=48", "network.heads=2", "network.decoder_heads=2",
    "network.encoder_blocks=1", "network.decoder_blocks=1", "schedule.steps=400", "schedule.learning_rate=0.003",
]  # fmt: skip
# L2 alone teaches an organ as fast as it is large and bright. So these see the middle slices, cropped to the organs.
_PAPER = [
    *_VIT, "network.group_blocks=1", "network.tokens=4", "network.sharpness=4", "network.patch=8", "network.width=32",
    "framing.spacing=[12, 4.5, 5.5]", "framing.window=[-80, 120]", "data.slices=2", "schedule.steps=350",
    "schedule.warm_up=0.08", "schedule.decay=linear",
]  # fmt: skip
_SEGMENTER = [*_SLICES, "data.slices=4", "schedule.steps=80", "schedule.batch=4", "schedule.learning_rate=0.02"]
CHANGES = {
    "compact-ct": _COMPACT,
    "compact-mr": _COMPACT,
    "fine-tune": ["schedule.steps=40", "schedule.rate_factor=1", "schedule.full_rate_cases=0"],
    "paper-2d": _PAPER,
    # Four slices share its tokens, so plain L2 comes to the small organs late, and at a time that varies with the seed.
    "paper-4slice": [
        *_PAPER, "data.slices=4", "schedule.batch=4", "schedule.steps=1000", "schedule.clip=0.05",
        "loss.favour={kidneys=2, spleen=2, pancreas=3}",
    ],
    "paper-small": [
        *_SLICES, "data.slices=4", "data.context=1", "network.conv_widths=[12, 16]", "network.width=16",
        "network.decoder_blocks=1", "loss.attention=0.1", "schedule.steps=150", "schedule.learning_rate=0.02",
    ],
    "paper-vqgan": [
        *_PAPER, "network.vqgan_widths=[4, 8, 8, 16]", "network.vqgan_blocks=1", "schedule.batch=4",
        "schedule.steps=250",
    ],
    "paper-text": [*_PAPER, f"text.encoder={TEXT_ENCODER}", "schedule.steps=600"],
    "paper-colour": [*_PAPER, "data.slices=0", "schedule.steps=550"],
    "mae": [*_VIT, "network.patch=8"],
    "mae-lpips": [
        *_VIT, "network.patch=4", "loss.lpips=0.1", "schedule.learning_rate=0.005", "schedule.steps=80",
        "schedule.batch=2", "schedule.validation_samples=4",
    ],
    "unet": [*_SEGMENTER, "network.widths=[8, 8, 8, 8, 8]"],
    "unet-plus-plus": [*_SEGMENTER, "network.widths=[8, 8, 8, 8, 8]"],
    "attention-unet": [*_SEGMENTER, "network.widths=[8, 16, 16]", "schedule.steps=200"],
    "swin-unet": [
        *_SEGMENTER, "network.widths=[12]", "network.swin_depths=[1, 1, 1, 1]", "framing.spacing=[12, 4, 4]",
        "framing.field=[64, 64]", "schedule.batch=2",
    ],
}  # fmt: skip


def tiny(name, *changes):
    return load_preset(name, [*_RUN, *CHANGES[name], *changes])


def arguments(name, data, run, *changes):
    """The same for the command line."""
    sets = [f"--set={change}" for change in [*_RUN, *CHANGES[name], *changes]]
    return ["train", str(data), "-o", str(run), "--preset", name, *sets]


def command(*words):
    return [sys.executable, "-m", *map(str, words)]


def colour_labels(seed):
    """A phantom's middle slice, cropped to its organs."""
    return phantom(seed, (16, 56, 46))[1].voxels[8, 13:45, 7:39]


def write_colour_phantoms(folder, count=5):
    """Pictures with a colour for each organ."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        labels = colour_labels(number)
        Image.fromarray(COLOURS[labels].astype(np.uint8)).save(folder / f"picture{number}_image.png")
        Image.fromarray(labels).save(folder / f"picture{number}_label.png")
    return write_names(folder, {name: organ[0] for name, organ in ORGANS.items()})


def write_mr_phantoms(folder):
    """Brightness from 0 up, and no label for the pancreas."""
    folder.mkdir(parents=True)
    for number in range(10, 14):
        scan, labels = phantom(number)
        arrays = {"image": (scan.voxels + 120).clip(0), "label": labels.voxels * (labels.voxels != 5)}
        for kind, voxels in arrays.items():
            nibabel.save(nibabel.Nifti1Image(voxels.T, scan.affine), folder / f"mr{number}_{kind}.nii.gz")
    return folder


def write_names(folder, names):
    (folder / "dataset.json").write_text(json.dumps({"labels": {"background": 0} | names}))
    return folder
