"""What speed costs in Dice: ``python -m Testing.benchmarks.untuned DATA``.

The untuned path runs the encoder in torch, in float32, once over the whole scan.
"""

from functools import partial
from unittest.mock import patch

import numpy as np
import torch

from OWTEngine import segment
from OWTEngine.evaluation.metrics import dice
from OWTEngine.inference.attention import Attention
from OWTEngine.training.fine_tune import start_from_model
from OWTEngine.training.methods import Framed
from OWTEngine.training.preset import load_preset
from Testing.benchmarks.data import data_parser, labelled

GROUPS = {"ct": [[label] for label in range(1, 14)], "mr": [[1], [2, 3], [4]]}


@torch.no_grad()
def attend(network, image, description, graphs):
    depth, rows, columns = image.shape
    multiple = network.encoder.multiple
    image = np.pad(image, ((0, 0), (0, -rows % multiple[1]), (0, -columns % multiple[2])))
    padded = torch.from_numpy(np.pad(image, ((0, -depth % multiple[0]), (0, 0), (0, 0)), "edge"))
    features = network.features(padded[None, None])[0]
    slices = [network.collector.shares(features[k : k + 1], padded[k : k + 1]) for k in range(depth)]
    fine = torch.cat(slices, 1)[1 : network.groups, :, : rows + rows % 2, : columns + columns % 2]
    attention = Attention(image, torch.max_pool2d(fine, 2).numpy(), 2)
    attention.share = lambda organ, box: fine[
        organ.label - 1, box[0], *(slice(2 * s.start, 2 * s.stop) for s in box[1:])
    ].numpy()
    return attention


def untuned(data, name):
    preset = load_preset(f"compact-{name}", [f"start={name}"])
    method = Framed(preset).eval()
    start_from_model(method, preset)
    with patch("OWTEngine.inference.placing.attend", partial(attend, method.network)):
        return mean_dice(data, name)


def mean_dice(data, name):
    masks = [(segment(scan, model=name).mask.voxels, truth) for scan, truth in labelled(data, f"{name}/test/*")]
    return 100 * np.mean([dice(np.isin(mask, g), np.isin(truth, g)) for mask, truth in masks for g in GROUPS[name]])


def main():
    data = data_parser(__doc__).parse_args().data
    print("| Mean Dice on the test scans | As shipped | Untuned |\n|---|---|---|")
    for name in GROUPS:
        print(f"| {name.upper()} | {mean_dice(data, name):.2f} | {untuned(data, name):.2f} |", flush=True)


if __name__ == "__main__":
    main()
