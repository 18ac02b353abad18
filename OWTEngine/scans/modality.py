"""Tell CT from MR, and both from what no model here can read."""

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans.scan import Scan


def guess_modality(scan: Scan) -> str:
    """ "CT" or "MR", from the file's own word or else from the values. Anything else is refused."""
    if scan.modality in ("CT", "MR"):
        return scan.modality
    if scan.modality:
        raise InputError(f"This scan's modality is {scan.modality}. Give a CT or an MRI.")
    sample = scan.voxels[::2, ::4, ::4]
    return "CT" if np.mean(sample < -50) > 0.02 else "MR"
