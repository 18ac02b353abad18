import csv
import json
import os
import shutil

import numpy as np
import pytest
import SimpleITK

from OWTEngine import InputError, Review, Scan, read_scan, segment, segment_many
from OWTEngine.cli import main
from OWTEngine.inference import api
from OWTEngine.studies import batch as batches
from Testing.faults import fail_once
from Testing.phantoms import phantom
from Testing.released.relocate import STORED, VALUES, copy_stored
from Testing.scans.dicom_writer import write_series
from Testing.search.archive import save

MODEL = STORED / "model"  # tiny, and knows phantoms


@pytest.fixture
def patients(tmp_path):
    """Three files of one size and date, as an archive gives them."""
    paths = [save(phantom(seed)[0], tmp_path / f"p{seed}.nii") for seed in range(3)]
    for path in paths:
        os.utime(path, (1e9, 1e9))
    return paths


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(out):
    return lambda *paths, model=MODEL, **options: segment_many(paths, out, "liver", model, **options)


def table(folder):
    """Each scan's one row for the liver."""
    with (folder / "measurements.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["organ"] == "liver"]
    assert len({row["scan"] for row in rows}) == len(rows)
    return {row["scan"]: row for row in rows}


@pytest.fixture
def cohort(chest, tmp_path):
    folder = tmp_path / "cohort"
    write_series(Scan(chest.voxels[:14].clip(-1024).astype(np.int16), chest.affine, "CT"), folder / "p1")
    SimpleITK.WriteImage(SimpleITK.ReadImage(chest.sources[0])[:, :, :12], folder / "=2+2.nii.gz")
    (folder / "broken.nii.gz").write_bytes((folder / "=2+2.nii.gz").read_bytes()[:5000])
    return folder


def test_a_batch_carries_on_past_a_bad_scan(cohort, tmp_path, capsys):
    assert main(["segment", str(cohort), "-o", str(tmp_path / "out"), "--organs", "liver,spleen"]) == 2
    printed = capsys.readouterr()
    assert "2 segmented, 0 already done, 1 failed" in printed.out
    assert "broken.nii.gz" in printed.err
    with (tmp_path / "out/measurements.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["scan"], row["organ"]) for row in rows] == [
        (scan, organ) for scan in ("'=2+2", "p1") for organ in ("liver", "spleen")
    ]
    alone = segment(cohort / "p1", "liver,spleen")
    np.testing.assert_array_equal(read_scan(tmp_path / "out/p1_organs.nii.gz").voxels, alone.mask.voxels)
    assert float(rows[2]["volume_ml"]) == alone.measurements[0].volume_ml


def test_a_batch_resumes_and_never_replaces_an_edited_mask(cohort):
    (cohort / "broken.nii.gz").unlink()
    out = cohort / "masks"  # results inside the tree are not taken for scans
    segment_many([cohort], out)
    table = (out / "measurements.csv").read_bytes()
    (out / "p1_organs.nii.gz").unlink()
    again = segment_many([cohort], out)
    assert (again.segmented, again.skipped, again.failures) == (1, 1, {})
    assert (out / "measurements.csv").read_bytes() == table

    shutil.copy(out / "=2+2_organs.nii.gz", out / "p1_organs.nii.gz")
    edited = (out / "p1_organs.nii.gz").read_bytes()
    changed = segment_many([cohort], out, "liver")
    assert changed.segmented == 1
    assert "was edited" in changed.failures[str(cohort / "p1")]
    assert (out / "p1_organs.nii.gz").read_bytes() == edited


def test_a_batch_leaves_files_that_it_did_not_write(cohort, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    for name in ("p1_organs.nii.gz", "measurements.csv"):
        (out / name).write_text("mine")
    with pytest.raises(InputError, match=r"measurements\.csv is there already"):
        segment_many([cohort / "p1"], out)
    (out / "measurements.csv").rename(out / "mine.csv")
    assert "is there already" in segment_many([cohort / "p1"], out).failures[str(cohort / "p1")]
    assert [file.read_text() for file in out.iterdir()] == ["mine", "mine"]


def test_overwrite_replaces_edited_files_and_skips_the_rest(patients, run, out):
    run(patients[0], patients[1])
    mask = (out / "p0_organs.nii.gz").read_bytes()
    for name in ("p0_organs.nii.gz", "measurements.csv"):
        (out / name).write_text("mine")
    batch = run(patients[0], patients[1], overwrite=True)
    assert (batch.segmented, batch.skipped, (out / "p0_organs.nii.gz").read_bytes()) == (1, 1, mask)
    assert list(table(out)) == ["p0", "p1"]


@pytest.mark.parametrize("folders", [("a", "b", "c"), ("incoming",) * 3])
def test_namesakes_of_one_size_and_date_each_get_their_own_result(patients, run, out, tmp_path, folders):
    volumes = []
    for patient, folder in zip(patients, folders, strict=True):
        (tmp_path / folder).mkdir(exist_ok=True)
        batch = run(shutil.copy2(patient, tmp_path / folder / "ct.nii"))
        assert (batch.segmented, batch.failures) == (1, {})
        volumes.append(segment(patient, "liver", MODEL).measurements[0].volume_ml)
    assert len(set(volumes)) == 3
    rows = table(out)
    assert sorted(float(row["volume_ml"]) for row in rows.values()) == sorted(volumes)
    for name, row in rows.items():
        mask = read_scan(out / f"{name}_organs.nii.gz")
        assert mask.voxels.sum() * mask.grid.voxel_ml == pytest.approx(float(row["volume_ml"]), abs=0.1)
    assert f"{batch.rows[0]['scan']}_organs.nii.gz" in batch.notes[0]

    again = run(shutil.copy2(patients[1], tmp_path / folders[1] / "ct.nii"))
    assert (again.skipped, again.rows[0]["volume_ml"], len(table(out))) == (1, volumes[1], 3)


def test_new_voxels_behind_an_unchanged_header_are_another_scan(patients, run, tmp_path):
    header = tmp_path / "ct.mhd"
    SimpleITK.WriteImage(SimpleITK.ReadImage(patients[0]), header)
    first = run(header)
    read_scan(patients[1]).voxels.tofile(tmp_path / "ct.raw")
    assert run(header).rows[0]["volume_ml"] != first.rows[0]["volume_ml"]


def test_a_second_series_doubles_no_row(run, out, tmp_path):
    write_series(phantom(0)[0], tmp_path / "cohort/p1")
    run(tmp_path / "cohort")
    write_series(phantom(1)[0], tmp_path / "second")
    for file in (tmp_path / "second").iterdir():
        file.rename(tmp_path / "cohort/p1" / f"second{file.name}")
    batch = run(tmp_path / "cohort")
    assert (batch.segmented, batch.skipped, len(table(out)), len(list(out.glob("*.nii.gz")))) == (1, 1, 2, 2)


def test_a_renamed_scan_keeps_its_mask_and_a_copy_is_pointed_out(patients, run, out, tmp_path):
    run(patients[0])
    renamed = patients[0].rename(tmp_path / "renamed.nii")
    assert (run(renamed).skipped, list(table(out))) == (1, ["p0"])
    batch = run(shutil.copy(renamed, tmp_path / "copy.nii"))
    assert batch.notes == ["copy and p0 are copies of one scan, and both are in the table."]


def test_another_format_doubles_no_row(patients, run, out):
    run(patients[0])
    run(patients[0], extension=".nrrd", threshold=0.6)
    run(patients[1])
    assert [(name, row["threshold"]) for name, row in table(out).items()] == [("p0", "0.6"), ("p1", "0.5")]


def test_rows_say_what_made_them_and_an_unreadable_edit_has_no_numbers(patients, run, out, tmp_path):
    assert run(*patients).notes == []
    before = table(out)
    (out / "p1_organs.nii.gz").write_text("mine")
    newer = shutil.copytree(MODEL, tmp_path / "newer")  # of the same name
    (newer / "model.json").write_text(json.dumps(json.loads((MODEL / "model.json").read_text()) | {"notice": "New."}))
    batch = run(patients[0], patients[1], model=newer, threshold=0.6)
    rows = table(out)
    assert (list(batch.failures), (out / "p1_organs.nii.gz").read_text()) == ([str(patients[1])], "mine")
    assert rows["p2"] == before["p2"]
    assert [rows["p1"][key] for key in ("mask_edited", "volume_ml", "mark")] == ["True", "", "not measured"]
    assert rows["p1"]["model_id"] == before["p1"]["model_id"]
    assert (rows["p0"]["threshold"], rows["p2"]["threshold"]) == ("0.6", "0.5")
    assert rows["p0"]["model_id"] != rows["p2"]["model_id"]
    assert ["not all made alike" in batch.notes[0], "p1 was not measured" in batch.notes[1]] == [True, True]


@pytest.mark.parametrize("error", [MemoryError, ZeroDivisionError])
@pytest.mark.parametrize("step", [(batches, "content_digest"), (api, "open_case"), (api, "write_mask")])
def test_no_scan_ends_a_batch(patients, run, out, monkeypatch, step, error):
    fail_once(monkeypatch, *step, error)
    batch = run(*patients)
    assert (list(batch.failures), batch.segmented, list(table(out))) == ([str(patients[0])], 2, ["p1", "p2"])


@pytest.mark.parametrize(("extension", "noted"), [(".nii.gz", True), (".nrrd", False)])
def test_a_format_that_may_lose_a_tilt_gets_a_note_alone_and_in_a_batch(run, tmp_path, capsys, extension, noted):
    scan = phantom()[0]
    scan.affine[1, 2] = 1.5
    path = save(scan, tmp_path / "tilted.nii")
    main(["segment", str(path), "--model", str(MODEL), "-o", str(tmp_path / f"mask{extension}"), "--json"])
    notes = [" ".join(json.loads(capsys.readouterr().out)["notes"]), run(path, extension=extension).rows[0]["notes"]]
    assert ["ITK drops it" in text for text in notes] == [noted, noted]


def test_a_record_of_version_1_is_matched_by_its_rows(tmp_path):
    """Neither the place and date that it holds, nor the lack of them, decides."""
    stored = copy_stored(tmp_path / "stored")
    archive = stored / "archive"
    before = table(stored / "batch")
    (archive / "large.nii.gz").touch()
    shutil.copy2(archive / "small.nii.gz", archive / "usual.nii.gz")
    record = stored / "batch/.done/usual_organs.nii.gz.json"
    stamp = json.loads(record.with_name("small_organs.nii.gz.json").read_text())["stamp"]
    record.write_text(json.dumps(json.loads(record.read_text()) | {"stamp": stamp}))
    batch = segment_many([archive / "large.nii.gz", archive / "usual.nii.gz"], stored / "batch", model=MODEL)
    rows = table(stored / "batch")
    assert (batch.skipped, batch.segmented, len(rows)) == (1, 1, len(before) + 1)
    assert all(row.items() <= rows[name].items() for name, row in before.items())


def test_a_record_of_version_1_whose_mask_proves_nothing_needs_an_untouched_scan(tmp_path):
    stored = copy_stored(tmp_path / "stored")
    scan = stored / "archive/usual.nii.gz"
    (stored / "batch/usual_organs.nii.gz").write_bytes(b"edited")
    shutil.copytree(stored / "batch", stored / "second")
    assert segment_many([scan], stored / "batch", model=MODEL).skipped == 1

    scan.write_bytes(scan.read_bytes())  # for all that the record can tell, another patient of that size and date
    os.utime(scan, (VALUES["scan_date"], VALUES["scan_date"]))
    assert segment_many([scan], stored / "second", model=MODEL).segmented == 1
    assert (stored / "second/usual_organs.nii.gz").read_bytes() == b"edited"


def test_lesions_get_a_table_when_they_are_asked_for_and_follow_an_edit(chest, tmp_path):
    scan = save(Scan(chest.voxels[:14], chest.affine), tmp_path / "p.nii")
    out = tmp_path / "out"
    assert segment_many([scan], out, "liver,liver_lesions", extension=".seg.nrrd").lesions is not None
    review = Review(out)
    labels = review.read("p")[1].labels
    whole = review.entry("p").rows[0]["volume_ml"]
    labels.voxels[labels.voxels == 14] = 1
    liver = np.argwhere(labels.voxels == 1)
    labels.voxels[tuple(liver[len(liver) // 2])] = 14
    assert review.save_mask("p", labels).rows[0]["volume_ml"] == whole
    with (out / "lesions.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["scan"], float(row["volume_ml"])) == ("p", round(labels.grid.voxel_ml, 1))
