"""A volume that the panel has sent."""

from pathlib import Path

import numpy as np

from OWTEngine.scans.limits import check_grid
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.values import stack
from OWTEngine.worker.mailbox import Mailbox


def take_scan(mailbox: Mailbox, shape: list[int], dtype: str, affine: np.ndarray, modality: str | None) -> Scan:
    """The voxels in the mailbox, checked as a file's are."""
    with mailbox.read_voxels() as file:
        stored = np.fromfile(file, dtype).reshape(shape)
    mailbox.delete_voxels()
    scan = Scan(stored if dtype == "int16" else stack(stored, stored.shape), affine, modality)
    check_grid(scan.grid, Path("The scan"))
    return scan
