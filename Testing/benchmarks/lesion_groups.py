"""What the lesion group and the fine tokens do to a picture: ``python -m Testing.benchmarks.lesion_groups DATA``.

The lesions come from a painter that training never used. Every picture is drawn from a ``.owt`` file alone.
"""

import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage

from OWTEngine import Scan, encode, open_case, read_scan, reconstruct, save_tokens, segment
from OWTEngine.evaluation.metrics import dice
from OWTEngine.inference.layers import place
from Testing.benchmarks.clinical import clinical_scan
from Testing.benchmarks.data import beside, data_parser, images, labels_of, read_alterations
from Testing.benchmarks.timing import median_seconds

LIVER, LESION = 1, 14
TOTALSEGMENTATOR_LIVER = 5
CLEAR_MM = 6  # the rest of the liver lies further than this from a lesion


def stored(scan, folder, **options):
    """The case that the scan's token file gives, and the file's size in MB."""
    path = Path(folder) / "case.owt"
    save_tokens(open_case(scan, **options).tokens, path)
    return open_case(path), path.stat().st_size / 1e6


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors, dtype=float))))


def as_scan(voxels, spacing):
    return Scan(np.ascontiguousarray(np.rint(voxels), np.int16), np.diag([*(spacing[::-1] * (-1, -1, 1)), 1]), "CT")


def painted_lesions(data, folder):
    anatomy = read_alterations(data)
    print("| Scan | Lesion Dice | Contrast kept | Left without the group | Rest of the liver, RMS change |")
    print("|---|---|---|---|---|")
    for path in images(data, "ct/test/*"):
        clean = anatomy["load"](path)
        body = anatomy["metastases"](clean)
        case, _ = stored(as_scan(body.image, body.spacing), folder)
        whole = reconstruct(case).voxels
        healed = reconstruct(case, without="liver_lesions").voxels
        lesions = body.labels == LESION
        rest = (body.labels == LIVER) & (ndimage.distance_transform_edt(~lesions, body.spacing) > CLEAR_MM)
        contrast = (body.image - clean.image)[lesions].mean()
        kept, left = ((picture - clean.image)[lesions].mean() / contrast for picture in (whole, healed))
        found = dice(segment(case, "liver_lesions").mask.voxels > 0, lesions)
        name = path.name.partition("_")[0]
        print(f"| {name} | {100 * found:.0f} | {kept:.0%} | {left:.0%} | {rms((healed - whole)[rest]):.1f} HU |")


def sharpness(data, folder):
    source = beside(data, "files/ct_no_extension_jpeg2000")
    scan = read_scan(source / "series")
    labels = read_scan(next(source.glob("*.nii.gz")))
    liver = place(labels.voxels == TOTALSEGMENTATOR_LIVER, labels.grid, scan.grid)[1] > 0.5
    print("\n| 1 mm pixels | Liver RMS error | Token file |\n|---|---|---|")
    for sharp in (True, False):
        case, megabytes = stored(scan, folder, sharp=sharp)
        error = rms((reconstruct(case).voxels - scan.voxels.clip(*case.tokens.window))[liver])
        print(f"| {'With' if sharp else 'Without'} fine tokens | {error:.1f} HU | {megabytes:.1f} MB |")


def outlines(data):
    print("\n| Tokens from the reference label | Liver | Kidneys | Spleen |\n|---|---|---|---|")
    for modality in ("ct", "mr"):
        scores = []
        for path in images(data, f"{modality}/test/*"):
            labels = labels_of(path)
            mask = segment(encode(path, labels=labels)).mask.voxels
            scores.append([dice(np.isin(mask, own), np.isin(labels.voxels, own)) for own in ([1], [2, 3], [4])])
        print(f"| Lowest Dice, {modality}/test | {' | '.join(f'{100 * one:.1f}' for one in np.min(scores, 0))} |")


def timings(data, folder):
    """The engine's part. ``speed.py`` times a tick in the panel."""
    scan = clinical_scan(data, 150)
    case = open_case(scan)
    liver = case.model.description.organs[0]
    outline = case.result(liver).mask
    from_file, megabytes = stored(scan, folder)
    print(f"\n| 512 x 512 x 150, token file {megabytes:.1f} MB | Time |\n|---|---|")
    for name, action in {
        "Tokens from a corrected liver": lambda: case.with_outline(liver, outline),
        "The liver's picture, from the file": lambda: reconstruct(from_file, "liver"),
    }.items():
        print(f"| {name} | {1000 * median_seconds(action, 3):.0f} ms |")


def main():
    data = data_parser(__doc__).parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        painted_lesions(data, folder)
        sharpness(data, folder)
        outlines(data)
        timings(data, folder)


if __name__ == "__main__":
    main()
