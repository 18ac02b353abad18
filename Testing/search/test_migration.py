"""Libraries of version 1. Testing/released checks that they answer as they did."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from OWTEngine import InputError, Library, index, open_case, rebuild
from OWTEngine.inference.folder import describe
from OWTEngine.organs import ORGANS
from OWTEngine.search.question import what_it_lacks
from OWTEngine.search.signature import FEATURES, LEVELS
from OWTEngine.search.version1 import read_organ
from Testing.released.relocate import VALUES, copy_stored
from Testing.search.archive import other_model

QUERY = "query/phantom40_image.nii.gz"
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
    library = Library(stored / "library")
    assert [entry.note for entry in library.entries()] == [case["note"] for case in VALUES["library"]["cases"]]
    assert len(library.search(stored / QUERY)) == 5


def test_it_is_searched_by_the_tissue_that_its_tokens_hold(stored):
    library = Library(stored / "library")
    query = library.encode(stored / QUERY)
    before = {match.entry.id: match for match in library.search(query, "liver,spleen")}
    assert rebuild(stored / "library", stored / "model").added == len(before)
    for match in library.search(query, "liver,spleen"):
        old = before[match.entry.id]
        assert old.aspects["shape"] == pytest.approx(match.aspects["shape"], abs=0.02)
        assert "tissue" in old.aspects
        assert [part.mean_hu for part in old.parts] == pytest.approx([part.mean_hu for part in match.parts], abs=4)


@pytest.mark.parametrize(
    ("side", "areas", "fragment"),
    [("right", [0.2, 1, 0.9, 0.3], False), ("top", [0.4, 1, 0.96, 0.58], False), ("top", [0.1, 0.5, 0.9, 1], True)],
)
def test_a_liver_that_lost_only_an_edge_is_no_fragment(side, areas, fragment):
    levels = np.zeros((LEVELS, FEATURES + 20), "<f4")
    levels[6:10, 0] = areas
    levels[:10, -1] = 1
    _, traits = read_organ(ORGANS[0], levels.tobytes(), 1500, [side], (-125, 275), True)
    assert traits.fragment == fragment


@pytest.mark.parametrize("options", [{"organs": "gallbladder"}, {"by": "lesions"}, {"phase": "portal"}])
def test_what_it_lacks_is_refused_with_the_remedy(stored, options):
    library = Library(stored / "library")
    query = library.open(1, with_scan=False)
    with pytest.raises(InputError, match="--rebuild") as refusal:
        library.search(query, **options)
    assert str(stored / "library") in str(refusal.value)


def test_a_rebuild_is_suggested_for_an_earlier_bundled_model_and_not_for_the_users_own(stored):
    earlier = open_case(stored / "ct.owt").model.description
    assert "liver lesions" in str(what_it_lacks(stored, earlier))
    assert what_it_lacks(stored, describe(stored / "model")) is what_it_lacks(stored, describe("ct")) is None


def test_a_users_own_model_outlasts_a_move_to_the_bundled_one(stored):
    library = Library(stored / "library")
    library.remove([2, 3, 4, 5])
    with pytest.raises(InputError, match="holds no MR"):
        rebuild(stored / "library", "mr")
    (note,) = rebuild(stored / "library").notes
    assert library.model("CT").description.hash == describe("ct").hash
    assert not rebuild(stored / "library", note.partition("--model ")[2]).failures
    assert library.model("CT").description.hash == describe(stored / "model").hash


def test_a_damaged_copy_of_the_users_model_is_not_replaced_unasked(stored):
    next((stored / "library/models").rglob("*.onnx")).write_bytes(b"")
    with pytest.raises(InputError, match="--model if the model is your own"):
        rebuild(stored / "library")


def test_it_says_that_it_cannot_set_a_patients_scans_apart(stored):
    library = Library(stored / "library")
    notes = library.answer(library.open(1, with_scan=False), "liver", patient="key").notes
    assert any("no patient IDs" in note and "--rebuild" in note for note in notes)


def test_rebuild_moves_it_to_another_model(stored):
    library = Library(stored / "library")
    entries = library.entries()
    assert rebuild(stored / "library", other_model(stored / "new")).added == len(entries)
    assert library.model("CT").description.name == "new"
    assert library.entries() == entries
    assert index(stored / "library", [stored / "archive"]).unchanged == len(entries)
