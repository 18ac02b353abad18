"""Batch and ``index`` pass over nothing that looks like a scan."""

import json
import shutil

import nibabel
import numpy as np
import pytest

from OWTEngine import Library, index, segment_many
from OWTEngine.cli import main
from Testing.phantoms import phantom
from Testing.released.relocate import STORED
from Testing.scans.dicom_writer import write_series

MODEL = STORED / "model"


@pytest.fixture
def export(tmp_path):
    """One zipped patient, whose name is on the zip and within it."""
    write_series(phantom()[0], tmp_path / "unpacked/Mueller_Juergen/portal")
    shutil.make_archive(tmp_path / "export/LiNa_2024/Mueller", "zip", tmp_path / "unpacked")
    return tmp_path / "export"


def test_both_list_every_scan_that_they_cannot_read(export, tmp_path, capsys):
    (export / "cut.zip").write_bytes((export / "LiNa_2024/Mueller.zip").read_bytes()[:9000])
    (export / "packed.7z").write_bytes(b"7z")
    coarse = np.pad(np.full((100, 100, 100), 40, np.int16), 8, constant_values=-1000)
    nibabel.save(nibabel.Nifti1Image(coarse, np.diag([17, 17, 33, 1])), export / "coarse.nii")
    bad = {str(export / name) for name in ("cut.zip", "packed.7z", "coarse.nii")}
    assert main(["segment", str(export), "-o", str(tmp_path / "out"), "--model", str(MODEL), "--json"]) == 2
    printed = json.loads(capsys.readouterr().out)
    assert (set(printed["failures"]), {row["scan"] for row in printed["organs"]}) == (bad, {"LiNa_2024_Mueller"})
    report = index(tmp_path / "library", [export], MODEL)
    assert (set(report.failures), report.added) == (bad, 1)


def test_a_zip_is_known_again_and_leaves_no_name_in_a_library(export, tmp_path):
    for done in (0, 1):
        assert index(tmp_path / "library", [export], MODEL).unchanged == done
        assert segment_many([export], tmp_path / "out", model=MODEL).skipped == done
    content = (tmp_path / "library/library.sqlite").read_bytes()
    assert not any(name in content for name in (b"Mueller", b"LiNa_2024", b"portal"))
    library = Library(tmp_path / "library")
    assert library.entry(1).path == export / "LiNa_2024/Mueller.zip"
    assert np.array_equal(library.open(1).scan.voxels, phantom()[0].voxels)
