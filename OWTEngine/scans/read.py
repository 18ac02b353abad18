"""Open a scan."""

from pathlib import Path

import nibabel
import numpy as np

from OWTEngine.scans.scan import Scan


def read_scan(path: str | Path, series: str | None = None, frame: int | None = None) -> Scan:
    image = nibabel.Nifti1Image.from_filename(path)
    return Scan(np.asarray(image.dataobj).T, image.affine, sources=(Path(path),))
