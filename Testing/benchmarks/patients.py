"""The bundled models on held-out scans, as they are and altered: ``python -m Testing.benchmarks.patients DATA``."""

from functools import partial

import numpy as np
from scipy import ndimage

from OWTEngine import Scan, segment
from OWTEngine.evaluation.metrics import dice
from Testing.benchmarks.data import data_parser, images, read_alterations

ORGANS = {"liver": [1], "kidneys": [2, 3], "spleen": [4]}
TESTS = {"ct/test": "CT", "mr/test": "MR", "mr_t1/test": "MR"}


def run(body, modality):
    affine = np.diag([*(body.spacing[::-1] * (-1, -1, 1)), 1])
    return segment(Scan(np.ascontiguousarray(body.image, np.float32), affine, modality))


def score(body, modality, marks):
    """The Dice of each of ORGANS, and whether there is a note. Each organ's mark and Dice join ``marks``."""
    result = run(body, modality)
    mask = result.mask.voxels
    marks += [(row.mark, dice(mask == row.label, body.labels == row.label)) for row in result.measurements[:4]]
    scores = [100 * dice(np.isin(mask, values), np.isin(body.labels, values)) for values in ORGANS.values()]
    return scores, any("header" in note for note in result.notes)


def blurred(body, millimetres):
    return body._replace(image=ndimage.gaussian_filter(body.image, np.divide(millimetres, body.spacing)))


def noisy(body, spread):
    noise = np.random.default_rng(0).normal(0, spread, body.image.shape)
    return body._replace(image=body.image + noise * (body.image > -125))


def alterations(anatomy, modality):
    names = {
        "CT": ["ascites", "infant", "atrophic_kidneys", "pelvic_kidney", "round_field", "fatty_liver"],
        "MR": ["dark_spleen", "subtraction", "isotropic"],
    }[modality]
    own = {"20 mm slices": partial(blurred, millimetres=(8.3, 0, 0)), "5 mm of blur": partial(blurred, millimetres=5)}
    own |= {"120 HU of noise": partial(noisy, spread=120)} if modality == "CT" else {}
    return {"as it is": lambda body: body} | {name.replace("_", " "): anatomy[name] for name in names} | own


def poses(anatomy):
    turned, mirrored = anatomy["turned"], anatomy["mirrored"]
    yield from (partial(turned, quarters=n) for n in (1, 2, 3))
    yield mirrored
    for n in (1, 2, 3):  # here the header's right holds the liver or neither kidney, so no labels change places
        yield lambda body, n=n: turned(body._replace(image=body.image[..., ::-1], labels=body.labels[..., ::-1]), n)
    yield anatomy["upside_down"]


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--tests", nargs="+", default=list(TESTS), choices=list(TESTS))
    arguments = parser.parse_args()
    anatomy = read_alterations(arguments.data)
    clean, altered, lines = [], [], []
    print("| Scans | Change | Liver | Kidneys | Spleen |\n|---|---|---|---|---|")
    for folder in arguments.tests:
        modality = TESTS[folder]
        bodies = [anatomy["load"](path) for path in images(arguments.data, f"{folder}/*")]
        usual = None
        for name, change in alterations(anatomy, modality).items():
            rows = [score(change(body), modality, altered if usual else clean) for body in bodies]
            usual = usual or rows
            means = " | ".join(f"{mean:.1f}" for mean in np.mean([scores for scores, _ in rows], 0))
            false = " A false note on the pose." * any(note for _, note in rows)
            print(f"| `{folder}` | {name}{false} | {means} |", flush=True)
        posed = [
            (score(change(body), modality, altered), scores)
            for change in poses(anatomy)
            for body, (scores, _) in zip(bodies, usual, strict=True)
        ]
        loss = max(np.subtract(scores, own).max() for (own, _), scores in posed)
        lines.append(f"| `{folder}` | {sum(note for (_, note), _ in posed)} of {len(posed)} | {loss:.1f} |")
    print("\n| Scans | Wrong poses with a note | Most Dice lost |\n|---|---|---|", *lines, sep="\n")
    print("\n| Mark | Clean organs | All organs | Mean Dice | Lowest Dice |\n|---|---|---|---|---|")
    for mark in ("good", "fair", "poor", "not found"):
        if among := [100 * value for own, value in clean + altered if own == mark]:
            count = sum(own == mark for own, _ in clean)
            print(f"| {mark} | {count} of {len(clean)} | {len(among)} | {np.mean(among):.1f} | {min(among):.1f} |")


if __name__ == "__main__":
    main()
