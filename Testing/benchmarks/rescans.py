"""Simulated second scans of one patient, and painted lesions with a known course."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from OWTEngine.scans.scan import Grid, Scan, bounding_box

_SUBSLICE_MM = 2.5
_FADE_MM = 30  # beyond an organ that grows, over which its neighbours give way
_PLAIN_HU = 40


@dataclass(frozen=True)
class Rescan:
    """How the second scan differs. What is not named here is drawn from ``seed``."""

    seed: int
    slice_mm: float = 5.0
    degrees: float = 8.0  # the most by which the patient is turned about each axis
    injection: float = 1.0  # times the enhancement
    cut: float = 0.0  # the part of the scan's length that is left off, at one end
    grow: tuple[int, float] | None = None  # a label, and the factor on its volume


def rescanned(scan: Scan, how: Rescan, labels: Scan | None = None) -> Scan:
    """The patient moved, turned and in another breath, on other slices, with other noise. Volumes stay."""
    random = np.random.default_rng(how.seed)
    grid = scan.grid
    centre = grid.corners().mean(0)
    size_mm = np.ptp(grid.corners(0.5), axis=0)
    pixel_mm = grid.spacing.min() * random.uniform(0.9, 1.1)
    parts = int(np.ceil(how.slice_mm / _SUBSLICE_MM))
    step = np.array([pixel_mm, pixel_mm, how.slice_mm / parts])
    counts = (size_mm * (1, 1, 1 - how.cut) / (pixel_mm, pixel_mm, how.slice_mm)).astype(int) * (1, 1, parts)
    start = -size_mm / 2 + step * random.random(3) + (0, 0, how.cut * size_mm[2] * (how.seed % 2))
    z, y, x = (
        np.float32(start[n] + step[n] * axis) for n, axis in zip((2, 1, 0), np.indices(counts[::-1]), strict=True)
    )

    # A breath, as shears, which bend organs and keep their volumes.
    for target, across, most_mm in ((z, y, 6), (z, x, 4), (y, z, 4), (x, y, 2)):
        target += random.uniform(-most_mm, most_mm) * np.sin(across / 60 + random.uniform(0, 2 * np.pi))
    turn = Rotation.from_euler("xyz", random.uniform(-how.degrees, how.degrees, 3), degrees=True).as_matrix()
    to_index = np.linalg.inv(scan.affine)
    index = np.tensordot(np.float32(to_index[:3, :3] @ turn)[::-1], np.array([x, y, z]), 1)
    index += np.float32(grid.to_index(centre))[:, None, None, None]
    if how.grow:
        _grow(index, labels.voxels == how.grow[0], grid.spacing, how.grow[1])

    air = float(scan.voxels.min())
    # The body goes on beyond the first scan's ends, where a turned slice may reach.
    voxels = ndimage.map_coordinates(scan.voxels, index, np.float32, order=1, mode="nearest")
    voxels = voxels.reshape(-1, parts, *voxels.shape[1:]).mean(1)
    noise = random.standard_normal(voxels.shape, np.float32) * (voxels > air + 1)
    if scan.modality == "MR":
        voxels = (voxels + 0.02 * voxels.std() * noise) * random.uniform(0.7, 1.4)
    else:
        voxels += (how.injection - 1) * np.maximum(voxels - _PLAIN_HU, 0) + random.uniform(5, 15) * noise
        voxels += random.uniform(-4, 4) * (voxels > air + 30)  # another scanner's calibration
    affine = np.diag([pixel_mm, pixel_mm, how.slice_mm, 1])
    affine[:3, 3] = centre + start + random.uniform(-80, 80, 3)
    return Scan(np.rint(np.maximum(voxels, air)).astype(np.int16), affine, scan.modality)


def _grow(index, organ, spacing, factor):
    """Change where each point is read from, so that the organ swells evenly about its centre."""
    centre = np.float32(ndimage.center_of_mass(organ))[:, None, None, None]
    away_mm = ndimage.distance_transform_edt(~organ[::2, ::2, ::2], 2 * spacing)
    weight = ndimage.map_coordinates(np.clip((_FADE_MM + 10 - away_mm) / _FADE_MM, 0, 1), index / 2, np.float32, 1)
    index += (factor ** (-1 / 3) - 1) * weight * (index - centre)


def abdomen(scan: Scan, labels: Scan) -> tuple[Scan, Scan]:
    """Only the slices within 40 mm of the liver, kidneys and spleen, which saves time."""
    margin = round(40 / scan.grid.spacing[0])
    box = (bounding_box(np.isin(labels.voxels, (1, 2, 3, 4)), margin)[0], *scan.grid.whole[1:])
    affine = scan.grid.crop(box).affine
    return tuple(replace(one, voxels=one.voxels[box], affine=affine) for one in (scan, labels))


@dataclass(frozen=True)
class Spot:
    """A lesion to paint: a slightly stretched ball."""

    centre: np.ndarray  # RAS
    diameters_mm: tuple[float, float]  # before and after; 0 where it is absent
    stretch: np.ndarray  # along each axis
    hu: float


def spots(liver: Scan, diameters_mm, seed) -> list[Spot]:
    """A place in the liver for each pair of diameters, as long as there is room."""
    random = np.random.default_rng(seed)
    depth_mm = ndimage.distance_transform_edt(liver.voxels, liver.grid.spacing)
    chosen = []
    for pair in diameters_mm:
        places = liver.grid.to_ras(np.argwhere(depth_mm > 0.45 * max(pair)))
        for other in chosen:
            apart_mm = 0.6 * (max(pair) + max(other.diameters_mm)) + 8
            places = places[np.linalg.norm(places - other.centre, axis=1) > apart_mm]
        if len(places):
            stretch = np.exp(random.uniform(-0.15, 0.15, 3))
            chosen.append(Spot(random.choice(places), pair, stretch / np.cbrt(stretch.prod()), -random.uniform(30, 70)))
    return chosen


def painted(scan: Scan, liver: Scan, lesions: list[Spot], when: int) -> Scan:
    """The scan with the lesions as they are before (0) or after (1)."""
    voxels = scan.voxels.astype(np.float32)
    for spot in lesions:
        if not (diameter_mm := spot.diameters_mm[when]):
            continue
        cube = np.diag([1.6 * diameter_mm] * 3 + [1])
        cube[:3, 3] = spot.centre
        box = scan.grid.box_round(Grid((1, 1, 1), cube))
        part = scan.grid.crop(box)
        offsets = part.to_ras(np.moveaxis(np.indices(part.shape), 0, -1)) - spot.centre
        depth_mm = diameter_mm / 2 - np.linalg.norm(offsets / spot.stretch, axis=-1)
        voxels[box] += spot.hu * np.clip(depth_mm / 4 + 0.5, 0, 1) * liver.voxels[box]
    return replace(scan, voxels=np.rint(voxels).astype(np.int16))
