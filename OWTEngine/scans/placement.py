"""Keep masks on their NIfTI scan, where programs put that scan in different places."""

import numpy as np

from OWTEngine.scans.formats import NIFTI, extension
from OWTEngine.scans.forms import Forms, agree
from OWTEngine.scans.scan import Grid, Scan


def slicer_affine(scan: Scan) -> np.ndarray:
    """For a result on its source's grid: the affine that makes it lie on the source in Slicer."""
    forms = _source_forms(scan)
    if forms is None or forms.in_slicer is None or agree(forms.in_slicer, scan.affine):
        return scan.affine
    return forms.in_slicer


def lay_on(grid: Grid, scan: Scan) -> Grid:
    """The grid of a mask, moved onto ``scan`` if the mask was saved where another program puts that scan."""
    if agree(grid.affine, scan.affine) or (forms := _source_forms(scan)) is None:
        return grid
    for affine in (forms.in_slicer, forms.sform, forms.qform):
        if affine is not None:
            corners = Grid(scan.voxels.shape, affine).to_index(grid.corners())
            on_voxels = np.abs(corners - np.rint(corners)).max() < 0.05
            if on_voxels and corners.min() > -0.5 and (corners.max(0) < np.subtract(scan.voxels.shape, 0.5)).all():
                return Grid(grid.shape, scan.affine @ np.linalg.solve(affine, grid.affine))
    return grid


def _source_forms(scan: Scan) -> Forms | None:
    if not scan.sources or not extension(scan.sources[0], NIFTI):
        return None
    from OWTEngine.scans.nifti import source_forms

    return source_forms(scan)
