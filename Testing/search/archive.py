"""Scans and models for the search tests."""

import json
import shutil

import numpy as np

from OWTEngine.inference.folder import BUNDLED
from OWTEngine.scans.nifti import write_nifti
from OWTEngine.scans.scan import Scan

SIZES = {"small": 0.85, "usual": 1.0, "large": 1.1}


def stretched(scan, factor):
    """Another patient: the same one, wider or narrower."""
    return Scan(scan.voxels, np.diag([factor, factor, 1, 1]) @ scan.affine, "CT")


def save(scan, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_nifti(scan, path, "")
    return path


def other_model(folder, **changes):
    """The bundled CT model under another hash."""
    shutil.copytree(BUNDLED / "ct", folder)
    entries = json.loads((folder / "model.json").read_text()) | {"name": folder.name} | changes
    (folder / "model.json").write_text(json.dumps(entries))
    return folder


def names(results):
    return [getattr(one, "entry", one).path.name.split(".")[0] for one in results]
