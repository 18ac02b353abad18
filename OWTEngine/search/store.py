"""A library's folder: ``library.sqlite``, a copy of each model under ``models``, and token files under ``tokens``.

Files are written and removed only inside a write transaction, before the rows that name them are committed. So a
killed process leaves at most a file that no row names, which the next ``tidy`` removes.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.files import atomic
from OWTEngine.inference.folder import Description
from OWTEngine.inference.model import Model, load_model

VERSION = 1  # of the tables, and of what signature.py computes
DATABASE = "library.sqlite"
_APPLICATION = int.from_bytes(b"OWTL")
_WAIT_SECONDS = 60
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


class Store:
    """Holds no connection between calls, so it can be used from any thread, and on a network share."""

    def __init__(self, folder: str | Path, create: bool = False) -> None:
        self.folder = Path(folder).absolute()
        if not (self.folder / DATABASE).is_file():
            if not create:
                raise InputError(f"{folder} is not a library. Give a library's folder, or build one with `index`.")
            self._start()
        with self.transaction(write=create) as database:
            kind, version = (database.execute(f"PRAGMA {n}").fetchone()[0] for n in ("application_id", "user_version"))
            if create and not (kind or version or (self.folder / "models").exists()):
                settings = f"PRAGMA application_id = {_APPLICATION}", f"PRAGMA user_version = {VERSION}"
                for statement in (*_TABLES.split(";"), *settings):
                    database.execute(statement)
            elif kind != _APPLICATION:
                raise self.damaged()
            elif version > VERSION:
                raise InputError(f"The library {folder} was made by a newer OWTEngine. Upgrade OWTEngine to use it.")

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

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Readers see whole cases only, and wait for no more than the moment of a commit."""
        if not (self.folder / DATABASE).is_file():
            raise self.damaged()
        try:
            with closing(sqlite3.connect(self.folder / DATABASE, _WAIT_SECONDS)) as database, database:
                database.execute("PRAGMA foreign_keys = ON")
                database.execute("PRAGMA secure_delete = ON")
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield database
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise self.damaged() from error
            raise InputError(
                f"Cannot use the library {self.folder}: {error}. Check that you can write there and that there is room."
            ) from error

    def damaged(self) -> InputError:
        return InputError(f"The library {self.folder} is damaged. Restore it from a copy, or index into a new folder.")

    def models(self) -> dict[str, str]:
        """The hash of the model in use for each modality."""
        with self.transaction() as database:
            return dict(database.execute("SELECT modality, model FROM models ORDER BY modality"))

    def model(self, content: str) -> Model:
        model = load_model(self._model_folder(content))
        if model.description.hash != content:
            raise self.damaged()
        return model

    def copy_model(self, description: Description) -> None:
        """Call within a write transaction."""
        if not (folder := self._model_folder(description.hash)).is_dir():
            with atomic(folder) as scratch:
                scratch.mkdir()
                for name in ("model.json", *description.graphs):
                    shutil.copyfile(description.folder / name, scratch / name)

    def token_file(self, case: int, model: str) -> Path:
        return self.folder / "tokens" / f"{case}-{model[:12]}.owt"

    def tidy(self) -> None:
        """Remove the files that no row names."""
        with self.transaction(write=True) as database:
            kept = {self.token_file(*row) for row in database.execute("SELECT id, model FROM encodings")}
            models = database.execute("SELECT model FROM models UNION SELECT model FROM encodings")
            kept |= {self._model_folder(model) for (model,) in models}
            for pattern in ("tokens/*-*.owt", "*/.partial-*", "models/" + "[0-9a-f]" * 12):
                for path in set(self.folder.glob(pattern)) - kept:
                    if path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink()

    def _model_folder(self, content: str) -> Path:
        return self.folder / "models" / content[:12]
