"""Aligned slices of both scans, and an organ's surface coloured by how far it moved."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from OWTEngine.inference.pictures import grey, plane
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.studies.follow_up.organs import OrganPair
from OWTEngine.studies.follow_up.shapes import Shape, moved
from OWTEngine.studies.follow_up.surfaces import height_above
from OWTEngine.studies.follow_up.timepoint import Timepoint

type Colour = tuple[int, int, int]

PIXELS = 208
EARLIER: Colour = (86, 200, 255)  # outlines, told apart with any colour vision
LATER: Colour = (255, 190, 40)
INWARD: Colour = (33, 102, 212)
UNMOVED: Colour = (240, 240, 240)
OUTWARD: Colour = (208, 40, 30)
UNSEEN: Colour = (95, 95, 95)
FULL_MM = 10  # a movement that gets the full colour

_RAYS = 64  # across a picture of a surface
_SMOOTHING = 0.7  # cubes, so that the steps of slices do not show


def section(timepoint: Timepoint, centre: np.ndarray, millimetres: float, coronal: bool = False) -> np.ndarray:
    """(PIXELS ** 2, 3): the RAS points of a square slice through the body."""
    grid = plane(centre, millimetres, PIXELS, coronal, timepoint.case.tokens.grid)
    return grid.to_ras(np.indices(grid.shape).reshape(3, -1).T)


def inside(shapes: Sequence[Shape], points: np.ndarray) -> np.ndarray:
    """Which of a section's points lie in any of the shapes."""
    return np.logical_or.reduce([shape.filled(points) > 0.5 for shape in shapes] or [np.zeros(len(points), bool)])


def drawn(
    timepoint: Timepoint, points: np.ndarray, window: tuple[float, float], outlines: dict[Colour, np.ndarray]
) -> Image.Image:
    """A section, black beyond the scan, with an outline round each of some sets of its points."""
    pixels = np.array(grey(timepoint.values_at(points, beyond=window[0]).reshape(PIXELS, PIXELS), window))
    for colour, filled in outlines.items():
        filled = filled.reshape(PIXELS, PIXELS)
        pixels[ndimage.binary_dilation(filled) & ~filled] = colour
    return Image.fromarray(pixels)


def movement(pair: OrganPair, millimetres: float) -> list[Image.Image]:
    """The later organ from the front and from behind, coloured by its height above the earlier surface."""
    field = pair.after.field
    head, back, left = pair.after.axes
    ray_mm = millimetres / _RAYS
    depth_mm = float(field.grid.spacing[1])
    affine = np.eye(4)
    affine[:3, :3] = np.column_stack([left * ray_mm, -head * ray_mm, back * depth_mm])
    grid = Grid((field.grid.shape[1], _RAYS, _RAYS), affine)
    affine[:3, 3] = field.grid.corners().mean(0) - grid.corners().mean(0)
    solid = resample(Scan(ndimage.gaussian_filter(field.voxels, _SMOOTHING), field.affine), grid) - 0.5

    depths = np.array([_first_crossing(solid), len(solid) - 1 - _first_crossing(solid[::-1])])
    hit = np.isfinite(depths)
    if not hit.any():
        return [Image.new("RGB", (PIXELS, PIXELS))] * 2
    points = grid.to_ras(np.column_stack([depths[hit], np.argwhere(hit)[:, 1:]]))
    heights = np.full(depths.shape, np.nan)
    heights[hit] = height_above(pair.before, moved(points, np.linalg.inv(pair.alignment.rigid)))
    if not pair.after.whole:
        heights[hit] = np.where(pair.after.known(points), heights[hit], np.nan)
    shadow = np.array(Image.fromarray(solid.max(0)).resize((PIXELS, PIXELS), Image.Resampling.BICUBIC)) > 0
    front, behind = (_shaded(*view, shadow) for view in zip(depths * depth_mm / ray_mm, heights, strict=True))
    return [front, behind.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]


def _first_crossing(solid: np.ndarray) -> np.ndarray:
    """How far along the first axis each ray turns positive; NaN if it never does."""
    first = np.maximum((solid > 0).argmax(0), 1)[None]
    outside, within = (np.take_along_axis(solid, index, 0)[0] for index in (first - 1, first))
    return np.where(within > 0, first[0] - within / np.maximum(within - outside, 1e-6), np.nan)


def _shaded(depth: np.ndarray, heights: np.ndarray, shadow: np.ndarray) -> Image.Image:
    """``depth`` is in rays' widths, and NaN where a ray missed. ``shadow`` is the picture's pixels that are drawn."""
    slope = np.minimum(np.nan_to_num(np.hypot(*np.gradient(depth)), nan=3), 3)
    light = 0.45 + 0.55 / np.hypot(1, ndimage.gaussian_filter(slope, 0.6))
    heights = heights[*ndimage.distance_transform_edt(np.isnan(depth), return_distances=False, return_indices=True)]
    scale = np.array([INWARD, UNMOVED, OUTWARD]).T
    colours = np.stack([np.interp(heights, (-FULL_MM, 0, FULL_MM), channel) for channel in scale], -1)
    colours[np.isnan(heights)] = UNSEEN
    small = Image.fromarray((colours * light[..., None]).astype(np.uint8))
    return Image.fromarray(np.array(small.resize(shadow.shape, Image.Resampling.BICUBIC)) * shadow[..., None])
