"""A batch's review as one page that needs no network."""

import base64
from collections import Counter
from functools import partial
from pathlib import Path

from tqdm import tqdm

from OWTEngine.files import atomic, digest
from OWTEngine.organs import Organ
from OWTEngine.pages import load_template
from OWTEngine.scans.prefetch import listing_failure, prefetch
from OWTEngine.studies.preview import PIXELS, three_planes
from OWTEngine.studies.records import RECORDS, Record
from OWTEngine.studies.review import Entry, Review

PAGE = "review.html"
_TEMPLATE = Path(__file__).with_name("review.html.j2")
_PICTURES_VERSION = 1


def write_review(folder: str | Path | Review, overwrite: bool = False) -> Path:
    """Write ``review.html`` into a batch's folder. Only the scans whose masks have changed since the last are read."""
    review = folder if isinstance(folder, Review) else Review(folder)
    page = Record.load(review.folder / PAGE)
    if not overwrite:
        page.check_unedited()
    entries = review.entries()
    pictures, undrawn = _pictures(review, entries)
    template = load_template(_TEMPLATE)
    notes = Counter(entry.rows[0].get("notes") for entry in entries)
    text = template.render(
        entries=entries,
        organs=list({row["organ"]: Organ(row["organ"], row["label"]) for one in entries for row in one.rows}.values()),
        pictures=pictures,
        pixels=PIXELS,
        undrawn=undrawn,
        failures=review.failures(),
        notes=[*review.notes, *(note for note, count in notes.items() if note and count == len(entries))],
    )
    page.write(partial(Path.write_text, data=text, encoding="utf-8", errors="replace"), overwrite)
    return page.path


def _pictures(review: Review, entries: list[Entry]) -> tuple[dict[str, str], dict[str, str]]:
    """By name, each JPEG in base 64, and why the others could not be drawn."""
    folder = review.folder / RECORDS / "pictures"
    records = {entry.name: review.record(entry.name) for entry in entries}
    keys = {
        one.name: (_PICTURES_VERSION, records[one.name].scan, records[one.name].digest(), one.focus) for one in entries
    }
    paths = {name: folder / f"{digest(key)[:24]}.jpg" for name, key in keys.items()}
    for outdated in set(folder.glob("*.jpg")) - set(paths.values()):
        outdated.unlink()
    waiting = [entry for entry in entries if not paths[entry.name].exists()]
    readings = zip(waiting, prefetch(partial(review.read, entry.name) for entry in waiting), strict=True)
    undrawn: dict[str, str] = {}
    for entry, reading in tqdm(readings, "Drawing", len(waiting), unit="scan", disable=None):
        with listing_failure(undrawn, entry.name), atomic(paths[entry.name]) as scratch:
            picture = three_planes(reading.result()[1], records[entry.name].modality == "CT", entry.focus)
            picture.save(scratch, quality=75)
    drawn = {name: path for name, path in paths.items() if name not in undrawn}
    return {name: base64.b64encode(path.read_bytes()).decode() for name, path in drawn.items()}, undrawn
