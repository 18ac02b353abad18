"""A library of encoded cases: list them, note them, search them and open them."""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case, ScanLike, open_case
from OWTEngine.inference.model import Model
from OWTEngine.organs import BACKGROUND, Organ
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.search.places import fingerprint, reveal
from OWTEngine.search.ranking import Table
from OWTEngine.search.results import Entry, Match, Part
from OWTEngine.search.signature import LEVELS, WIDTH, Signature, signature_of
from OWTEngine.search.store import Store
from OWTEngine.tokens.file import is_token_file, load_tokens
from OWTEngine.tokens.groups import Tokens

_ALL = "all"
_NEAR_ZERO = 0.05  # a case this near may be the query itself


class Library:
    """An existing library. Keep it open: the first search for an organ reads its vectors, and later ones reuse them."""

    def __init__(self, folder: str | Path) -> None:
        self.store = Store(folder)
        self._tables: dict[tuple[str, str], tuple[object, np.ndarray, Table]] = {}
        self._encoded: WeakKeyDictionary[Case, Case] = WeakKeyDictionary()
        self._fingerprints: WeakKeyDictionary[Case, str] = WeakKeyDictionary()

    def __len__(self) -> int:
        with self.store.transaction() as database:
            return database.execute("SELECT count(*) FROM cases").fetchone()[0]

    def entries(self) -> list[Entry]:
        with self.store.transaction() as database:
            return [_entry(database, case) for (case,) in database.execute("SELECT id FROM cases ORDER BY id")]

    def entry(self, case: int) -> Entry:
        with self.store.transaction() as database:
            return _entry(database, case)

    def set_notes(self, notes: Mapping[int, str]) -> None:
        """Give cases, by number, a note or a diagnosis: all of them, or none if a number is wrong."""
        with self.store.transaction(write=True) as database:
            for case, note in notes.items():
                _entry(database, case)
                database.execute("UPDATE cases SET note = ? WHERE id = ?", (note, case))

    def remove(self, cases: Iterable[int]) -> None:
        """Erase what the library holds of these cases. Their scans are not touched."""
        with self.store.transaction(write=True) as database:
            for case in set(cases):
                _entry(database, case)
                database.execute("DELETE FROM cases WHERE id = ?", (case,))
        self.store.tidy()

    def model(self, modality: str) -> Model:
        """The library's own copy of its model for "CT" or "MR"."""
        if (content := self.store.models().get(modality)) is None:
            raise InputError(
                f"The library {self.store.folder} holds no {modality} scans, and CT is not compared with MR. "
                f"Index some {modality} scans first."
            )
        return self.store.model(content)

    def encode(
        self, query: ScanLike | Case, series: str | None = None, frame: int | None = None, modality: str | None = None
    ) -> Case:
        """The query as the library's model sees it. A case that the same model encoded is returned as it is.

        ``modality`` settles a scan whose values leave it in doubt.
        """
        if isinstance(query, str | Path):
            query = load_tokens(query) if is_token_file(query) else read_scan(query, series, frame)
        if isinstance(query, Scan):
            return open_case(query, self.model(modality or guess_modality(query)), background=False)
        if isinstance(query, Case):
            model = self.model(query.model.description.modality)
            if query.tokens.model == model.description.hash:
                return query
            if query.scan:
                if query not in self._encoded or self._encoded[query].tokens.model != model.description.hash:
                    self._encoded[query] = open_case(query.scan, model, background=False)
                return self._encoded[query]
        elif query.model in self.store.models().values():
            return Case(self.store.model(query.model), query)
        raise InputError("These tokens come from a model that the library does not use. Give the scan itself.")

    def search(
        self, query: ScanLike | Case, organs: str | Sequence[str] = _ALL, top: int = 5, farthest: bool = False
    ) -> list[Match]:
        """The cases that have every one of ``organs``, best first. "all" names the organs that the query has."""
        if top < 1:
            raise InputError(f"Cannot list {top} cases. Ask for 1 or more.")
        case = self.encode(query)
        model, signatures = case.tokens.model, signatures_of(case, organs)
        with self.store.transaction() as database:
            tables = [self._table(database, model, organ) for organ in signatures]
            cases = reduce(partial(np.intersect1d, assume_unique=True), (ids for ids, _ in tables))
            apart = np.array(
                [
                    table.distances(signature.steps)[np.searchsorted(ids, cases)]
                    for (ids, table), signature in zip(tables, signatures.values(), strict=True)
                ]
            )
            distances = np.sqrt(np.square(apart).mean(0))
            matches: list[Match] = []
            for row in np.argsort(-distances if farthest else distances, kind="stable"):
                number = int(cases[row])
                if distances[row] < _NEAR_ZERO and self._is_query(database, number, case):
                    continue
                parts = (_part(database, number, model, *pair) for pair in zip(signatures, apart[:, row], strict=True))
                matches.append(Match(_entry(database, number), round(float(distances[row]), 4), tuple(parts)))
                if len(matches) == top:
                    break
        return matches

    def open(self, case: int, with_scan: bool = True) -> Case:
        """A case from its stored tokens, with its scan if the file is still there and unchanged."""
        with self.store.transaction() as database:
            entry, places = _entry(database, case), places_of(database, case)
            content = _fingerprint_of(database, case)
        model = self.model(entry.modality)
        tokens = self._tokens(case, model.description.hash)
        scan = read_unchanged(places, content) if with_scan else None
        return Case(model, replace(tokens, sources=scan.sources) if scan else tokens, scan)

    def _is_query(self, database: sqlite3.Connection, case: int, query: Case) -> bool:
        if query.scan and query not in self._fingerprints:
            self._fingerprints[query] = fingerprint(query.scan)
        return self._fingerprints.get(query) == _fingerprint_of(database, case) or _same(
            self._tokens(case, query.tokens.model), query.tokens
        )

    def _tokens(self, case: int, model: str) -> Tokens:
        return load_tokens(self.store.token_file(case, model))

    def _table(self, database: sqlite3.Connection, model: str, organ: Organ) -> tuple[np.ndarray, Table]:
        key = model, organ.name
        state = database.execute("SELECT count(*), max(number) FROM organs WHERE model = ? AND organ = ?", key)
        if (now := state.fetchone()) != self._tables.get(key, (None,))[0]:
            ids, levels = read_levels(database, model, organ)
            self._tables[key] = now, ids, Table(levels)
        return self._tables[key][1:]


def signatures_of(case: Case, names: str | Sequence[str], which: str = "this scan") -> dict[Organ, Signature]:
    """The named organs, each of which must be in the scan, or for "all", those that are."""
    description = case.model.description
    every = [name.strip().casefold() for name in ([names] if isinstance(names, str) else names)] == [_ALL]
    organs = description.organs if every else description.select(names)
    if not organs or not organs[0].label:
        raise InputError("Only organs are compared, not the background. Name one or more organs, or all.")
    found = {organ: signature for organ in organs if (signature := signature_of(case, organ))}
    if not found or not (every or len(found) == len(organs)):
        missing = "organ" if every else " or ".join(organ.title for organ in organs if organ not in found)
        raise InputError(f"No {missing} was found in {which}. Choose an organ that is in view, or another scan.")
    return found


def read_levels(database: sqlite3.Connection, model: str, organ: Organ) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the cases that have the organ, in order, and its levels in each."""
    rows, key = "FROM organs WHERE model = ? AND organ = ? ORDER BY id", (model, organ.name)
    cases = np.array(database.execute(f"SELECT id {rows}", key).fetchall(), int).ravel()
    blobs = (np.frombuffer(blob, "<f4") for (blob,) in database.execute(f"SELECT levels {rows}", key))
    return cases, np.fromiter(blobs, np.dtype((np.float32, LEVELS * WIDTH)), len(cases)).reshape(-1, LEVELS, WIDTH)


def places_of(database: sqlite3.Connection, case: int) -> list[tuple[Path, str | None]]:
    """Each path and series under which a case was indexed."""
    rows = database.execute("SELECT path, series FROM places WHERE id = ? ORDER BY rowid", (case,))
    return [(reveal(os.fsdecode(path)), series) for path, series in rows]


def read_unchanged(places: Iterable[tuple[Path, str | None]], content: str) -> Scan | None:
    """The first of the places that still holds the scan with this fingerprint."""
    for path, series in places:
        with suppress(InputError):
            if fingerprint(scan := read_scan(path, series)) == content:
                return scan
    return None


def _entry(database: sqlite3.Connection, case: int) -> Entry:
    row = database.execute("SELECT modality, note FROM cases WHERE id = ?", (case,)).fetchone()
    if row is None:
        raise InputError(f"The library has no case {case}. List its cases to see their numbers.")
    places = places_of(database, case)
    present = [place for place in places if os.path.exists(place[0])]  # noqa: PTH110 (Path.exists can raise)
    path, series = (present or places)[0] if places else (None, None)
    return Entry(case, path, series, not present, row[0], row[1], tuple(places))


def _fingerprint_of(database: sqlite3.Connection, case: int) -> str:
    return database.execute("SELECT fingerprint FROM cases WHERE id = ?", (case,)).fetchone()[0]


def _part(database: sqlite3.Connection, case: int, model: str, organ: Organ, distance: float) -> Part:
    facts, png = database.execute(
        "SELECT facts, png FROM organs JOIN thumbnails USING (number) WHERE id = ? AND model = ? AND organ = ?",
        (case, model, organ.name),
    ).fetchone()
    volume, centre, cut_off = json.loads(facts)
    return Part(organ.name, round(float(distance), 4), volume, tuple(centre), tuple(cut_off), png)


def _same(stored: Tokens, query: Tokens) -> bool:
    """Whether these are the tokens of one scan in one place, but for rounding."""
    names = stored.groups.keys()
    return (
        names == query.groups.keys() - {BACKGROUND}
        and np.allclose(stored.grid.affine, query.grid.affine, atol=0.05)
        and all(
            ours.frame == theirs.frame and np.abs(ours.values - theirs.values).max() < 1.5 * ours.step
            for ours, theirs in ((stored.groups[name], query.groups[name]) for name in names)
        )
    )
