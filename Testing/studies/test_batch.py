import csv
import shutil

import numpy as np
import pytest
import SimpleITK

from OWTEngine import InputError, Scan, read_scan, segment, segment_many
from OWTEngine.cli import main
from Testing.scans.dicom_writer import write_series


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


def test_later_batches_into_one_folder_lose_no_mask_and_no_row(cohort, tmp_path):
    out, namesake = tmp_path / "out", tmp_path / "p1.nii.gz"
    shutil.copy(cohort / "=2+2.nii.gz", namesake)
    segment_many([cohort / "p1"], out, "liver")
    mask = (out / "p1_organs.nii.gz").read_bytes()
    later = segment_many([namesake, cohort / "=2+2.nii.gz"], out, "liver")
    assert "another scan" in later.failures[str(namesake)]
    assert (out / "p1_organs.nii.gz").read_bytes() == mask
    with later.table.open(encoding="utf-8-sig") as file:
        assert [row["scan"] for row in csv.DictReader(file)] == ["p1", "'=2+2"]

    moved = cohort.rename(tmp_path / "moved")
    assert segment_many([moved / "p1"], out, "spleen").segmented == 1
