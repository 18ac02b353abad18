"""What each learned part of the CT model changes: ``python -m Testing.benchmarks.ablation DATA``.

The scans of ``DATA/ct/test`` get metastases from a painter that training never used.
"""

from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file

from OWTEngine import Scan, open_case, reconstruct, segment
from OWTEngine.evaluation.metrics import dice
from OWTEngine.inference.folder import describe
from OWTEngine.inference.runtime import Graphs
from OWTEngine.networks.decoder import SHARPNESS
from OWTEngine.networks.restorer import FramedRestorer
from Testing.benchmarks.data import data_parser, images, read_alterations

run_graph = Graphs.run
WEIGHTS = load_file(describe("ct").folder / "weights.safetensors")


def cells_alone(graphs, features, pixels):
    weight = WEIGHTS["collector.share.weight"].flatten(1).float()
    shares = (weight @ torch.from_numpy(features).T + WEIGHTS["collector.share.bias"][:, None]).softmax(0)
    return [shares[1:, None].repeat(1, 4, 1).numpy()]


def restorer_alone(graphs, tokens, half):
    share, texture = FramedRestorer()(torch.from_numpy(tokens), (2 * half.shape[0], 2 * half.shape[1])).unbind(1)
    return [(SHARPNESS * (share - 0.5)).sigmoid().numpy(), texture.numpy()]


def flat_fill(graphs, **inputs):
    shares, clean = run_graph(graphs, "lesions", **inputs)
    return [shares, np.full_like(clean, inputs["level"][0])]


def no_lesions(graphs, **inputs):
    shares, clean = run_graph(graphs, "lesions", **inputs)
    return [np.zeros_like(shares), clean]


VARIANTS = {
    "As shipped": {},
    "Without the collector's detail layer": {"detail": cells_alone},
    "Without the decoder": {"decoder": restorer_alone},
    "The liver's median in place of the separator's picture": {"lesions": flat_fill},
    "Without the separator": {"lesions": no_lesions},
}


def measure(body, diseased):
    affine = np.diag([*(body.spacing[::-1] * (-1, -1, 1)), 1])
    case = open_case(Scan(np.ascontiguousarray(diseased.image, np.float32), affine, "CT"))
    mask = segment(case).mask.voxels
    lesions = diseased.labels == 14
    error = reconstruct(case, "liver", without="liver_lesions").voxels[lesions] - body.image[lesions]
    drawn = mask[lesions] == 1
    return [
        100 * np.mean([dice(mask == n, body.labels == n) for n in range(1, 14)]),
        100 * dice(segment(case, "liver_lesions").mask.voxels == 14, lesions),
        np.sqrt(np.mean(error[drawn] ** 2)),
    ]


def main():
    data = data_parser(__doc__).parse_args().data
    anatomy = read_alterations(data)
    bodies = [anatomy["load"](str(path)) for path in images(data, "ct/test/*")]
    pairs = [(body, anatomy["metastases"](body)) for body in bodies]
    print("| Model | Dice, 13 organs | Dice, lesions | RMS error under the lesions, HU |\n|---|---|---|---|")
    for title, stand_ins in VARIANTS.items():

        def run(graphs, name, stand_ins=stand_ins, **inputs):
            return stand_ins[name](graphs, **inputs) if name in stand_ins else run_graph(graphs, name, **inputs)

        with patch.object(Graphs, "run", run):
            means = np.mean([measure(*pair) for pair in pairs], 0)
        print(f"| {title} | {' | '.join(f'{value:.1f}' for value in means)} |")


if __name__ == "__main__":
    main()
