"""Scans of clinical size, made from a small real one."""

import numpy as np

from OWTEngine.scans.read import read_scan
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan

SLICE_MM = {60: 5.0, 150: 2.5, 1500: 1.0}
SOURCES = {"CT": "ct/test/btcv27_image.nii.gz", "MR": "mr/test/chaos21_image.nii.gz"}


def clinical_scan(data, slices, modality="CT"):
    """512 x 512 x ``slices``, with noise. Past the real scan's end, its lowest third repeats, as legs."""
    small = read_scan(data / SOURCES[modality])
    values = np.where(small.voxels <= -125, -1000, small.voxels).astype(np.float32)  # BTCV's air is clipped
    step = SLICE_MM[slices] / small.grid.spacing[0]
    count = min(slices, int(len(values) / step))
    scale = np.diag([values.shape[2] / 512, values.shape[1] / 512, step, 1])
    scale[2, 3] = len(values) - 1 - (count - 1) * step
    grid = Grid((count, 512, 512), small.affine @ scale)
    real = resample(Scan(values, small.affine), grid).astype(np.int16)
    legs = np.pad(np.arange(count // 3), (slices - count, 0), "reflect")[: slices - count]
    voxels = real[np.concatenate([legs, np.arange(count)])]
    random = np.random.default_rng(0)
    for plane in voxels:
        plane += (12 * random.standard_normal(plane.shape, np.float32)).astype(np.int16)
    return Scan(np.abs(voxels) if modality == "MR" else voxels, grid.affine, modality)
