"""Four kinds of model, trained for the same time on one core: ``python -m Testing.benchmarks.equal_time DATA``.

They learn from ``DATA/ct/train`` and are scored on ``DATA/ct/test``.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from safetensors import safe_open

from Testing.benchmarks.data import data_parser

SLICES = [
    "framing.spacing=[5, 4, 4]", "framing.field=[80, 96]", "framing.window=[-125, 275]", "data.slices=44",
    "loss.lpips=0", "schedule.bf16=false", "schedule.decay=linear", "augmentation.turn=10", "augmentation.zoom=0.1",
]  # fmt: skip
VIT = [
    *SLICES, "network.width=96", "network.heads=3", "network.decoder_heads=3", "network.decoder_blocks=2",
    "schedule.batch=16", "schedule.learning_rate=0.0015",
]  # fmt: skip
CHANGES = {
    "paper-2d": [
        *VIT,
        "network.encoder_blocks=1",
        "network.group_blocks=1",
        "network.tokens=10",
        "network.sharpness=4",
    ],
    "mae": [*VIT, "network.encoder_blocks=2"],
    "unet": [*SLICES, "network.widths=[8, 16, 32, 64, 64]", "schedule.batch=8", "schedule.learning_rate=0.005"],
    "compact-ct": [],
}


def engine(*words):
    """One thread, so that the time on the clock is CPU time on a quiet machine."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(
        [sys.executable, "-m", "OWTEngine", *map(str, words)], env=environment, stdout=sys.stderr, check=True
    )


def table(data, folder, names, minutes):
    for name in names:
        changes = [*CHANGES[name], "schedule.steps=10000000", f"schedule.minutes={minutes}", "schedule.validations=1"]
        engine("train", data / "ct/train", "-o", folder / name, "--preset", name, *(f"--set={c}" for c in changes))
    engine(
        "evaluate", *(folder / name for name in names), data / "ct/test", "-o", folder / "report", "--lpips-slices=0"
    )
    organs = ("liver", "kidneys", "spleen", "pancreas")
    print(f"| Preset, {minutes:g} min | Steps | Liver | Kidneys | Spleen | Pancreas | Mean Dice | L2 | SSIM |")
    print("|---" * 9 + "|")
    for model in json.loads((folder / "report/report.json").read_bytes())["models"]:
        with safe_open(folder / model["name"] / "checkpoint.safetensors", "np") as file:
            steps = json.loads(file.metadata()["position"])["step"]
        dice = [*(model["organs"].get(organ, {}).get("dice") for organ in organs), model["mean"].get("paper_dice")]
        whole = [f"{model['whole']['l2']:.2e}", f"{model['whole']['ssim']:.3f}"] if model["whole"] else ["-", "-"]
        print(
            "|",
            " | ".join([model["name"], str(steps), *("-" if d is None else f"{100 * d:.1f}" for d in dice), *whole]),
            "|",
        )


if __name__ == "__main__":
    parser = data_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=3, help="of training for each model; default: 3")
    parser.add_argument("--only", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the runs and the report")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table(arguments.data, arguments.keep or Path(scratch), arguments.only, arguments.minutes)
