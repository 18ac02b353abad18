"""The bundled models on hard, degraded and irrelevant scans: ``python -m Testing.benchmarks.trust``."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, stats

from OWTEngine import Scan, open_case, read_scan, reconstruct, segment
from OWTEngine.evaluation.metrics import dice
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, bounding_box
from Testing.shared import DATA

RANDOM = np.random.default_rng(0)


def labelled(pattern):
    for path in sorted(DATA.glob(f"{pattern}_image.nii.gz")):
        yield read_scan(path), read_scan(str(path).replace("_image", "_label")).voxels


def crop(scan, box):
    return Scan(scan.voxels[box], scan.grid.crop(box).affine)


def thick(scan, millimetres):
    factor = millimetres / scan.grid.spacing[0]
    grid = Grid((int(len(scan.voxels) / factor), *scan.voxels.shape[1:]), scan.affine @ np.diag([1, 1, factor, 1]))
    return Scan(resample(scan, grid), grid.affine)


def noisy(scan, hu):
    return replace(scan, voxels=scan.voxels + (scan.voxels > -125) * RANDOM.normal(0, hu, scan.voxels.shape))


def blurred(scan, millimetres):
    return replace(scan, voxels=ndimage.gaussian_filter(scan.voxels * 1.0, millimetres / scan.grid.spacing))


DEGRADED = {
    "as it is": lambda scan: scan,
    "10 mm slices": lambda scan: thick(scan, 10),
    "20 mm slices": lambda scan: thick(scan, 20),
    "40 HU of noise": lambda scan: noisy(scan, 40),
    "120 HU of noise": lambda scan: noisy(scan, 120),
    "5 mm of blur": lambda scan: blurred(scan, 5),
}


def degraded():
    print("| `ct/test` | Mean Dice | Mean quality | Organs not found |\n|---|---|---|---|")
    found = []
    for name, change in DEGRADED.items():
        rows = []
        for scan, truth in labelled("ct/test/*"):
            case = open_case(change(scan), "ct", background=False)
            mask = case.mask(case.model.description.organs, grid=scan.grid).voxels
            rows += [(dice(mask == r.label, truth == r.label), r.quality, r.mark) for r in segment(case).measurements]
        here = [row for row in rows if row[1] is not None]
        scores = f"{100 * np.mean([r[0] for r in rows]):.1f} | {np.mean([r[1] for r in here]):.3f}"
        print(f"| {name} | {scores} | {len(rows) - len(here)} of {len(rows)} |")
        found += here
    scores, qualities, marks = map(np.array, zip(*found, strict=True))
    print(
        f"\nRank correlation of quality and Dice: {stats.spearmanr(scores, qualities)[0]:.2f} ({len(found)} organs)\n"
    )
    print("| Mark | Organs | Mean Dice | Lowest Dice |\n|---|---|---|---|")
    for mark in sorted(set(marks)):
        among = 100 * scores[marks == mark]
        print(f"| {mark} | {len(among)} | {among.mean():.1f} | {among.min():.1f} |")


def other_scanners():
    for name, groups in {"chaos_liver_only": [[1]], "totalseg_s0009": [[1], [2, 3], [4], [5]]}.items():
        ((scan, truth),) = labelled(f"ct_other/{name}")
        mask = segment(scan).mask.voxels
        scores = ", ".join(f"{100 * dice(np.isin(mask, g), np.isin(truth, g)):.1f}" for g in groups)
        yield f"`{name}`: Dice of {'liver, kidneys, spleen, pancreas' if groups[1:] else 'the liver'}", scores
    for visit in (1, 2):
        paths = (DATA / f"unlabelled/hcc009_visit{visit}_{phase}_image.nii.gz" for phase in ("plain", "contrast"))
        plain, contrast = (segment(path, "liver").measurements[0].volume_ml for path in paths)
        change = f"{plain:.0f} and {contrast:.0f} mL ({100 * (plain / contrast - 1):+.1f}%)"
        yield f"`hcc009`, visit {visit}: liver without and with contrast", change


def invented():
    def count(scans, organs=None):
        results = [segment(scan, organs).mask.voxels.any() for scan in scans]
        return f"{sum(results)} of {len(results)}"

    paths = [*DATA.glob("no_organs/*.nii.gz"), DATA.parent / "files/nifti_not_orthonormal/ct.nii.gz"]
    yield "Chest and neck scans with any organ reported", count(paths)
    pelvises = []
    for scan, truth in labelled("ct/test/*"):
        box = bounding_box((truth > 0) & (truth < 6), (round(20 / scan.grid.spacing[0]), 999, 999))
        pelvises.append(crop(scan, (slice(0, box[0].start), *box[1:])))
    yield "Test scans cropped to the pelvis with any organ reported", count(pelvises)
    for name, label in {"right_kidney": 2, "left_kidney": 3, "spleen": 4}.items():
        scans = [
            replace(scan, voxels=np.where(ndimage.binary_dilation(truth == label), -90, scan.voxels))
            for scan, truth in labelled("ct/test/*")
        ]
        yield f"{name.replace('_', ' ').capitalize()} replaced by fat, and still reported", count(scans, name)


def lesions():
    kept, covered, errors = [], [], []
    for scan, truth in labelled("ct/test/*"):
        depth = ndimage.distance_transform_edt(truth == 1, scan.grid.spacing)
        offsets = np.moveaxis(np.indices(truth.shape), 0, -1) - np.unravel_index(depth.argmax(), truth.shape)
        lesion = np.linalg.norm(offsets * scan.grid.spacing, axis=-1) <= 7.5
        before = reconstruct(scan, "liver").voxels
        errors.append(np.sqrt(np.mean((before - scan.voxels)[(truth == 1) & (before > -125)] ** 2.0)))
        for contrast in (-40, 40):
            case = open_case(replace(scan, voxels=scan.voxels + contrast * lesion), background=False)
            kept.append((reconstruct(case, "liver").voxels - before)[lesion].mean() / contrast)
            covered.append((segment(case).mask.voxels[lesion] == 1).mean())
    yield (
        "15 mm liver lesion of ±40 HU: least contrast kept, least share inside the mask",
        f"{min(kept):.0%}, {min(covered):.0%}",
    )
    yield "Liver's group alone: RMS error where it draws labelled liver", f"{np.mean(errors):.1f} HU"


if __name__ == "__main__":
    print("| Check | Result |\n|---|---|")
    for check in (other_scanners, invented, lesions):
        for what, result in check():
            print(f"| {what} | {result} |", flush=True)
    print()
    degraded()
