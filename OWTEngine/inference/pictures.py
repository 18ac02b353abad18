"""Slices as pictures for people: the patient's left is on the right, the front or the head at the top."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from OWTEngine.inference.case import Case
from OWTEngine.inference.folder import BUNDLED
from OWTEngine.organs import Organ
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid

_CAPTION = 20
_MOST_ORGANS = 5  # that get a tile of their own in a row of the overview


def font(size: int) -> ImageFont.FreeTypeFont:
    """A font ``size`` pixels high that has Latin accents, Greek and Cyrillic, which Pillow's own lacks."""
    return ImageFont.truetype(BUNDLED / "font" / "DejaVuSans.ttf", size)


def plane(
    centre: Sequence[float] | np.ndarray,
    millimetres: float,
    pixels: int,
    coronal: bool = False,
    body: Grid | None = None,
) -> Grid:
    """One square slice, axial or coronal, round a RAS point.

    ``body`` is a model's grid, whose axes follow the anatomy. Without one, the patient lies as the header says.
    """
    head, back, left = body.steps / body.spacing[:, None] if body else np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]])
    affine = np.eye(4)
    affine[:3, :3] = millimetres / pixels * np.column_stack([left, -head, -back] if coronal else [left, back, head])
    affine[:3, 3] = centre - affine[:3, :2].sum(1) * (pixels - 1) / 2
    return Grid((1, pixels, pixels), affine)


def grey(values: np.ndarray, window: tuple[float, float] = (0, 1)) -> Image.Image:
    unit = np.clip((values.astype(np.float32) - window[0]) / (window[1] - window[0]), 0, 1)
    return Image.fromarray((255 * unit).round().astype(np.uint8)).convert("RGB")


def overlay(image: Image.Image, labels: np.ndarray, organs: Sequence[Organ]) -> Image.Image:
    """Tint each organ and draw its outline."""
    pixels = np.array(image, np.float32)
    for organ in organs:
        inside = labels == organ.label
        core = np.logical_and.reduce([np.roll(inside, shift, axis) for shift in (-1, 1) for axis in (0, 1)])
        pixels += (organ.colour - pixels) * (inside * np.where(core, 0.35, 1))[..., None]
    return Image.fromarray(pixels.round().astype(np.uint8))


def sheet(rows: Sequence[Sequence[tuple[str, Image.Image]]]) -> Image.Image:
    """Captioned tiles of one size, in rows."""
    width, height = rows[0][0][1].size
    page = Image.new("RGB", (width * max(map(len, rows)), (height + _CAPTION) * len(rows)))
    draw = ImageDraw.Draw(page)
    for row, tiles in enumerate(rows):
        for column, (caption, tile) in enumerate(tiles):
            page.paste(tile, (column * width, row * (height + _CAPTION) + _CAPTION))
            draw.text((column * width + 4, row * (height + _CAPTION) + 3), caption, "white", font(12))
    return page


def overview(case: Case, pixels: int = 256) -> Image.Image:
    """An axial and a coronal row: the scan, the largest organs' reconstructions, and all masks over the scan."""
    grid = case.tokens.grid
    window = case.tokens.window
    organs = [group for group in case.groups if group.label]
    coarse = case.mask(organs, grid=grid).voxels
    scan = case.scan or case.picture(case.groups)
    rows = []
    for axis in (0, 1):
        areas = {organ: (coarse == organ.label).sum((1 - axis, 2)) for organ in organs}
        centre = (np.array(grid.shape) - 1) / 2
        if coarse.any():
            centre[0] = np.flatnonzero(coarse.any((1, 2))).mean()
            # The slice that shows the most of the most organs.
            centre[axis] = np.sum([np.sqrt(area / max(area.max(), 1)) for area in areas.values()], 0).argmax()
        shown = Counter({organ: area[int(centre[axis])] for organ, area in areas.items()}).most_common(_MOST_ORGANS)
        section = plane(grid.to_ras(centre), (grid.spacing * grid.shape)[1:].max(), pixels, bool(axis), grid)
        base = grey(resample(scan, section, window=window)[0])
        tiles = [
            (f"{organ.title} (model-generated)", grey(case.picture([organ], section).voxels[0], window))
            for organ in organs
            if organ in dict(shown)
        ]
        masks = overlay(base, case.mask(organs, grid=section).voxels[0], organs)
        rows.append([("scan" if case.scan else "all groups (model-generated)", base), *tiles, ("masks", masks)])
    return sheet(rows)
