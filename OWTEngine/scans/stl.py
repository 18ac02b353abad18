"""Organ surfaces as binary STL."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from OWTEngine.organs import Organ
from OWTEngine.scans.regions import regions_of
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.stored import LPS

_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_MARGIN = 4  # voxels round an organ, so that its surface closes even at the scan's edge


def write_stl(mask: Scan, path: Path, description: str, organs: Sequence[Organ]) -> None:
    """One closed surface for each organ, all in the one file, in LPS millimetres."""
    regions = regions_of(mask.voxels, organs).values()
    corners = np.concatenate([np.empty((0, 3, 3)), *(_surface(mask.grid.crop(box), inside) for box, inside in regions)])
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    triangles = np.zeros(len(corners), _TRIANGLE)
    triangles["corners"] = corners
    triangles["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    with path.open("wb") as file:
        file.write(f"{description}. SPACE=LPS".encode().ljust(80, b"\0") + len(triangles).to_bytes(4, "little"))
        file.write(triangles.tobytes())


def _surface(grid: Grid, inside: np.ndarray) -> np.ndarray:
    """Triangles, anticlockwise from outside."""
    from scipy.ndimage import gaussian_filter
    from skimage.measure import marching_cubes

    inside = np.pad(inside, _MARGIN)
    blurred = gaussian_filter(inside.astype(np.float32), 1.0)
    smooth = 2 * blurred - gaussian_filter(blurred, 1.0)  # a blur alone would shrink the organ
    # Smoothing rounds the steps off but moves no voxel's centre across the surface, so thin parts survive.
    level = np.where(inside, np.maximum(smooth, 0.52), np.minimum(smooth, 0.47))
    vertices, faces, *_ = marching_cubes(level, 0.5)
    lps = grid.to_ras(vertices.astype(float) - _MARGIN) @ LPS[:3, :3]
    return lps[faces if np.linalg.det(grid.affine) > 0 else faces[:, ::-1]]
