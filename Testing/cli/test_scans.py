import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK
from PIL import Image

from OWTEngine import read_scan, reconstruct, segment
from OWTEngine.cli import main
from OWTEngine.inference.demo import sample_scan
from OWTEngine.inference.measure import Measurement
from OWTEngine.organs import Organ


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copy(sample_scan(), tmp_path / "ct.nrrd")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_demo_needs_no_arguments(folder, capsys):
    assert main(["demo"]) == 0
    assert "liver" in capsys.readouterr().out
    assert {1, 4} <= set(np.unique(read_scan("owt-demo/masks.nii.gz").voxels))
    picture = np.asarray(Image.open("owt-demo/overview.png"), int)
    assert np.mean(picture[..., 0] - picture[..., 2] > 20) > 0.005  # the tinted liver


def test_segment_writes_on_the_scans_grid_and_prints_json(folder, chest_case, capsys):
    assert main(["segment", "ct.nrrd", "-o", "out.nii.gz", "--organs", "liver,kidneys", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["model"] == "compact-ct"
    assert [row["organ"] for row in printed["organs"]] == ["liver", "right_kidney", "left_kidney"]
    scan, mask = SimpleITK.ReadImage("ct.nrrd"), SimpleITK.ReadImage("out.nii.gz")
    for fact in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(mask, fact)(), getattr(scan, fact)(), atol=1e-4)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(mask), segment(chest_case, "liver,kidneys").mask.voxels)


def test_tables_say_why_an_organ_is_missing_and_where_a_tube_stops(folder, chest_case, capsys, monkeypatch):
    stops = ("top at S 132 mm", "bottom at S -20 mm")
    rows = [
        Measurement("inferior_vena_cava", 10, True, 81.0, mark="not measured", stops=stops),
        Measurement("liver", 1, False, reason="out of view"),
    ]
    organs = tuple(Organ(row.organ, row.label) for row in rows)
    result = replace(segment(chest_case, "liver"), organs=organs, measurements=rows)
    monkeypatch.setattr("OWTEngine.inference.api.segment", lambda *_, **__: result)
    assert main(["segment", "ct.nrrd", "-o", "volumes.csv"]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == [
        "inferior vena cava     81.0 mL  quality: not measured  the model stops: top at S 132 mm, bottom at S -20 mm",
        "liver                not found: out of view",
    ]
    written = list(csv.DictReader((folder / "volumes.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["stops"], row["reason"]) for row in written] == [(", ".join(stops), ""), ("", "out of view")]


def test_tokens_stand_in_for_a_deleted_scan(folder, chest_case):
    assert main(["encode", "ct.nrrd", "-o", "case.owt"]) == 0
    assert b"case.owt" not in (folder / "case.owt").read_bytes()  # a name may be the patient's
    (folder / "ct.nrrd").unlink()
    assert main(["reconstruct", "case.owt", "-o", "liver.nrrd", "--organs", "liver"]) == 0
    assert main(["segment", "case.owt", "-o", "volumes.json", "--organs", "all"]) == 0
    np.testing.assert_array_equal(read_scan("liver.nrrd").voxels, reconstruct(chest_case, "liver").voxels)
    volumes = [row["volume_ml"] for row in json.loads((folder / "volumes.json").read_text())]
    assert volumes == [row.volume_ml for row in segment(chest_case).measurements]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("segment missing.nii.gz -o out.nii.gz", "missing.nii.gz"),
        ("segment ct.nrrd -o out.nii.gz --organs heart", "no organ 'heart'"),
        ("segment ct.nrrd -o out --organs heart", "no organ 'heart'"),
        ("segment ct.nrrd -o out.nii.gz --organs background", "at least one organ"),
        ("segment ct.nrrd -o out.nii.gz --threshold 7", "between 0 and 1"),
        ("segment ct.nrrd -o out.nii.gz --model nowhere", "not a model"),
        ("segment ct.nrrd -o out.png", "End the name in"),
        ("segment ct.nrrd -o ct.nrrd", "never overwritten"),
        ("segment ct.nrrd", "required"),
        ("segment ct.nrrd ct.nrrd -o out.nii.gz", "names one file"),
        pytest.param(f"segment {'x' * 300}.nrrd -o out.nii.gz", "Check the path", id="too long a name"),
        ("reconstruct ct.nrrd -o ./ct.nrrd", "never overwritten"),
        ("reconstruct missing.owt -o out.nrrd", "missing.owt"),
        ("encode ct.nrrd -o case.txt", "End the name in .owt"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(folder, capsys, command, cause):
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert cause in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert [path.name for path in folder.iterdir()] == ["ct.nrrd"]
    assert (folder / "ct.nrrd").read_bytes() == sample_scan().read_bytes()


@pytest.mark.parametrize(("command", "unused"), [("--help", "numpy"), ("segment ct.nrrd -o out.nii.gz", "torch")])
def test_commands_import_no_more_than_they_need(folder, command, unused):
    run = [sys.executable, "-X", "importtime", "-m", "OWTEngine", *command.split()]
    imported = subprocess.run(run, capture_output=True, text=True, check=True).stderr.split()
    assert "argparse" in imported
    assert unused not in imported
