"""Libraries of version 1. Testing/released checks that they answer as they did."""

import sqlite3
from contextlib import closing

import pytest

from OWTEngine import Library, index, rebuild
from Testing.released.relocate import VALUES, copy_stored
from Testing.search.archive import other_model

NAMES = (b"MRN4410286", b"19610314", b"venous", b"portal", b"Removed_Patient")


@pytest.fixture
def stored(tmp_path):
    return copy_stored(tmp_path / "stored")


def readable(folder):
    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    return {name for name in NAMES if name in content}


@pytest.mark.parametrize("archive", ["archive", "unplugged"])
def test_opening_erases_the_names_and_keeps_the_paths(stored, archive):
    with closing(sqlite3.connect(stored / "library/library.sqlite")) as database:
        database.execute("PRAGMA secure_delete = OFF")
        database.execute("INSERT INTO places VALUES ('old', 1, ?, NULL, '')", (b"/Removed_Patient" * 2000,))
        database.commit()
        database.execute("DELETE FROM places WHERE key = 'old'")
        database.commit()
    assert readable(stored / "library") == set(NAMES)
    (stored / "archive").rename(stored / archive)
    library = Library(stored / "library")
    assert not readable(stored / "library")
    (stored / archive).rename(stored / "archive")
    assert [entry.path for entry in library.entries()] == [stored / case["path"] for case in VALUES["library"]["cases"]]


def test_a_library_that_cannot_be_written_still_opens(stored, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **more: connect(f"{path.as_uri()}?mode=ro", uri=True, **more))
    notes = [entry.note for entry in Library(stored / "library").entries()]
    assert notes == [case["note"] for case in VALUES["library"]["cases"]]


def test_rebuild_moves_it_to_another_model(stored):
    library = Library(stored / "library")
    entries = library.entries()
    assert rebuild(stored / "library", other_model(stored / "new")).added == len(entries)
    assert library.model("CT").description.name == "new"
    assert library.entries() == entries
    assert index(stored / "library", [stored / "archive"]).unchanged == len(entries)
