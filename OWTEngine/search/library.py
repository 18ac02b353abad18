"""A library of encoded cases: list them, note them, search them and open them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case, ScanLike, open_case
from OWTEngine.inference.folder import Description
from OWTEngine.inference.model import Model
from OWTEngine.organs import BACKGROUND, Organ
from OWTEngine.scans.find import find_scans
from OWTEngine.scans.identity import fingerprint, stamp
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.search.ranking import Table, over_organs
from OWTEngine.search.results import Entry, Match, Place
from OWTEngine.search.signature import Signature, signature_of
from OWTEngine.search.store import Database, Store
from OWTEngine.tokens.file import is_token_file, load_tokens
from OWTEngine.tokens.groups import Tokens

_ALL = "all"
_NEAR_ZERO = 0.05  # a case this near may be the query itself
_SAME_PLACE_MM = 0.05  # formats store a scan's place to different precision
_SAME_TOKENS = 1.5  # in steps: processors may round a value to the next step


class Library:
    """An existing library. Keep it open: the first search for an organ reads its vectors, and later ones reuse them."""

    def __init__(self, folder: str | Path) -> None:
        self.store = Store(folder)
        self._tables: dict[tuple[str, str], tuple[object, np.ndarray, Table]] = {}
        self._encoded: WeakKeyDictionary[Case, Case] = WeakKeyDictionary()

    def __len__(self) -> int:
        with self.store.transaction() as database:
            return len(database.numbers())

    def entries(self) -> list[Entry]:
        with self.store.transaction() as database:
            return [database.entry(number) for number in database.numbers()]

    def entry(self, number: int) -> Entry:
        with self.store.transaction() as database:
            return database.entry(number)

    def set_notes(self, notes: Mapping[int, str]) -> None:
        """Give cases, by number, a note or a diagnosis: all of them, or none if a number is wrong."""
        with self.store.transaction(write=True) as database:
            for number, note in notes.items():
                database.set_note(number, note)

    def remove(self, numbers: Iterable[int]) -> None:
        """Erase what the library holds of these cases. Their scans are not touched."""
        with self.store.transaction(write=True) as database:
            for number in set(numbers):
                database.remove(number)
        self.store.tidy()

    def model(self, modality: str) -> Model:
        """The library's own copy of its model for "CT" or "MR"."""
        if (model := self.store.models().get(modality)) is None:
            raise InputError(
                f"The library {self.store.folder} holds no {modality} scans, and CT is not compared with MR. "
                f"Index some {modality} scans first."
            )
        return self.store.files.model(model)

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
            return Case(self.store.files.model(query.model), query)
        raise InputError("These tokens come from a model that the library does not use. Give the scan itself.")

    def search(
        self, query: ScanLike | Case, organs: str | Sequence[str] = _ALL, top: int = 5, farthest: bool = False
    ) -> list[Match]:
        """The cases whose ``organs`` are most like the query's, best first.

        A case must have each organ that is named. "all" adds the query's other organs but the tubes, and one of those
        that a case lacks counts as the worst of matches. At most ``top`` are listed, and with ``farthest`` they are the
        least similar. The query itself is left out.
        """
        if top < 1:
            raise InputError(f"Cannot list {top} cases. Ask for 1 or more.")
        case = self.encode(query)
        model = case.tokens.model
        signatures = signatures_of(case, organs)
        named, _ = choose_organs(case.model.description, organs)
        with self.store.transaction() as database:
            tables = {organ: self._table(database, model, organ) for organ in signatures}
            numbers = np.unique(np.concatenate([ids for ids, _ in tables.values()]))
            apart = np.full((len(numbers), len(tables)), np.nan)  # a row for each case, a column for each organ
            for column, (organ, (ids, table)) in enumerate(tables.items()):
                apart[np.searchsorted(numbers, ids), column] = table.distances(signatures[organ].steps)
            barred = np.isnan(apart[:, [organ in named for organ in tables]]).any(1)
            distances = over_organs(apart)

            matches: list[Match] = []
            order = np.argsort(-distances if farthest else distances, kind="stable")
            for row in order[~barred[order]]:
                number = int(numbers[row])
                if distances[row] < _NEAR_ZERO and self._is_query(database, number, case):
                    continue
                own = {organ.name: distance for organ, distance in zip(tables, apart[row], strict=True)}
                lacks = tuple(name for name in own if np.isnan(own[name]))
                parts = tuple(database.part(number, model, name, own[name]) for name in own if name not in lacks)
                matches.append(
                    Match(_checked_entry(database, number, case), round(float(distances[row]), 4), parts, lacks)
                )
                if len(matches) == top:
                    break
        return matches

    def open(self, number: int, with_scan: bool = True) -> Case:
        """A case from its stored tokens, with its scan if the file is still there and unchanged."""
        with self.store.transaction() as database:
            entry = database.entry(number)
            content = database.fingerprint(number)
        model = self.model(entry.modality)
        tokens = self.store.files.tokens(number, model.description.hash)
        scan = read_unchanged(entry.places, content) if with_scan else None
        return Case(model, replace(tokens, sources=scan.sources) if scan else tokens, scan)

    def _is_query(self, database: Database, number: int, query: Case) -> bool:
        with suppress(InputError):  # damaged tokens need not stop a search
            if _same(self.store.files.tokens(number, query.tokens.model), query.tokens):
                return True
        return query.scan is not None and fingerprint(query.scan) == database.fingerprint(number)

    def _table(self, database: Database, model: str, organ: Organ) -> tuple[np.ndarray, Table]:
        key = (model, organ.name)
        state = database.levels_state(*key)
        if key not in self._tables or self._tables[key][0] != state:
            numbers, levels = database.levels(*key)
            self._tables[key] = (state, numbers, Table(levels))
        return self._tables[key][1:]


def choose_organs(model: Description, names: str | Sequence[str]) -> tuple[tuple[Organ, ...], list[Organ]]:
    """The named organs, and the chosen ones, to which "all" adds any but the tubes, whose length is arbitrary."""
    given = names.split(",") if isinstance(names, str) else names
    others = [name for name in given if name.strip().casefold() != _ALL]
    named = model.select(others)
    if not given or not all(organ.label for organ in named):
        raise InputError("Only organs are compared, not the background. Name one or more organs, or all.")
    every = len(others) < len(given)
    return named, [organ for organ in model.organs if organ in named or (every and not organ.facts.tube)]


def signatures_of(case: Case, names: str | Sequence[str], which: str = "this scan") -> dict[Organ, Signature]:
    """Those of the chosen organs that the scan shows. It must show each one that is named."""
    named, chosen = choose_organs(case.model.description, names)
    found = {organ: signature for organ in chosen if (signature := signature_of(case, organ))}
    missing = " or ".join(organ.title for organ in named if organ not in found)
    if missing or not found:
        raise InputError(
            f"No {missing or 'organ to compare'} was found in {which}. Name one that is in view, or give another scan."
        )
    return found


def read_unchanged(places: Iterable[Place], content: str) -> Scan | None:
    """The first of the places that still holds the scan with this fingerprint."""
    for path, series in places:
        with suppress(InputError):
            if fingerprint(scan := read_scan(path, series)) == content:
                return scan
    return None


def _checked_entry(database: Database, number: int, query: Case) -> Entry:
    """A match's entry, without its path if another scan has been copied there since the library was indexed."""
    entry = database.entry(number)
    if entry.path is None or entry.missing:
        return entry
    stamps = set(filter(None, database.stamps_of(number)))
    asked = {file.resolve() for file in query.tokens.sources}
    for source in find_scans([entry.path]):
        # A stamp of version 1 holds only size and date. Trusting it saves reading every match of every search.
        if stamp(source) in stamps or (source.stamp() in stamps and source.files[0].resolve() not in asked):
            return entry
    for place in entry.places:
        if read_unchanged([place], database.fingerprint(number)):
            return replace(entry, path=place.path, series=place.series)
    return replace(entry, path=None, series=None, missing=True)


def _same(stored: Tokens, query: Tokens) -> bool:
    """Whether these are the tokens of one scan in one place, but for rounding."""
    names = stored.groups.keys()
    return (
        names == query.groups.keys() - {BACKGROUND}
        and np.allclose(stored.grid.affine, query.grid.affine, atol=_SAME_PLACE_MM)
        and all(
            ours.box == theirs.box and np.abs(ours.values - theirs.values).max() < _SAME_TOKENS * ours.step
            for ours, theirs in ((stored.groups[name], query.groups[name]) for name in names)
        )
    )
