"""Altered scans for the search benchmark."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan

AIR = -1024


def rescanned(scan, rng):
    """The patient moved by up to 40 mm and turned by up to 5 degrees, in 5 mm slices with 20 HU of noise.

    Returns the scan, and the matrix that takes a point of the old scan to the new one.
    """
    directions = rng.normal(size=(2, 3))
    axis, way = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    centre, motion = scan.grid.corners().mean(0), np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(axis * rng.uniform(2.5, 5), degrees=True).as_matrix()
    motion[:3, 3] = centre - motion[:3, :3] @ centre + way * rng.uniform(20, 40)
    floor = max(float(scan.voxels.min()), AIR)
    moved = Scan(np.maximum(scan.voxels, floor).astype(np.float32) - floor, motion @ scan.affine)
    corners, step = moved.grid.corners(), np.array([2, 2, 2.5])
    affine = np.diag([*step, 1])
    affine[:3, 3] = corners.min(0)
    columns, rows, depth = np.ceil(np.ptp(corners, axis=0) / step).astype(int).tolist()
    thin = resample(moved, Grid((depth // 2 * 2, rows, columns), affine))
    thick = thin.reshape(-1, 2, rows, columns).mean(1) + floor
    thick += 20 * rng.standard_normal(thick.shape, np.float32)
    affine[2, 2:] = 5, affine[2, 3] + 1.25
    return Scan(np.rint(thick).astype(np.int16), affine, "CT"), motion


def between(scan, bottom, top):
    """The slices of an axial scan that lie between two heights."""
    heights = scan.grid.to_ras(np.outer(np.arange(len(scan.voxels)), (1, 0, 0)))[:, 2]
    kept = np.flatnonzero((heights >= bottom) & (heights <= top))
    box = (slice(kept[0], kept[-1] + 1), *(slice(0, size) for size in scan.voxels.shape[1:]))
    return Scan(scan.voxels[box], scan.grid.crop(box).affine, scan.modality)


def heights_of(inside, grid, motion):
    """The lowest and the highest point of a mask after a motion."""
    heights = grid.to_ras(np.argwhere(inside)) @ motion[2, :3] + motion[2, 3]
    return heights.min(), heights.max()


def filled(scan, inside, values):
    """The scan with other values within a mask."""
    return Scan(np.where(inside, values, scan.voxels).astype(scan.voxels.dtype), scan.affine, "CT")


def centred(labels, label):
    """A reference mask on a 4 mm grid about its centroid."""
    inside, affine = labels.voxels == label, np.diag([4.0, 4, 4, 1])
    affine[:3, 3] = labels.grid.to_ras(np.argwhere(inside).mean(0)) - 200
    return resample(Scan(inside.astype(np.float32), labels.affine), Grid((100, 100, 100), affine)) > 0.5


def fatty(scan, liver, rng):
    """The liver 40 to 60 HU darker."""
    return _darkened(scan, liver, rng.uniform(40, 60))


def with_metastases(scan, liver, rng):
    """Four to twelve balls in the liver, 15 to 40 mm across and 40 to 60 HU darker."""
    spacing = scan.grid.spacing
    deep = np.argwhere(ndimage.distance_transform_edt(liver, spacing) > 10)
    places = np.argwhere(liver)
    balls = np.zeros_like(liver)
    for centre in rng.choice(deep, rng.integers(4, 13)):
        balls[liver] |= np.linalg.norm((places - centre) * spacing, axis=1) < rng.uniform(15, 40) / 2
    return _darkened(scan, balls, rng.uniform(40, 60))


def _darkened(scan, inside, hu):
    weight = ndimage.gaussian_filter(inside.astype(np.float32), 1.2 / scan.grid.spacing)
    return Scan(np.rint(scan.voxels - hu * weight).astype(np.int16), scan.affine, "CT")
