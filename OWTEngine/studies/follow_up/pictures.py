"""Aligned slices of both scans, and an organ's surface coloured by how far it moved."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from OWTEngine.inference.pictures import grey, plane
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid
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

_COARSER = 4  # a movement is measured at every so many pixels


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
    middle = field.grid.to_ras((np.array(field.grid.shape) - 1) / 2)
    head, back, left = pair.after.axes
    pixel_mm = millimetres / PIXELS
    depth_mm = float(field.grid.spacing[1])
    affine = np.eye(4)
    affine[:3, :3] = np.column_stack([left * pixel_mm, -head * pixel_mm, back * depth_mm])
    grid = Grid((field.grid.shape[1], PIXELS, PIXELS), affine)
    affine[:3, 3] = middle - grid.to_ras((np.array(grid.shape) - 1) / 2)
    solid = resample(field, grid) - 0.5

    views = [_first_crossing(solid), len(solid) - 1 - _first_crossing(solid[::-1])]
    sparse = np.indices((PIXELS // _COARSER,) * 2) * _COARSER + _COARSER // 2
    depths = np.array([depth[*sparse] for depth in views])
    hit = np.isfinite(depths)
    points = grid.to_ras(np.stack([depths, *np.broadcast_to(sparse[:, None], (2, *depths.shape))], -1)[hit])
    heights = np.full(depths.shape, np.nan)
    heights[hit] = height_above(pair.before, moved(points, np.linalg.inv(pair.alignment.rigid)))
    if not pair.after.whole:
        heights[hit] = np.where(pair.after.known(points), heights[hit], np.nan)
    front, behind = (_shaded(d * depth_mm / pixel_mm, *one) for d, *one in zip(views, heights, hit, strict=True))
    return [front, behind.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]


def _first_crossing(solid: np.ndarray) -> np.ndarray:
    """How far along the first axis each ray turns positive; NaN if it never does."""
    first = np.maximum((solid > 0).argmax(0), 1)[None]
    outside, within = (np.take_along_axis(solid, index, 0)[0] for index in (first - 1, first))
    return np.where(within > 0, first[0] - within / np.maximum(within - outside, 1e-6), np.nan)


def _shaded(depth: np.ndarray, heights: np.ndarray, hit: np.ndarray) -> Image.Image:
    """``depth`` is in pixels. ``heights`` is coarser, and has values where ``hit``."""
    if not hit.any():
        return Image.new("RGB", depth.shape)
    heights = heights[*ndimage.distance_transform_edt(~hit, return_distances=False, return_indices=True)]
    scale = np.array([INWARD, UNMOVED, OUTWARD]).T
    colours = np.stack([np.interp(heights, (-FULL_MM, 0, FULL_MM), channel) for channel in scale], -1)
    colours[np.isnan(heights)] = UNSEEN
    flat = Image.fromarray(colours.astype(np.uint8)).resize(depth.shape, Image.Resampling.BILINEAR)
    slope = np.nan_to_num(np.hypot(*np.gradient(depth)), nan=3)
    light = np.isfinite(depth) * (0.45 + 0.55 / np.hypot(1, ndimage.gaussian_filter(np.minimum(slope, 3), 1.5)))
    return Image.fromarray((np.array(flat) * light[..., None]).astype(np.uint8))
