"""Organ surfaces as binary STL."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from OWTEngine.organs import Organ
from OWTEngine.scans.regions import regions_of
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.stored import LPS
from OWTEngine.scans.threads import in_threads

_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_MARGIN = 1  # voxels round an organ, so that its surface closes even at the scan's edge
_FULL = 2**11  # stands for 1: smoothing in 16-bit integers is several times quicker, and 16 of these still fit
_REACH = 2  # voxels, of one blur


def write_stl(mask: Scan, path: Path, description: str, organs: Sequence[Organ]) -> None:
    """One closed surface for each organ, all in the one file, in LPS millimetres."""
    regions = list(regions_of(mask.voxels, organs).values())
    surfaces = in_threads(lambda region: _surface(mask.grid.crop(region[0]), region[1]), regions)
    with path.open("wb") as file:
        file.write(f"{description}. SPACE=LPS".encode().ljust(80, b"\0"))
        file.write(sum(map(len, surfaces)).to_bytes(4, "little"))
        file.writelines(surface.data for surface in surfaces)


def _surface(grid: Grid, inside: np.ndarray) -> np.ndarray:
    """Triangles, anticlockwise from outside."""
    from skimage.measure import marching_cubes

    blurred = _blur(np.pad(inside, _MARGIN + 2 * _REACH) * np.uint16(_FULL))
    smooth = 2 * blurred[(slice(_REACH, -_REACH),) * 3] - _blur(blurred)  # a blur alone would shrink the organ
    # Smoothing rounds the steps off but moves no voxel's centre across the surface, so thin parts survive.
    inside = np.pad(inside, _MARGIN).view(np.uint8)
    level = smooth.view(np.int16).clip(
        inside * np.int16(0.52 * _FULL), inside * np.int16(_FULL) + np.int16(0.47 * _FULL)
    )
    vertices, faces, *_ = marching_cubes(level, _FULL / 2)
    lps = (grid.to_ras(vertices.astype(float) - _MARGIN) @ LPS[:3, :3]).astype(np.float32)
    corners = lps.take(faces if np.linalg.det(grid.affine) > 0 else faces[:, ::-1], axis=0)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    triangles = np.zeros(len(corners), _TRIANGLE)
    triangles["corners"] = corners
    triangles["normal"] = normals / np.sqrt(np.einsum("ij,ij->i", normals, normals))[:, None]
    return triangles


def _blur(values: np.ndarray) -> np.ndarray:
    """With the weights 1, 4, 6, 4, 1 along each axis, which have a standard deviation of one voxel. Sides lose 4."""
    for axis in range(3):
        before = (slice(None),) * axis
        for _ in range(2 * _REACH):
            values = values[(*before, slice(1, None))] + values[(*before, slice(-1))]
        values >>= 2 * _REACH
    return values
