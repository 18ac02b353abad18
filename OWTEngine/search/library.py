"""A library of encoded cases: list them, note them, search them and open them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import dist
from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case, ScanLike, open_case
from OWTEngine.inference.model import Model
from OWTEngine.inference.phase import PHASES
from OWTEngine.organs import BACKGROUND
from OWTEngine.scans.find import find_scans
from OWTEngine.scans.identity import fingerprint, stamp
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.search.aspects import ALL, parse_aspects
from OWTEngine.search.catalogue import Catalogue
from OWTEngine.search.corrections import encode_again
from OWTEngine.search.matching import Matching
from OWTEngine.search.question import check_up_to_date, choose_phase, signatures_of, what_it_lacks
from OWTEngine.search.remarks import remarks
from OWTEngine.search.results import Answer, Entry, Match, Place
from OWTEngine.search.store import Database, Store
from OWTEngine.search.traits import case_phase, traits_of
from OWTEngine.tokens.file import is_token_file, load_tokens
from OWTEngine.tokens.groups import Tokens

_SAME_SHARE = 0.03  # a case this near in volume, in grain and in place may be the query itself
_SAME_CENTRE_MM = 3.0
_SAME_PLACE_MM = 0.05  # formats store a scan's place to different precision
_SAME_TOKENS = 1.5  # in steps: processors may round a value to the next step
_SHORT_WORD = 3  # letters. A longer word is also found within others, as "metasta" is
_LETTER = r"[0-9a-z\u00df-\u052f]"  # of the scripts that part their words with spaces: Latin, Greek and Cyrillic


class Library:
    """An existing library. Keep it open: the first search for an organ reads its vectors, and later ones reuse them."""

    def __init__(self, folder: str | Path) -> None:
        self.store = Store(folder)
        self._catalogues: dict[str, Catalogue] = {}  # by modality
        self._lock = Lock()
        self._fingerprints: WeakKeyDictionary[Scan, str] = WeakKeyDictionary()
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
        self,
        query: ScanLike | Case,
        series: str | None = None,
        frame: int | None = None,
        modality: str | None = None,
        labels: str | Path | None = None,
    ) -> Case:
        """The query as the library's model sees it. A case that the same model encoded is returned as it is.

        ``modality`` settles a scan whose values leave it in doubt. ``labels`` is a mask, or a batch folder that has
        one for this scan, whose outlines replace the model's.
        """
        if isinstance(query, str | Path) and is_token_file(query):
            query = load_tokens(query)
        elif isinstance(query, str | Path):
            with ThreadPoolExecutor(1) as loader:  # if this fails, it fails again when the model is used
                loader.submit(lambda: self.model(modality or min(self.store.models())).codec.warm_up(True))
                query = read_scan(query, series, frame)
        if isinstance(query, Scan):
            return encode_scan(query, self.model(modality or guess_modality(query)), labels)
        if labels:
            raise InputError("Tokens are collected from the scan, so a mask cannot change them. Give the scan itself.")
        if isinstance(query, Case):
            model = self.model(query.model.description.modality)
            if query.tokens.model == model.description.hash:
                return query
            if query.scan:
                if query not in self._encoded or self._encoded[query].tokens.model != model.description.hash:
                    self._encoded[query] = encode_again(query.scan, model, query)
                return self._encoded[query]
        elif query.model in self.store.models().values():
            return Case(self.store.files.model(query.model), query)
        raise InputError("These tokens come from a model that the library does not use. Give the scan itself.")

    def search(
        self,
        query: ScanLike | Case,
        organs: str | Sequence[str] = ALL,
        top: int = 5,
        farthest: bool = False,
        **options: Any,
    ) -> list[Match]:
        """The matches of ``answer``, which takes the same arguments."""
        return self.answer(query, organs, top, farthest, **options).matches

    def answer(
        self,
        query: ScanLike | Case,
        organs: str | Sequence[str] = ALL,
        top: int = 5,
        farthest: bool = False,
        *,
        by: str | Sequence[str] = ALL,
        where: str = "",
        phase: str | None = None,
        whole: bool = False,
        patient: str | None = None,
    ) -> Answer:
        """The cases whose ``organs`` are most like the query's, best first, and how unusual the query's are.

        A case must have each organ that is named; "all" adds the other organs that both have, but for the tubes. At
        most ``top`` are listed, and with ``farthest`` they are the least similar. ``by`` names one or more of "shape",
        "tissue" and "lesions". Only cases are listed whose note has every word of ``where``, whose contrast phase is
        ``phase`` (or the query's, for "same"), and with ``whole``, of which no fragment was compared.

        The query itself is left out. Up to ``top`` other scans of its patient follow the rest. ``patient`` is the
        ``Visit.patient`` of a query that was not read from DICOM here.
        """
        if top < 1:
            raise InputError(f"Cannot list {top} cases. Ask for 1 or more.")
        aspects = parse_aspects(by)
        case = self.encode(query)
        model = case.model.description
        check_up_to_date(self.store.folder, model, organs, aspects, phase is not None)
        wanted_phase = None if phase is None else choose_phase(phase, case)
        with self.catalogue(case.model) as catalogue:
            database = catalogue.database
            numbers = catalogue.numbers
            if case not in catalogue.known:
                catalogue.known[case] = self._find(catalogue, case, organs)
            itself = catalogue.known[case]
            patient = patient or (case.scan.visit.patient if case.scan else None)
            own = np.isin(numbers, database.cases_of(patient, itself))
            matching = Matching(catalogue, case, organs, aspects, own | (numbers == itself))

            listed = numbers != itself
            if where.strip():
                listed &= np.isin(numbers, _noted(database, where))
            if wanted_phase:
                phases = [catalogue.traits(organ).phase for organ in matching.organs]
                listed &= np.equal(phases, PHASES.index(wanted_phase)).any(0)
            order = matching.order(farthest, whole)
            rows = [row for kind in (~own, own) for row in order[(listed & kind)[order]][:top]]
            matches = [matching.match(row, _checked_entry(database, int(numbers[row]), case)) for row in rows]
            grouping = None
            if patient and catalogue.holds_version_1:
                grouping = "version 0.1.0 stored no patient IDs, which `index LIBRARY --rebuild` adds"
            elif not (patient or own.any()) and database.has_patients():
                grouping = "the query has no DICOM patient ID"
            standings = tuple(map(matching.standing, matching.organs))
        notes = remarks(case, standings, [] if farthest else matches, matching.aspects, aspects, grouping)
        outdated = what_it_lacks(self.store.folder, model)
        return Answer(matches, standings, matching.aspects, case_phase(case), notes, outdated)

    @contextmanager
    def catalogue(self, model: Model) -> Iterator[Catalogue]:
        """The model's cases as they are now, for one thread at a time."""
        description = model.description
        with self._lock, self.store.transaction() as database:
            held = self._catalogues.get(description.modality)
            if held is None or (held.model.hash, held.state) != (description.hash, database.state()):
                held = self._catalogues[description.modality] = Catalogue(database, description)
            held.database = database
            yield held

    def open(self, number: int, with_scan: bool = True) -> Case:
        """A case from its stored tokens, with its scan if the file is still there and unchanged."""
        with self.store.transaction() as database:
            entry = database.entry(number)
            content = database.fingerprint(number)
        model = self.model(entry.modality)
        tokens = self.store.files.tokens(number, model.description.hash)
        scan = read_unchanged(entry.places, content) if with_scan else None
        return Case(model, replace(tokens, sources=scan.sources) if scan else tokens, scan)

    def _find(self, catalogue: Catalogue, query: Case, organs: str | Sequence[str]) -> int | None:
        """The number of the case that is the query itself, by its tokens or else by its scan."""
        model = query.tokens.model
        organ, signature = next(iter(signatures_of(query, organs).items()))
        theirs = catalogue.traits(organ)
        grain = traits_of(query, organ).grain
        alike = np.isclose(theirs.volume_ml, signature.volume_ml, _SAME_SHARE)
        alike &= np.isclose(theirs.grain, grain, _SAME_SHARE) | np.isnan(theirs.grain)
        for number in catalogue.numbers[alike].tolist():
            _, centre, _ = catalogue.database.facts(number, model, organ.name)
            with suppress(InputError):  # damaged tokens need not stop a search
                if dist(centre, signature.centre_ras) < _SAME_CENTRE_MM and _same(
                    self.store.files.tokens(number, model), query.tokens
                ):
                    return number
        if query.scan and query.scan not in self._fingerprints:
            self._fingerprints[query.scan] = fingerprint(query.scan)
        return catalogue.database.case_with(self._fingerprints[query.scan]) if query.scan else None


def encode_scan(scan: Scan, model: Model, labels: str | Path | None = None) -> Case:
    """As a library needs it: quickly, without the background where that takes time."""
    if labels is None:
        return open_case(scan, model, background=False)
    from OWTEngine.studies.labels import open_labelled

    return open_labelled(scan, labels, model, background=False)


def _noted(database: Database, text: str) -> list[int]:
    """The cases whose note has every word of the text, in any case of letters."""
    notes = {number: _folded(note) for number, note in database.notes().items()}
    for word in _folded(text).split():
        pattern = re.escape(word)
        if word.isdecimal() or (word.isascii() and len(word) <= _SHORT_WORD):  # "B" is not in "bleeding"
            pattern = rf"(?<!{_LETTER}){pattern}(?!{_LETTER})"
        finds = re.compile(pattern).search
        notes = {number: note for number, note in notes.items() if word in note and finds(note)}
    return list(notes)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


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
        if stamp(source) in stamps or (
            source.stamp_of_version_1() in stamps and source.files[0].resolve() not in asked
        ):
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
