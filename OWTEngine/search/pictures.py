"""Thumbnails of organs, and the contact sheet of a search."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw

from OWTEngine.inference.case import Case
from OWTEngine.inference.pictures import font, grey, plane, sheet
from OWTEngine.organs import Organ
from OWTEngine.search.results import Answer, Summary
from OWTEngine.search.signature import outline_of, signature_of
from OWTEngine.search.traits import lesions_within

PIXELS = 128
_MARGIN = 1.15  # of the organ's field, so that a large organ fits too
_TILE = 224  # pixels
_FONT = 12  # pixels
_LETTERS = 30  # that fit over a tile


def thumbnail(case: Case, organ: Organ) -> bytes:
    """A PNG of the organ's reconstruction, at one scale for all cases.

    It is the axial slice through the largest lesion, or else through the organ's centre.
    """
    signature = signature_of(case, organ)
    assert signature
    _, body = outline_of(case, organ)
    centre = np.array(signature.centre_ras)
    for lesion in lesions_within(case, organ)[:1]:
        up = body.steps[0] / body.spacing[0]
        centre += up * ((lesion.result.centre_ras - centre) @ up)
    width_mm = _MARGIN * case.model.description.field_mm[organ.name]
    picture = case.picture([organ], plane(centre, width_mm, PIXELS, body=body), sharp=False)
    png = BytesIO()
    grey(picture.voxels[0], case.tokens.window).convert("L").save(png, "PNG", compress_level=1)
    return png.getvalue()


def contact_sheet(query: Case, answer: Answer) -> Image.Image:
    """A row for each organ: the query, then the matches in order."""
    rows = []
    for own in answer.query:
        (organ,) = query.model.description.select([own.organ])
        alone = "Nothing in the library is near" * own.nothing_near
        tiles = [_tile(f"query: {own.title}", thumbnail(query, organ), own, "model-generated", alone)]
        for match in answer.matches:
            caption = f"#{match.entry.id} {match.entry.name}"
            if part := next((part for part in match.parts if part.organ == own.organ), None):
                far = ", far" * (own.nothing_near or not match.near)
                lead = f"distance {part.distance:.3f}{far}" + ", same patient" * match.same_patient
                tiles.append(_tile(caption, part.thumbnail, part, lead, match.entry.note))
            else:
                tiles.append((short(f"not found in {caption}"), Image.new("RGB", (_TILE, _TILE))))
        rows.append(tiles)
    return sheet(rows)


def _tile(caption: str, png: bytes, organ: Summary, lead: str, note: str = "") -> tuple[str, Image.Image]:
    tile = Image.open(BytesIO(png)).resize((_TILE, _TILE), Image.Resampling.BICUBIC).convert("RGB")
    draw = ImageDraw.Draw(tile)
    words = organ.why.split(", ")
    lines = [lead, ", ".join(words[:2]), *words[2:]]
    draw.text((4, 0), "\n".join(lines), "khaki", font(_FONT), spacing=1, stroke_width=1, stroke_fill="black")
    draw.text((4, _TILE - 20), short(note), "khaki", font(_FONT), stroke_width=1, stroke_fill="black")
    return short(caption), tile


def short(text: str) -> str:
    """One line that fits over a tile."""
    text = " ".join(text.encode(errors="replace").decode().split())
    return text if len(text) <= _LETTERS else text[: _LETTERS - 3] + "..."
