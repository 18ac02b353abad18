"""Add scans to a library, and move a library to another model."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case, ModelLike, open_case
from OWTEngine.inference.model import Model, load_model
from OWTEngine.organs import BACKGROUND
from OWTEngine.scans.find import Source, find_scans
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.prefetch import prefetch
from OWTEngine.scans.scan import Scan
from OWTEngine.search.library import places_of, read_unchanged
from OWTEngine.search.pictures import thumbnail
from OWTEngine.search.places import conceal, fingerprint, reveal
from OWTEngine.search.signature import Signature, signature_of
from OWTEngine.search.store import Store
from OWTEngine.tokens.file import save_tokens

Progress = Callable[[int, int], object]  # scans done, and scans to do
Cancelled = Callable[[], bool]
Organs = list[tuple[str, Signature, bytes]]  # each organ's name, signature and thumbnail


@dataclass
class Report:
    added: int = 0  # scans that were encoded
    unchanged: int = 0
    duplicates: int = 0  # held already, under another name
    failures: dict[str, str] = field(default_factory=dict)  # path: reason
    cancelled: bool = False


def index(
    library: str | Path,
    paths: Iterable[str | Path],
    model: ModelLike = None,
    progress: Progress | None = None,
    cancelled: Cancelled | None = None,
) -> Report:
    """Add the scans in files and folder trees, making the library if there is none.

    Each case is kept as soon as it is done, so this can be cancelled, interrupted or killed, and run again. ``model``
    is for the scans of its own modality; others get the model that the library has for theirs, or the bundled one.
    """
    given = None if model is None else _scan_model(model)
    store, report = Store(library, create=True), Report()
    if given and store.models().get(given.description.modality) not in (None, given.description.hash):
        raise InputError(f"The library {library} was built with another model. Add --rebuild to move it to this one.")
    with store.transaction() as database:
        known = dict(database.execute("SELECT key, stamp FROM places"))
    stamps = {source: source.stamp() for source in find_scans(paths)}  # before reading: a file may be growing
    waiting = [source for source, now in stamps.items() if known.get(source.place) != now]
    report.unchanged = len(stamps) - len(waiting)

    for source, scan in _read(waiting, report, progress, cancelled):
        content, place = fingerprint(scan), (source.place, os.fsencode(conceal(source)), source.series)
        with store.transaction(write=True) as database:
            if held := _case_with(database, content):
                _place(database, held, *place, stamps[source])
                report.duplicates += 1
                continue
        try:
            case = open_case(scan, _model_for(store, scan, given), background=False)
        except InputError as error:
            report.failures[source.title] = str(error)
            continue
        organs = describe_organs(case)
        with store.transaction(write=True) as database:
            _place(database, add_case(store, database, content, case, organs), *place, stamps[source])
        report.added += 1

    if not report.cancelled:  # until now, a scan that was overwritten might still have turned up under another name
        with store.transaction(write=True) as database:
            database.execute("DELETE FROM cases WHERE note = '' AND id NOT IN (SELECT id FROM places)")
    store.tidy()
    return report


def rebuild(
    library: str | Path, model: ModelLike = None, progress: Progress | None = None, cancelled: Cancelled | None = None
) -> Report:
    """Encode the cases again with ``model``, or with today's bundled models. Notes and numbers stay.

    The library answers with its old model until every case of the modality is done, and a second run carries on.
    """
    store, report = Store(library), Report()
    for new in [_scan_model(name) for name in ([m.lower() for m in store.models()] if model is None else [model])]:
        key = new.description.modality, new.description.hash
        left = "FROM cases WHERE modality = ? AND id NOT IN (SELECT id FROM encodings WHERE model = ?)"
        with store.transaction() as database:
            rows = database.execute(f"SELECT id, fingerprint {left}", key).fetchall()
            sources = {_held_source(database, *row): row[0] for row in rows}
            (done,) = database.execute("SELECT count(*) FROM encodings WHERE model = ?", key[1:]).fetchone()
            report.unchanged += done
        for source, scan in _read(list(sources), report, progress, cancelled):
            case = open_case(scan, new, background=False)
            organs = describe_organs(case)
            with store.transaction(write=True) as database:
                if database.execute(f"SELECT id {left} AND id = ?", (*key, sources[source])).fetchone():
                    _encoding(store, database, sources[source], case, organs)
            report.added += 1
        with store.transaction(write=True) as database:
            if not database.execute(f"SELECT id {left}", key).fetchone():
                store.copy_model(new.description)
                database.execute("REPLACE INTO models VALUES (?, ?)", key)
                others = "id IN (SELECT id FROM cases WHERE modality = ?) AND model != ?"
                database.execute(f"DELETE FROM encodings WHERE {others}", key)
            elif not (report.failures or report.cancelled):
                raise InputError("Scans were added to the library while it was being rebuilt. Run --rebuild again.")
    store.tidy()
    return report


def describe_organs(case: Case) -> Organs:
    found = ((organ, signature_of(case, organ)) for organ in case.model.description.organs)
    return [(organ.name, one, thumbnail(case, organ, one.centre_ras)) for organ, one in found if one]


def add_case(store: Store, database: sqlite3.Connection, content: str, case: Case, organs: Organs) -> int:
    """Store a case within a write transaction, unless another process just has. Returns its number."""
    if held := _case_with(database, content):
        return held
    modality, model = case.model.description.modality, case.tokens.model
    database.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (modality, model))
    if not database.execute("SELECT * FROM models WHERE model = ?", (model,)).fetchone():
        raise InputError("The library moved to another model while scans were being added. Run `index` again.")
    added = database.execute("INSERT INTO cases (fingerprint, modality) VALUES (?, ?)", (content, modality))
    assert added.lastrowid
    _encoding(store, database, added.lastrowid, case, organs)
    return added.lastrowid


def _encoding(store: Store, database: sqlite3.Connection, number: int, case: Case, organs: Organs) -> None:
    model, groups = case.tokens.model, {name: one for name, one in case.tokens.groups.items() if name != BACKGROUND}
    store.copy_model(case.model.description)
    save_tokens(replace(case.tokens, groups=groups), store.token_file(number, model))
    database.execute("INSERT INTO encodings VALUES (?, ?)", (number, model))
    for name, signature, png in organs:
        facts = json.dumps([signature.volume_ml, signature.centre_ras, signature.cut_off])
        row = number, model, name, facts, signature.levels.astype("<f4").tobytes()
        added = database.execute("INSERT INTO organs VALUES (NULL, ?, ?, ?, ?, ?)", row)
        database.execute("INSERT INTO thumbnails VALUES (?, ?)", (added.lastrowid, png))


def _place(database: sqlite3.Connection, case: int, key: str, path: bytes, series: str | None, now: str) -> None:
    """Record where a case is, and forget the places that it has moved from."""
    for other, stored in database.execute("SELECT key, path FROM places WHERE id = ?", (case,)).fetchall():
        if stored == path or not os.path.exists(reveal(os.fsdecode(stored))):  # noqa: PTH110 (Path.exists can raise)
            database.execute("DELETE FROM places WHERE key = ?", (other,))
    database.execute("REPLACE INTO places VALUES (?, ?, ?, ?, ?)", (key, case, path, series, now))


def _case_with(database: sqlite3.Connection, content: str) -> int | None:
    row = database.execute("SELECT id FROM cases WHERE fingerprint = ?", (content,)).fetchone()
    return row and row[0]


def _scan_model(name: str | Path | Model) -> Model:
    if (model := load_model(name)).description.modality not in ("CT", "MR"):
        raise InputError(f"The model {model.description.name} is for pictures. Give a model for CT or MR.")
    return model


def _model_for(store: Store, scan: Scan, given: Model | None) -> Model:
    modality = guess_modality(scan, given.description.modality if given else None)
    if content := store.models().get(modality):
        return store.model(content)
    return given if given and given.description.modality == modality else load_model(modality.lower())


def _held_source(database: sqlite3.Connection, case: int, content: str) -> Source:
    def read(places: list[tuple[Path, str | None]]) -> Scan:
        if scan := read_unchanged(places, content):
            return scan
        raise InputError(
            f"The scan of case {case} has moved or changed, so the library keeps its old model. "
            "Index the scan's new place or remove the case, then rebuild again."
        )

    places = places_of(database, case)
    path, series = places[0] if places else (Path(f"case {case}"), None)
    return Source(path, series, (), str(case), partial(read, places))


def _read(
    sources: Sequence[Source], report: Report, progress: Progress | None, cancelled: Cancelled | None
) -> Iterator[tuple[Source, Scan]]:
    """The scans that can be read. The others go into the report."""
    if progress:
        progress(0, len(sources))
    for done, (source, scan) in enumerate(prefetch(sources), 1):
        if cancelled and cancelled():
            report.cancelled = True
            return
        if isinstance(scan, InputError):
            report.failures[source.title] = str(scan)
        else:
            yield source, scan
        if progress:
            progress(done, len(sources))
