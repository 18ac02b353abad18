"""The sample CT's upper abdomen, on a finer grid and with painted lesions."""

import numpy as np
from scipy import ndimage

import OWTEngine
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan

CONTRAST_HU = 70


def with_lesions(chest, radii_mm=(18, 12), seed=0):
    """The scan, and where its lesions are."""
    grid = Grid((32, 192, 224), chest.affine @ [[0.5, 0, 0, 8], [0, 0.5, 0, 20], [0, 0, 0.3, 3], [0, 0, 0, 1]])
    voxels = resample(chest, grid) + np.random.default_rng(seed).normal(0, 10, grid.shape)
    free = OWTEngine.segment(Scan(voxels, grid.affine, "CT"), "liver").mask.voxels > 0
    free[[0, -1]] = False
    inside = np.zeros(grid.shape, bool)
    for radius in radii_mm:
        depth = ndimage.distance_transform_edt(free[:, ::2, ::2], grid.spacing * (1, 2, 2))
        centre = np.multiply(np.unravel_index(depth.argmax(), depth.shape), (1, 2, 2))
        axes = zip(np.indices(grid.shape, sparse=True), centre, grid.spacing, strict=True)
        distance = np.sqrt(sum(((index - middle) * mm) ** 2 for index, middle, mm in axes))
        inside |= distance < radius
        free &= distance > radius + 4
    return Scan((voxels - CONTRAST_HU * inside).astype(np.int16), grid.affine, "CT"), inside
