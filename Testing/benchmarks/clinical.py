"""Scans of clinical size, made from a small real CT."""

import numpy as np

from OWTEngine.inference.demo import sample_scan
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan
from Testing.shared import DATA

SLICE_MM = {60: 5.0, 150: 2.5, 1500: 1.0}


def clinical_ct(slices):
    """512 x 512 x ``slices`` in HU, with noise. Past the real scan's end, its lowest third repeats, as legs."""
    path = DATA / "ct/train/btcv28_image.nii.gz"
    small = read_scan(path if path.exists() else sample_scan())
    hu = np.where(small.voxels <= -125, -1000, small.voxels).astype(np.float32)
    step = SLICE_MM[slices] / small.grid.spacing[0]
    count = min(slices, int(len(hu) / step))
    scale = np.diag([hu.shape[2] / 512, hu.shape[1] / 512, step, 1])
    scale[2, 3] = len(hu) - 1 - (count - 1) * step
    grid = Grid((count, 512, 512), small.affine @ scale)
    real = resample(Scan(hu, small.affine), grid).astype(np.int16)
    legs = np.pad(np.arange(count // 3), (slices - count, 0), "reflect")[: slices - count]
    voxels, random = real[np.concatenate([legs, np.arange(count)])], np.random.default_rng(0)
    for plane in voxels:
        plane += (12 * random.standard_normal(plane.shape, np.float32)).astype(np.int16)
    return Scan(voxels, grid.affine, "CT")
