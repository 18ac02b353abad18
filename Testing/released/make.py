"""Write ``stored/``: what users of release 0.1.0 have on their disks, and the values that the release got from it.

This runs on the code of that release alone. With commit bc9adbc checked out in RELEASE:

    PYTHONPATH=RELEASE python Testing/released/make.py

Every scan is a phantom, and the patients' names are characters from novels.
"""

import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np

import OWTEngine
from OWTEngine.inference.framed import FramedCodec
from OWTEngine.scans.body import prepare
from OWTEngine.scans.resample import resample
from OWTEngine.training.loop import Loop, Stopped
from OWTEngine.training.run import train
from Testing.phantoms import phantom, write_phantoms
from Testing.scans.dicom_writer import write_series
from Testing.training.tiny import tiny

ROOT = Path("/tmp/owt-0.1.0")  # the one path that the files name
SCAN_DATE = 1_700_000_000  # git keeps no dates, and a library or a batch knows a scan by its size and date
STOPPED_AFTER = 116  # of 120 steps
NOTES = {"large": "Cirrhosis, Child-Pugh B", "small": "Hämangiom; 2 cm\n=second line", "portal": "Cyst"}


def write_archive(folder):
    """Three NIfTI scans, and two DICOM series under folders that are named after their patients."""
    for name, seed, width in (("small", 20, 3.6), ("usual", 21, 4.0), ("large", 22, 4.4)):
        pair = write_phantoms(ROOT / "scratch", 1, seed, spacing=(6.0, width, width))
        folder.mkdir(exist_ok=True)
        shutil.move(pair / f"phantom{seed}_image.nii.gz", folder / f"{name}.nii.gz")
    write_series(phantom(23)[0], folder / "Quixote_Dulcinea" / "portal")
    # Release 0.1.0 hid the header's name only, so its library holds this record number and date as they are.
    write_series(
        phantom(24)[0],
        folder / "MRN4410286" / "19610314" / "Bovary Emma" / "venous",
        PatientName="Bovary^Emma",
        PatientID="MRN4410286",
        PatientBirthDate="19610314",
    )
    for path in folder.rglob("*"):
        os.utime(path, (SCAN_DATE, SCAN_DATE))


def write_tokens(name, arrays):
    """The bundled encoders know anatomy and not ellipsoids, so the phantom's labels say where its organs are."""
    scan, labels = phantom(30, shape=(8, 64, 64), spacing=(12.0, 4.0, 4.0))
    if name == "mr":
        scan = OWTEngine.Scan((scan.voxels + 120).clip(0), scan.affine, "MR")
    model = OWTEngine.load_model(name)
    grid = prepare(scan, model.framing)[0].grid

    def shares(_, image):
        masks = [OWTEngine.Scan(np.float32(labels.voxels == label), labels.affine) for label in range(1, 6)]
        fine = np.stack([resample(mask, grid) for mask in masks])
        return np.float32(fine[:, :, ::2, ::2] > 0.5)

    with mock.patch.object(FramedCodec, "_attend", shares):
        OWTEngine.save_tokens(OWTEngine.encode(scan, model), ROOT / f"{name}.owt")
    case = OWTEngine.open_case(ROOT / f"{name}.owt")
    result = OWTEngine.segment(case)
    arrays[f"{name}_affine"] = result.mask.affine
    arrays[f"{name}_mask"] = result.mask.voxels
    arrays[f"{name}_all"] = OWTEngine.reconstruct(case).voxels
    arrays[f"{name}_liver"] = OWTEngine.reconstruct(case, "liver").voxels
    return volumes(result)


def write_run_and_model(data):
    """``run`` is stopped shortly before its end, and ``model`` is what it gave when it was carried on."""
    preset = tiny("compact-ct", "schedule.validation=0")
    step = Loop.step

    def interrupted(loop, batches):
        losses = step(loop, batches)
        if loop.position.step == STOPPED_AFTER:
            signal.raise_signal(signal.SIGTERM)
        return losses

    with mock.patch.object(Loop, "step", interrupted), suppress(Stopped):
        train([data], ROOT / "scratch/run", preset)
    (ROOT / "run").mkdir()
    shutil.copy(ROOT / "scratch/run/checkpoint.safetensors", ROOT / "run")
    shutil.copytree(train([data], ROOT / "scratch/run", preset), ROOT / "model")


def write_library(query):
    assert OWTEngine.index(ROOT / "library", [ROOT / "archive"], ROOT / "model").added == 5
    library = OWTEngine.Library(ROOT / "library")
    numbers = {entry.path.name.split(".")[0]: entry.id for entry in library.entries()}
    library.set_notes({numbers[name]: note for name, note in NOTES.items()})
    cases = [
        {
            "id": entry.id,
            "path": entry.path.relative_to(ROOT).as_posix(),
            "note": entry.note,
            "volume_ml": volumes(OWTEngine.segment(library.open(entry.id, with_scan=False))),
        }
        for entry in library.entries()
    ]
    searches = {
        organs: [{"id": match.entry.id, "distance": match.distance} for match in library.search(query, organs)]
        for organs in ("liver", "spleen,kidneys", "all")
    }
    return {"cases": cases, "searches": searches}


def volumes(result):
    return {one.organ: one.volume_ml for one in result.measurements if one.found}


def main():
    ROOT.mkdir()
    arrays = {}
    values = {"root": ROOT.as_posix(), "scan_date": SCAN_DATE, "stopped_after": STOPPED_AFTER}
    values["tokens"] = {name: write_tokens(name, arrays) for name in ("ct", "mr")}
    write_archive(ROOT / "archive")
    query = write_phantoms(ROOT / "query", 1, 40) / "phantom40_image.nii.gz"
    write_run_and_model(write_phantoms(ROOT / "data", 3))
    result = OWTEngine.segment(query, model=ROOT / "model")
    arrays["model_mask"] = result.mask.voxels
    arrays["model_all"] = OWTEngine.reconstruct(query, model=ROOT / "model").voxels
    values["model"] = volumes(result)
    values["library"] = write_library(query)
    assert not OWTEngine.segment_many([ROOT / "archive"], ROOT / "batch", model=ROOT / "model").failures
    assert not OWTEngine.segment_many([ROOT / "archive/usual.nii.gz"], ROOT / "batch-bundled").failures

    shutil.rmtree(ROOT / "scratch")
    np.savez_compressed(ROOT / "recorded.npz", **arrays)
    (ROOT / "recorded.json").write_text(json.dumps(values, indent=1) + "\n")
    shutil.move(ROOT, Path(__file__).parent / "stored")


if __name__ == "__main__":
    main()
