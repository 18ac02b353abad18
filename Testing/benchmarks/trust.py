"""The bundled models on hard and irrelevant scans: ``python -m Testing.benchmarks.trust DATA``."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from OWTEngine import Scan, open_case, reconstruct, segment
from OWTEngine.evaluation.metrics import dice
from OWTEngine.organs import ORGANS
from OWTEngine.scans.scan import bounding_box
from Testing.benchmarks.data import beside, data_parser, images, labelled

NO_TUBES = [organ.name for organ in ORGANS[:13] if not organ.facts.tube]
VISITS = {
    "follow_up/hcc005_visit1": ("plain", "venous"),
    "follow_up/hcc005_visit2": ("arterial_late", "venous"),
    "follow_up/kits00000": ("plain", "late"),
    "unlabelled/hcc009_visit1": ("plain", "contrast"),
    "unlabelled/hcc009_visit2": ("plain", "contrast"),
}


def crop(scan, box):
    return Scan(scan.voxels[box], scan.grid.crop(box).affine)


def other_scanners(data):
    for name, groups in {"chaos_liver_only": [[1]], "totalseg_s0009": [[1], [2, 3], [4], [5]]}.items():
        ((scan, truth),) = labelled(data, f"ct_other/{name}")
        mask = segment(scan).mask.voxels
        scores = ", ".join(f"{100 * dice(np.isin(mask, g), np.isin(truth, g)):.1f}" for g in groups)
        yield f"`{name}`: Dice of {'liver, kidneys, spleen, pancreas' if groups[1:] else 'the liver'}", scores


def phases(data):
    for visit, names in VISITS.items():
        one, other = (
            segment(data / f"{visit}_{name}_image.nii.gz", "liver").measurements[0].volume_ml for name in names
        )
        change = f"{one:.0f} and {other:.0f} mL ({100 * (one / other - 1):+.1f}%)"
        yield f"`{visit.split('/')[1]}`: liver, {' and '.join(names).replace('_', ' ')}", change


def false_notes(data):
    notes = [" ".join(open_case(path, background=False).notes) for path in images(data, "**/*")]
    count = sum("header" in note or "child" in note for note in notes)
    yield "Unaltered scans of all folders, CT and MR, with a note on pose or size", f"{count} of {len(notes)}"


def invented(data):
    def count(scans, organs=NO_TUBES):
        results = [segment(scan, organs).mask.voxels.any() for scan in scans]
        return f"{sum(results)} of {len(results)}"

    paths = [*images(data, "no_organs/*"), beside(data, "files/nifti_not_orthonormal/ct.nii.gz")]
    yield "Chest and neck scans with any organ but a tube", count(paths)
    pelvises = []
    for scan, truth in labelled(data, "ct/test/*"):
        box = bounding_box((truth > 0) & (truth < 6), (round(20 / scan.grid.spacing[0]), 999, 999))
        pelvises.append(crop(scan, (slice(0, box[0].start), *box[1:])))
    yield "Test scans cropped to the pelvis with any organ but a tube", count(pelvises)
    for name, label in {"right_kidney": 2, "left_kidney": 3, "spleen": 4, "gallbladder": 7}.items():
        scans = [
            replace(scan, voxels=np.where(ndimage.binary_dilation(truth == label), -90, scan.voxels))
            for scan, truth in labelled(data, "ct/test/*")
        ]
        yield f"{name.replace('_', ' ').capitalize()} replaced by fat, and still reported", count(scans, name)


def lesions(data):
    kept, covered, errors = [], [], []
    for scan, truth in labelled(data, "ct/test/*"):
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


def main():
    data = data_parser(__doc__).parse_args().data
    print("| Check | Result |\n|---|---|")
    for check in (other_scanners, phases, false_notes, invented, lesions):
        for what, result in check(data):
            print(f"| {what} | {result} |", flush=True)


if __name__ == "__main__":
    main()
