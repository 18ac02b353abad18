import os
import shutil
import sqlite3

import numpy as np
import pytest

from OWTEngine import InputError, Library, Scan, index, rebuild
from OWTEngine.scans.itk import write_nrrd
from OWTEngine.scans.visit import patient_key
from OWTEngine.search import indexing
from OWTEngine.search.names import Names
from Testing.benchmarks.search_kill import whole_cases
from Testing.faults import fail_once
from Testing.scans.dicom_writer import PATIENT_ID, write_series
from Testing.search.archive import names, other_model, save, stretched


def counts(report):
    return report.added, report.unchanged, report.duplicates, len(report.failures)


def test_unchanged_scans_are_not_read(library, scans, monkeypatch):
    monkeypatch.setattr(indexing, "fingerprint", None)
    assert counts(index(library.store.folder, [scans])) == (0, 3, 0, 0)


def test_copies_are_recognised_and_bad_files_reported(library, scans, chest, tmp_path):
    folder = tmp_path / "more"
    folder.mkdir()
    (folder / "broken.nii").write_bytes((scans / "usual.nii").read_bytes()[:9000])
    write_nrrd(Scan(chest.voxels.swapaxes(1, 2), chest.affine[:, [1, 0, 2, 3]]), folder / "copy.nrrd", "")
    save(Scan(chest.voxels[..., ::-1], chest.affine), folder / "mirrored.nii")
    report = index(library.store.folder, [folder, tmp_path / "nowhere.nii"])
    assert counts(report) == (1, 0, 1, 2)
    assert set(report.failures) == {str(folder / "broken.nii"), str(tmp_path / "nowhere.nii")}
    assert names(library.entries()) == ["large", "small", "usual", "mirrored"]


def test_a_note_follows_its_scan_and_not_its_name(tmp_path, chest):
    folder, scans = tmp_path / "library", tmp_path / "scans"
    index(folder, [save(chest, scans / "a.nii")])
    library = Library(folder)
    library.set_notes({1: "cirrhosis"})
    (scans / "a.nii").rename(scans / "b.nii")
    save(Scan(chest.voxels[:12], chest.affine), scans / "a.nii")
    assert counts(index(folder, [scans])) == (1, 0, 1, 0)
    assert [(e.name, e.note) for e in library.entries()] == [("b.nii", "cirrhosis"), ("a.nii", "")]
    for name, depth in (("a.nii", 10), ("b.nii", 11)):
        save(Scan(chest.voxels[:depth], chest.affine), scans / name)
    assert len(index(folder, [scans]).notes) == 2
    listed = [(e.name, e.note) for e in library.entries()]
    assert listed == [("case 1", "cirrhosis"), ("case 2", ""), ("a.nii", ""), ("b.nii", "")]


def test_cancel_keeps_what_is_done_and_search_works_meanwhile(tmp_path, scans, chest_case):
    folder, seen = tmp_path / "library", []

    def progress(done, total):
        seen.append((done, total, names(Library(folder).search(chest_case, "liver", by="shape")) if done else []))

    report = index(folder, [scans], progress=progress, cancelled=lambda: len(seen) == 3)
    assert report.cancelled
    assert seen == [(0, 3, []), (1, 3, ["large"]), (2, 3, ["large", "small"])]
    assert counts(index(folder, [scans])) == (1, 2, 0, 0)


def test_a_kill_at_any_statement_leaves_whole_cases(tmp_path, scans, monkeypatch):
    """The folder as it is before each SQL statement is what a kill there would leave."""
    folder, connect, snapshots = tmp_path / "library", sqlite3.connect, {}

    def snapshot(statement):
        state = tuple((path, path.stat().st_size) for path in sorted(folder.rglob("*")))
        if state not in snapshots:
            snapshots[state] = shutil.copytree(folder, tmp_path / str(len(snapshots)))

    def traced(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA cache_size = 1")  # so that half a transaction reaches the file
        database.set_trace_callback(snapshot)
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", traced)
        index(folder, [scans / "large.nii", scans / "small.nii"])
    held = []
    for copy in snapshots.values():
        index(copy, [])
        held.append(len(whole_cases(copy)))
        assert len(list(copy.glob("tokens/*"))) == held[-1]
    assert held == sorted(held)
    assert set(held) == {0, 1, 2}
    assert len(held) > 8


def test_patients_of_one_size_and_date_copied_in_turn_all_stay(tmp_path, chest):
    for number in range(3):
        path = save(Scan(chest.voxels + number, chest.affine), tmp_path / "incoming/ct.nii")
        os.utime(path, (1e9, 1e9))
        assert counts(index(tmp_path / "library", [path.parent])) == (1, 0, 0, 0)
    entries = Library(tmp_path / "library").entries()
    assert [(entry.path, entry.missing) for entry in entries] == [(None, True), (None, True), (path, False)]


@pytest.mark.parametrize("error", [MemoryError, ZeroDivisionError])
@pytest.mark.parametrize("step", ["fingerprint", "encode_scan", "thumbnail"])
def test_no_scan_ends_the_run(tmp_path, scans, monkeypatch, step, error):
    fail_once(monkeypatch, indexing, step, error)
    report = index(tmp_path / "library", [scans / "large.nii", scans / "small.nii"])
    assert list(report.failures) == [str(scans / "large.nii")]
    assert names(Library(tmp_path / "library").entries()) == ["small"]


def test_no_name_in_a_dicom_path_is_stored(tmp_path, chest):
    series = tmp_path / "export" / "Mueller_Juergen" / "LiNa_2024" / PATIENT_ID
    write_series(Scan(chest.voxels.clip(-1024).astype(np.int16), chest.affine), series)
    folder = tmp_path / "library"
    assert index(folder, [series.parent]).added == 1
    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert not any(name.encode() in content for name in series.parts[-3:])
    library = Library(folder)
    assert library.entry(1).path == series
    assert library.open(1).scan is not None
    assert counts(index(folder, [tmp_path / "export"])) == (0, 1, 0, 0)
    (tmp_path / "export").rename(tmp_path / "moved")
    assert library.entry(1).missing
    assert Names(library.entries()).find(f"LiNa_2024/{PATIENT_ID}") == 1
    assert counts(index(folder, [tmp_path / "moved"])) == (0, 0, 1, 0)
    assert [path.parts[-4] for path, _ in library.entry(1).places] == ["moved"]


def test_a_patients_scans_are_grouped_by_a_digest_that_no_other_library_shares(tmp_path, chest):
    for name, factor, patient in (("now", 1, PATIENT_ID), ("before", 0.98, PATIENT_ID), ("other", 0.9, "MRN2")):
        scan = Scan(chest.voxels.clip(-1024).astype(np.int16), stretched(chest, factor).affine)
        write_series(scan, tmp_path / name, PatientID=patient)
    index(tmp_path / "library", [tmp_path / "before", tmp_path / "other"])
    index(tmp_path / "second", [tmp_path / "before"])
    matches = Library(tmp_path / "library").search(tmp_path / "now", "liver", by="shape")
    assert (names(matches), [match.same_patient for match in matches]) == (["other", "before"], [False, True])
    with Library(tmp_path / "second").store.transaction() as database:
        (digest,) = database.patients().values()
    content = (tmp_path / "library/library.sqlite").read_bytes()
    assert not any(text.encode() in content for text in (PATIENT_ID, patient_key(PATIENT_ID), digest))


def test_a_folder_of_other_files_does_not_become_a_library(scans):
    with pytest.raises(InputError, match="holds other files"):
        index(scans, [scans])
    assert len(list(scans.iterdir())) == 3


def test_rebuild_switches_only_when_every_case_is_done(library, chest, chest_case, tmp_path):
    folder, model, old = library.store.folder, other_model(tmp_path / "model"), library.store.models()
    library.remove([2, 3])
    index(folder, [save(stretched(chest, 0.95), tmp_path / "first.nii")])
    library.set_notes({4: "cyst"})
    with pytest.raises(InputError, match="--rebuild"):
        index(folder, [], model)
    (tmp_path / "first.nii").rename(tmp_path / "second.nii")
    assert counts(rebuild(folder, model)) == (1, 0, 0, 1)
    assert library.store.models() == old
    assert names(library.search(chest_case, "liver", by="shape")) == ["first", "large"]

    index(folder, [tmp_path / "second.nii"])
    assert counts(rebuild(folder, model)) == (1, 1, 0, 0)
    assert library.model("CT").description.name == "model"
    assert [(m.entry.id, m.entry.note) for m in library.search(chest_case, "liver", by="shape")] == [
        (4, "cyst"),
        (1, ""),
    ]
    assert (len(list(folder.glob("models/*"))), len(list(folder.glob("tokens/*")))) == (1, 2)


@pytest.mark.parametrize("file", ["models/*/model.json", "models/*/decoder.onnx", "tokens/1-*"])
def test_rebuild_mends_a_damaged_file(library, file):
    folder = library.store.folder
    (path,) = folder.glob(file)
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="--rebuild"):
        Library(folder).open(1)
    assert not rebuild(folder).failures
    assert path.read_bytes() == whole
    assert names(Library(folder).search(Library(folder).open(1), "liver", by="shape")) == ["usual", "small"]


def test_no_scan_ends_a_rebuild(library, tmp_path, monkeypatch):
    library.remove([3])
    fail_once(monkeypatch, indexing, "encode_again", MemoryError)
    assert counts(rebuild(library.store.folder, other_model(tmp_path / "model"))) == (1, 0, 0, 1)
