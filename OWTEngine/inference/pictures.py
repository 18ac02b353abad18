"""Slices as pictures for people: the patient's left is on the right, the front or the head at the top."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from OWTEngine.inference.case import Case
from OWTEngine.organs import Organ
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid

_CAPTION = 20


def plane(centre: Sequence[float] | np.ndarray, millimetres: float, pixels: int, coronal: bool = False) -> Grid:
    """One square slice, axial or coronal, round a RAS point."""
    step = millimetres / pixels
    affine = np.eye(4)
    affine[:3, :3] = step * np.array([[-1, 0, 0], [0, 0, -1], [0, -1, 0]] if coronal else np.diag([-1, -1, 1]))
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
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    for row, tiles in enumerate(rows):
        for column, (caption, tile) in enumerate(tiles):
            page.paste(tile, (column * width, row * (height + _CAPTION) + _CAPTION))
            draw.text((column * width + 4, row * (height + _CAPTION) + 3), caption, "white", font)
    return page


def overview(case: Case, pixels: int = 256) -> Image.Image:
    """An axial and a coronal row: the scan, each organ's reconstruction, and the masks over the scan."""
    tokens, description = case.tokens, case.model.description
    organs = [organ for organ in description.organs if organ.name in tokens.groups]
    coarse = case.mask(organs, grid=tokens.grid).voxels
    index = (np.array(tokens.grid.shape) - 1) / 2
    rows = []
    for axis in (0, 1):
        # The slice that shows the most of the most organs.
        areas = [(coarse == organ.label).sum((1 - axis, 2)) for organ in organs]
        shown = np.sum([np.sqrt(area / max(area.max(), 1)) for area in areas], 0)
        centre = np.where(np.arange(3) == axis, shown.argmax(), index) if organs else index
        if axis and organs:
            centre[0] = np.flatnonzero(coarse.any((1, 2))).mean() if coarse.any() else index[0]
        view = plane(
            tokens.grid.to_ras(centre), (tokens.grid.spacing * tokens.grid.shape)[1:].max(), pixels, bool(axis)
        )
        scan = case.scan or case.picture(description.groups)
        base = grey(resample(scan, view, window=tokens.window)[0])
        tiles = [
            (f"{o.title} (model-generated)", grey(case.picture([o], view).voxels[0], tokens.window)) for o in organs
        ]
        masks = overlay(base, case.mask(organs, grid=view).voxels[0], organs)
        rows.append([("scan" if case.scan else "all groups (model-generated)", base), *tiles, ("masks", masks)])
    return sheet(rows)
