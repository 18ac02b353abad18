"""The CT model's lesion candidates on real tumours: ``python -m Testing.benchmarks.lesions DATA [--model FOLDER]``.

``DATA`` holds ``lesions``, which labels them, and ``ct/test`` and ``ct_other``, which do not. A labelled lesion is
found if candidates cover a tenth of it, and a candidate is false if it touches none.
"""

import cc3d
import numpy as np
from scipy.spatial.distance import pdist

from OWTEngine import read_scan, segment
from OWTEngine.evaluation.metrics import dice
from Testing.benchmarks.data import data_parser, images, labels_of

LABEL = 14
LEAST_MM = 10


def pieces(mask):
    numbers, count = cc3d.connected_components(mask, connectivity=26, return_N=True)
    return [numbers == n for n in range(1, count + 1)]


def diameter(mask, spacing):
    """The longest in any slice, in millimetres."""
    slices = (np.argwhere(plane) * spacing[1:] for plane in mask[mask.any((1, 2))])
    return max(pdist(points).max(initial=0) for points in slices) + spacing[1:].mean()


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--model")
    arguments = parser.parse_args()

    def candidates(image):
        return segment(image, "liver,liver_lesions", arguments.model).mask.voxels == LABEL

    print(f"| Scan | Labelled mL | Drawn mL | Dice | Found, of {LEAST_MM} mm or more | False |\n" + "|---" * 6 + "|")
    rows = []
    for image in images(arguments.data, "lesions/*"):
        labels = labels_of(image)
        truth = labels.voxels == LABEL
        drawn = candidates(image)
        large = [one for one in pieces(truth) if diameter(one, labels.grid.spacing) >= LEAST_MM]
        found = sum(drawn[one].mean() >= 0.1 for one in large)
        false = sum(not truth[one].any() for one in pieces(drawn))
        rows.append((100 * dice(drawn, truth), found, len(large), false))
        name = image.name.partition("_image")[0]
        volumes = " | ".join(f"{mask.sum() * labels.grid.voxel_ml:.1f}" for mask in (truth, drawn))
        print(f"| `{name}` | {volumes} | {rows[-1][0]:.0f} | {found} of {len(large)} | {false} |")
    total, found, large, false = np.sum(rows, 0)
    print(f"| All | | | {total / len(rows):.1f} | {found:.0f} of {large:.0f} | {false / len(rows):.1f} a scan |\n")
    for image in [*images(arguments.data, "ct/test/*"), *images(arguments.data, "ct_other/*")]:
        voxel_ml = read_scan(image).grid.voxel_ml
        sizes = [f"{one.sum() * voxel_ml:.1f} mL" for one in pieces(candidates(image))]
        print(f"{image.name.partition('_image')[0]}: {len(sizes)} candidates", *sizes, sep=", ")


if __name__ == "__main__":
    main()
