"""A library's ``library.sqlite``: its tables, every query on them, and their migration."""

import hmac
import json
import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans.identity import conceal, reveal
from OWTEngine.search.files import Files
from OWTEngine.search.results import Entry, Place
from OWTEngine.search.signature import Signature
from OWTEngine.search.traits import Traits

VERSION = 2  # of the tables, and of what signature.py and traits.py compute
DATABASE = "library.sqlite"
_APPLICATION = int.from_bytes(b"OWTL")
_WAIT_SECONDS = 60  # for another process's write, the longest of which rewrites the whole file
# An "id" is a case's number, and a "model" is a model's hash. An encoding is one case as one model sees it.
_TABLES = """
CREATE TABLE models (modality TEXT PRIMARY KEY, model TEXT NOT NULL);
CREATE TABLE cases (
    id INTEGER PRIMARY KEY AUTOINCREMENT, fingerprint TEXT UNIQUE NOT NULL, modality TEXT NOT NULL,
    note TEXT NOT NULL DEFAULT '');
CREATE TABLE places (
    key TEXT PRIMARY KEY, id INTEGER NOT NULL REFERENCES cases ON DELETE CASCADE, path BLOB NOT NULL, series TEXT,
    stamp TEXT NOT NULL);
CREATE INDEX places_by_case ON places (id);
CREATE TABLE encodings (
    id INTEGER NOT NULL REFERENCES cases ON DELETE CASCADE, model TEXT NOT NULL, PRIMARY KEY (id, model));
CREATE TABLE organs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id INTEGER NOT NULL, model TEXT NOT NULL, organ TEXT NOT NULL,
    facts TEXT NOT NULL, levels BLOB NOT NULL, FOREIGN KEY (id, model) REFERENCES encodings ON DELETE CASCADE);
CREATE UNIQUE INDEX organs_by_case ON organs (id, model, organ);
CREATE INDEX organs_by_name ON organs (model, organ, id);
CREATE TABLE thumbnails (number INTEGER PRIMARY KEY REFERENCES organs ON DELETE CASCADE, png BLOB NOT NULL)
"""
# Version 1 lacked these, and left most names in DICOM paths readable. An organ without traits is one that it stored.
_LATER_TABLES = """
CREATE TABLE IF NOT EXISTS traits (
    number INTEGER PRIMARY KEY REFERENCES organs ON DELETE CASCADE, traits BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS vectors (
    model TEXT NOT NULL, name TEXT NOT NULL, id INTEGER NOT NULL, vector BLOB NOT NULL, UNIQUE (model, name, id),
    UNIQUE (id, model, name), FOREIGN KEY (id, model) REFERENCES encodings ON DELETE CASCADE);
CREATE TABLE IF NOT EXISTS patients (
    id INTEGER PRIMARY KEY REFERENCES cases ON DELETE CASCADE, digest TEXT NOT NULL, UNIQUE (digest, id));
CREATE TABLE IF NOT EXISTS salt (salt BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS masks (id INTEGER PRIMARY KEY REFERENCES cases ON DELETE CASCADE, stamp TEXT NOT NULL)
"""


class StoredOrgan(NamedTuple):
    name: str
    signature: Signature
    traits: Traits
    thumbnail: bytes  # a PNG


class Encoding(NamedTuple):
    """What the tables keep of one case as one model sees it."""

    organs: list[StoredOrgan]
    vectors: dict[str, np.ndarray]  # each group's tokens, for the paper's models alone


class Database(sqlite3.Connection):
    """The queries, within one transaction of a ``Store``. ``number`` is a case's, and ``model`` is a model's hash."""

    def models(self) -> dict[str, str]:
        """The model in use for each modality."""
        return dict(self.execute("SELECT modality, model FROM models ORDER BY modality"))

    def use_model(self, modality: str, model: str) -> None:
        """Answer with this model from now on, and forget how others saw the modality's cases."""
        self.execute("REPLACE INTO models VALUES (?, ?)", (modality, model))
        cases = "SELECT id FROM cases WHERE modality = ?"
        self.execute(f"DELETE FROM encodings WHERE id IN ({cases}) AND model != ?", (modality, model))

    def numbers(self) -> list[int]:
        return [number for (number,) in self.execute("SELECT id FROM cases ORDER BY id")]

    def entry(self, number: int) -> Entry:
        row = self.execute("SELECT modality, note FROM cases WHERE id = ?", (number,)).fetchone()
        if row is None:
            raise InputError(f"The library has no case {number}. List its cases to see their numbers.")
        modality, note = row
        places = self.places(number)
        present = [place for place in places if place.exists()]
        path, series = (present or places)[0] if places else (None, None)
        return Entry(number, path, series, not present, modality, note, tuple(places))

    def fingerprint(self, number: int) -> str:
        return self.execute("SELECT fingerprint FROM cases WHERE id = ?", (number,)).fetchone()[0]

    def fingerprints(self, modality: str) -> dict[int, str]:
        return dict(self.execute("SELECT id, fingerprint FROM cases WHERE modality = ? ORDER BY id", (modality,)))

    def case_with(self, fingerprint: str) -> int | None:
        row = self.execute("SELECT id FROM cases WHERE fingerprint = ?", (fingerprint,)).fetchone()
        return row and row[0]

    def add_case(self, fingerprint: str, modality: str) -> int:
        added = self.execute("INSERT INTO cases (fingerprint, modality) VALUES (?, ?)", (fingerprint, modality))
        assert added.lastrowid
        return added.lastrowid

    def set_note(self, number: int, note: str) -> None:
        self.entry(number)  # refuses a wrong number
        try:
            self.execute("UPDATE cases SET note = ? WHERE id = ?", (note, number))
        except UnicodeEncodeError as error:
            raise InputError("The note holds bytes that are not UTF-8. Set the terminal to UTF-8.") from error

    def notes(self) -> dict[int, str]:
        return dict(self.execute("SELECT id, note FROM cases WHERE note != ''"))

    def set_patient(self, number: int, key: str | None) -> None:
        """``key`` is ``Visit.patient``. Only its digest under this library's own salt is stored."""
        if key:
            if not self.execute("SELECT 1 FROM salt").fetchone():
                self.execute("INSERT INTO salt VALUES (?)", (secrets.token_bytes(32),))
            self.execute("REPLACE INTO patients VALUES (?, ?)", (number, self._salted(key)))

    def patients(self) -> dict[int, str]:
        """The digest of each case's patient, where there is one."""
        return dict(self.execute("SELECT id, digest FROM patients"))

    def has_patients(self) -> bool:
        return bool(self.execute("SELECT 1 FROM patients").fetchone())

    def cases_of(self, key: str | None, number: int | None) -> list[int]:
        """Those of the patient who has this key, or this case."""
        query = "SELECT id FROM patients WHERE digest IN (?, (SELECT digest FROM patients WHERE id = ?))"
        return [found for (found,) in self.execute(query, (key and self._salted(key), number))]

    def _salted(self, key: str) -> str | None:
        row = self.execute("SELECT salt FROM salt").fetchone()
        return row and hmac.digest(row[0], key.encode(), "sha256").hex()

    def mask_stamp(self, number: int) -> str | None:
        """Of the user's mask from which the case's tokens were made."""
        row = self.execute("SELECT stamp FROM masks WHERE id = ?", (number,)).fetchone()
        return row and row[0]

    def set_mask_stamp(self, number: int, stamp: str) -> None:
        self.execute("REPLACE INTO masks VALUES (?, ?)", (number, stamp))

    def remove(self, number: int) -> None:
        self.entry(number)  # refuses a wrong number
        self.execute("DELETE FROM cases WHERE id = ?", (number,))

    def places(self, number: int) -> list[Place]:
        """Each path and series under which a case was indexed, the oldest first."""
        rows = self.execute("SELECT path, series FROM places WHERE id = ? ORDER BY rowid", (number,))
        return [Place(reveal(os.fsdecode(path)), series) for path, series in rows]

    def stamps(self) -> dict[str, str]:
        """For the key of each place, the stamp that its files had when they were read."""
        return dict(self.execute("SELECT key, stamp FROM places"))

    def stamps_of(self, number: int) -> list[str]:
        return [stamp for (stamp,) in self.execute("SELECT stamp FROM places WHERE id = ?", (number,))]

    def set_place(self, number: int, key: str, place: Place, stamp: str) -> int | None:
        """Record where a case is, and forget where it has moved from. Returns the case that was there before."""
        self.entry(number)  # refuses a case that was removed meanwhile
        before = self.execute("SELECT id FROM places WHERE key = ?", (key,)).fetchone()
        path = os.fsencode(conceal(place.path))
        for other, stored in self.execute("SELECT key, path FROM places WHERE id = ?", (number,)).fetchall():
            if other != key and (stored == path or not Place(reveal(os.fsdecode(stored)), None).exists()):
                self.execute("DELETE FROM places WHERE key = ?", (other,))
        self.execute("REPLACE INTO places VALUES (?, ?, ?, ?, ?)", (key, number, path, place.series, stamp))
        return before and before[0]

    def encodings(self) -> set[tuple[int, str]]:
        """Each case's number, with each model that has encoded it."""
        return set(self.execute("SELECT id, model FROM encodings"))

    def encoded_by(self, model: str) -> list[int]:
        return [number for (number,) in self.execute("SELECT id FROM encodings WHERE model = ? ORDER BY id", (model,))]

    def of_version_1(self, model: str) -> set[int]:
        """The cases whose organs have no traits."""
        query = "SELECT id FROM organs WHERE model = ? AND number NOT IN (SELECT number FROM traits)"
        return {number for (number,) in self.execute(query, (model,))}

    def forget_encodings(self, number: int) -> None:
        self.execute("DELETE FROM encodings WHERE id = ?", (number,))

    def set_encoding(self, number: int, model: str, encoding: Encoding) -> None:
        self.execute("DELETE FROM encodings WHERE id = ? AND model = ?", (number, model))
        self.execute("DELETE FROM masks WHERE id = ?", (number,))
        self.execute("INSERT INTO encodings VALUES (?, ?)", (number, model))
        for name, signature, traits, png in encoding.organs:
            facts = json.dumps([signature.volume_ml, signature.centre_ras, signature.cut_off])
            row = (number, model, name, facts, _packed(signature.levels))
            added = self.execute("INSERT INTO organs VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
            self.execute("INSERT INTO traits VALUES (?, ?)", (added, _packed(traits)))
            self.execute("INSERT INTO thumbnails VALUES (?, ?)", (added, png))
        for name, vector in encoding.vectors.items():
            self.execute("INSERT INTO vectors VALUES (?, ?, ?, ?)", (model, name, number, _packed(vector)))

    def state(self) -> object:
        """Changes whenever a case is added, encoded again or removed, or gets a patient."""
        # Organs come and go with their encoding, and counting them would take a tenth of a query.
        counts = "(SELECT count(*) FROM encodings), (SELECT count(*) FROM patients)"
        latest = "(SELECT max(rowid) FROM encodings), (SELECT max(number) FROM organs)"
        return self.execute(f"SELECT {counts}, {latest}").fetchone()

    def organs(self, model: str, organ: str) -> Iterable[tuple[int, bytes, bytes | None]]:
        """Each case that has the organ, in order: its number, and its levels and traits as little-endian float32."""
        tables = "organs LEFT JOIN traits USING (number)"
        query = f"SELECT id, levels, traits FROM {tables} WHERE model = ? AND organ = ? ORDER BY id"
        return self.execute(query, (model, organ))

    def token_vectors(self, model: str, name: str) -> tuple[list[int], np.ndarray]:
        """The cases that have the group, in order, and its tokens in each."""
        query = "SELECT id, vector FROM vectors WHERE model = ? AND name = ? ORDER BY id"
        rows = self.execute(query, (model, name)).fetchall()
        vectors = np.array([np.frombuffer(vector, "<f4") for _, vector in rows]) if rows else np.empty((0, 0))
        return [number for number, _ in rows], vectors

    def facts(self, number: int, model: str, organ: str) -> tuple[float, list[float], list[str]]:
        """Its volume, its centre, and the sides at which it is cut off."""
        query = "SELECT facts FROM organs WHERE id = ? AND model = ? AND organ = ?"
        volume, centre, cut_off = json.loads(self.execute(query, (number, model, organ)).fetchone()[0])
        return volume, centre, cut_off

    def thumbnail(self, number: int, model: str, organ: str) -> bytes:
        query = "SELECT png FROM organs JOIN thumbnails USING (number) WHERE id = ? AND model = ? AND organ = ?"
        return self.execute(query, (number, model, organ)).fetchone()[0]


def _packed(values: np.ndarray | Traits) -> bytes:
    return np.asarray(values, "<f4").tobytes()


class Store:
    """Holds no connection between calls, so it can be used from any thread, and on a network share."""

    def __init__(self, folder: str | Path, create: bool = False) -> None:
        self.folder = Path(folder).absolute()
        self.files = Files(self.folder)
        self._stuck_at_version_1 = False
        if not (self.folder / DATABASE).is_file():
            if not create:
                raise InputError(f"{folder} is not a library. Give a library's folder, or build one with `index`.")
            self._start()
        with self.transaction(write=create) as database:
            (kind,) = database.execute("PRAGMA application_id").fetchone()
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if create and not (kind or version or (self.folder / "models").exists()):
                settings = [f"PRAGMA application_id = {_APPLICATION}", f"PRAGMA user_version = {VERSION}"]
                for statement in [*_TABLES.split(";"), *_LATER_TABLES.split(";"), *settings]:
                    database.execute(statement)
            elif kind != _APPLICATION:
                raise self._damaged()
            elif version > VERSION:
                raise InputError(f"The library {folder} was made by a newer OWTEngine. Upgrade OWTEngine to use it.")
        if version == 1:
            try:
                self._migrate()
            except InputError:  # a library that cannot be written reads the same as it is
                self._stuck_at_version_1 = True

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Database]:
        """Readers see whole cases only, and wait for no more than the moment of a commit."""
        with self._connection() as database, database:
            if self._stuck_at_version_1 and not write:  # empty stand-ins, which last as long as the connection
                database.executescript(_LATER_TABLES.replace("CREATE TABLE", "CREATE TEMP TABLE"))
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield database

    def models(self) -> dict[str, str]:
        """The hash of the model in use for each modality."""
        with self.transaction() as database:
            return database.models()

    def tidy(self) -> None:
        """Remove the files that no row names."""
        with self.transaction(write=True) as database:
            self.files.keep_only(database.encodings(), database.models().values())

    def _start(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(not child.name.startswith((".", DATABASE)) for child in self.folder.iterdir()):
                raise InputError(f"{self.folder} holds other files. Give a new or empty folder for the library.")
            (self.folder / DATABASE).touch()
        except OSError as error:
            raise InputError(
                f"Cannot make a library at {self.folder}: {error.strerror}. Give a new or empty folder."
            ) from error

    def _migrate(self) -> None:
        """From version 1 to 2. The version changes last, so that a kill leaves the rest to the next process."""
        with self.transaction(write=True) as database:
            for statement in _LATER_TABLES.split(";"):
                database.execute(statement)
            for key, stored in database.execute("SELECT key, path FROM places").fetchall():
                path = os.fsencode(conceal(reveal(os.fsdecode(stored))))
                database.execute("UPDATE places SET path = ? WHERE key = ?", (path, key))
        with self._connection() as database:
            database.execute("VACUUM")  # writes every page anew, so that no old path stays in unused space
            database.execute(f"PRAGMA user_version = {VERSION}")

    @contextmanager
    def _connection(self) -> Iterator[Database]:
        if not (self.folder / DATABASE).is_file():
            raise self._damaged()
        try:
            with closing(sqlite3.connect(self.folder / DATABASE, timeout=_WAIT_SECONDS, factory=Database)) as database:
                database.execute("PRAGMA foreign_keys = ON")
                database.execute("PRAGMA secure_delete = ON")
                yield database
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise self._damaged() from error
            raise InputError(
                f"Cannot use the library {self.folder}: {error}. Check that you can write there and that there is room."
            ) from error

    def _damaged(self) -> InputError:
        return InputError(f"The library {self.folder} is damaged. Restore it from a copy, or index into a new folder.")
