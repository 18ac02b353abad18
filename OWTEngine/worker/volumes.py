"""Volumes that pass between the panel and the worker."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from OWTEngine.inference.case import Case
from OWTEngine.scans.limits import check_grid
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.values import stack
from OWTEngine.worker.mailbox import Mailbox, Reply

if TYPE_CHECKING:
    from OWTEngine.search.blending import Blend


def take_scan(mailbox: Mailbox, shape: list[int], dtype: str, affine: np.ndarray, modality: str | None) -> Scan:
    """The voxels in the mailbox, checked as a file's are."""
    with mailbox.read_voxels() as file:
        stored = np.fromfile(file, dtype).reshape(shape)
    mailbox.delete_voxels()
    scan = Scan(stored if dtype == "int16" else stack(stored, stored.shape), affine, modality)
    check_grid(scan.grid, Path("The scan"))
    return scan


def leave_picture(mailbox: Mailbox, case: Case) -> Reply:
    """Leave a library case's scan in the mailbox, or its reconstruction if the scan has gone, and describe it."""
    picture = case.scan_or_picture()
    with mailbox.write_voxels() as file:
        picture.voxels.tofile(file)
    return {
        "shape": picture.voxels.shape,
        "dtype": picture.voxels.dtype.name,
        "affine": picture.affine,
        "generated": case.scan is None,
    }


def blend_reply(blend: "Blend", weight: float, window: tuple[float, float]) -> Reply:
    """It is small enough to travel within the reply."""
    picture = blend.picture(weight, blend.grid)
    return {"voxels": picture.voxels, "affine": picture.affine, "window": window}
