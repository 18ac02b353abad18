"""What speed costs in Dice: ``python -m Testing.benchmarks.untuned``.

The untuned path runs the encoder in torch, in float32, once over the whole scan.
"""

from functools import partial

import numpy as np
import torch

from OWTEngine import segment
from OWTEngine.evaluation.metrics import dice
from OWTEngine.inference.folder import describe
from OWTEngine.inference.model import Model
from OWTEngine.training.fine_tune import start_from_model
from OWTEngine.training.methods import Framed
from OWTEngine.training.preset import load_preset
from Testing.benchmarks.trust import labelled

GROUPS = {"ct": [[1], [2, 3], [4], [5]], "mr": [[1], [2, 3], [4]]}


@torch.no_grad()
def attend(network, image):
    padded = np.pad(image, ((0, -len(image) % network.encoder.multiple[0]), (0, 0), (0, 0)), "edge")
    shares = network.attend(torch.from_numpy(padded)[None, None])[0].softmax(0)
    return shares[1 : network.groups, : len(image)].numpy()


def untuned(name):
    preset = load_preset(f"compact-{name}", [f"start={name}"])
    method, model = Framed(preset).eval(), Model(describe(name))
    start_from_model(method, preset)
    model.codec._attend = partial(attend, method.network)
    return model


def mean_dice(name, model):
    masks = [(segment(scan, model=model).mask.voxels, truth) for scan, truth in labelled(f"{name}/test/*")]
    return 100 * np.mean([dice(np.isin(mask, g), np.isin(truth, g)) for mask, truth in masks for g in GROUPS[name]])


if __name__ == "__main__":
    print("| Mean Dice on the test scans | As shipped | Untuned |\n|---|---|---|")
    for name in GROUPS:
        print(f"| {name.upper()} | {mean_dice(name, name):.2f} | {mean_dice(name, untuned(name)):.2f} |", flush=True)
