"""Thumbnails of organs, and the contact sheet of a search."""

from collections.abc import Sequence
from io import BytesIO

from PIL import Image, ImageDraw

from OWTEngine.inference.case import Case
from OWTEngine.inference.pictures import font, grey, plane, sheet
from OWTEngine.organs import Organ
from OWTEngine.search.library import signatures_of
from OWTEngine.search.results import Match
from OWTEngine.search.signature import outline_of

PIXELS = 128
_MARGIN = 1.15  # of the organ's field, so that a large organ fits too
_TILE = 224  # pixels
_FONT = 12  # pixels
_LETTERS = 30  # that fit over a tile


def thumbnail(case: Case, organ: Organ, centre: Sequence[float]) -> bytes:
    """A PNG of the organ's reconstruction: the axial slice through its centre, at one scale for all cases."""
    width_mm = _MARGIN * case.model.description.field_mm[organ.name]
    _, body = outline_of(case, organ)
    picture = case.picture([organ], plane(centre, width_mm, PIXELS, body=body))
    png = BytesIO()
    grey(picture.voxels[0], case.tokens.window).convert("L").save(png, "PNG", compress_level=1)
    return png.getvalue()


def contact_sheet(query: Case, matches: Sequence[Match], organs: str | Sequence[str]) -> Image.Image:
    """A row for each organ: the query, then the matches in order."""
    rows = []
    for organ, own in signatures_of(query, organs).items():
        tiles = [_tile(f"query: {organ.title}", thumbnail(query, organ, own.centre_ras), own.volume_ml, own.cut_off)]
        for match in matches:
            caption = f"#{match.entry.id} {match.entry.name}"
            if part := next((part for part in match.parts if part.organ == organ.name), None):
                lead = f"distance {part.distance:.3f}"
                tiles.append(_tile(caption, part.thumbnail, part.volume_ml, part.cut_off, lead, match.entry.note))
            else:
                tiles.append((short(f"not found in {caption}"), Image.new("RGB", (_TILE, _TILE))))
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
