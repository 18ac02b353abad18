"""Thumbnails of organs, and the contact sheet of a search."""

from collections.abc import Sequence
from io import BytesIO

from PIL import Image, ImageDraw

from OWTEngine.inference.case import Case
from OWTEngine.inference.pictures import font, grey, plane, sheet
from OWTEngine.organs import Organ
from OWTEngine.search.library import signatures_of
from OWTEngine.search.results import Match

PIXELS = 128
_MARGIN = 1.15  # of the organ's field, so that a large organ fits too
_TILE = 224  # pixels
_FONT = 12  # pixels
_LETTERS = 30  # that fit over a tile


def thumbnail(case: Case, organ: Organ, centre: Sequence[float]) -> bytes:
    """A PNG of the organ's reconstruction: the axial slice through its centre, at one scale for all cases."""
    width_mm = _MARGIN * case.model.description.field_mm[organ.name]
    picture = case.picture([organ], plane(centre, width_mm, PIXELS, body=case.tokens.grid))
    png = BytesIO()
    grey(picture.voxels[0], case.tokens.window).convert("L").save(png, "PNG", compress_level=1)
    return png.getvalue()


def contact_sheet(query: Case, matches: Sequence[Match], organs: str | Sequence[str]) -> Image.Image:
    """A row for each organ: the query, then the matches in order."""
    rows = []
    for row, (organ, own) in enumerate(signatures_of(query, organs).items()):
        tiles = [_tile(f"query: {organ.title}", thumbnail(query, organ, own.centre_ras), own.volume_ml, own.cut_off)]
        for match in matches:
            part = match.parts[row]
            entry = match.entry
            facts = part.thumbnail, part.volume_ml, part.cut_off, f"distance {part.distance:.3f}", entry.note
            tiles.append(_tile(f"#{entry.id} {entry.name}", *facts))
        rows.append(tiles)
    return sheet(rows)


def _tile(
    caption: str, png: bytes, volume: float, cut_off: Sequence[str], lead: str = "model-generated", note: str = ""
) -> tuple[str, Image.Image]:
    tile = Image.open(BytesIO(png)).resize((_TILE, _TILE), Image.Resampling.BICUBIC).convert("RGB")
    draw = ImageDraw.Draw(tile)
    draw.text((4, 0), f"{lead}, {volume:.0f} mL" + ("\ncut off" if cut_off else ""), "khaki", font(_FONT))
    draw.text((4, _TILE - 20), short(note), "khaki", font(_FONT))
    return short(caption), tile


def short(text: str) -> str:
    """One line that fits over a tile."""
    text = " ".join(text.encode(errors="replace").decode().split())
    return text if len(text) <= _LETTERS else text[: _LETTERS - 3] + "..."
