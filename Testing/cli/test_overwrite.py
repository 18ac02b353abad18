"""No command replaces a file of the user's unasked."""

from pathlib import Path

import pytest

from OWTEngine.cli import main
from Testing.released.relocate import copy_stored


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_stored(tmp_path / "stored"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("segment archive/usual.nii.gz --model model -o", "label.nii.gz"),
        ("segment archive/usual.nii.gz --model model -o", "new/../volumes.csv"),
        ("reconstruct archive/usual.nii.gz --model model -o", "picture.nrrd"),
        ("encode archive/usual.nii.gz --model model -o", "case.owt"),
        ("blend archive/usual.nii.gz archive/small.nii.gz --organ liver --model model -o", "mix.mha"),
        ("search library archive/usual.nii.gz -o", "sheet.png"),
        ("map library --organ liver -o", "map.png"),
    ],
)
def test_only_our_own_unedited_output_is_replaced(capsys, command, file):
    arguments = [*command.split(), file]
    path = Path(file).resolve()
    path.write_bytes(b"drawn")
    assert (main(arguments), path.read_bytes()) == (2, b"drawn")
    assert "--overwrite" in capsys.readouterr().err
    assert main([*arguments, "--overwrite"]) == 0
    assert main(arguments) == 0
    edited = path.read_bytes() + b" "
    path.write_bytes(edited)
    assert (main(arguments), path.read_bytes()) == (2, edited)


def test_demo_writes_nothing_if_one_file_is_the_users():
    Path("owt-demo").mkdir()
    Path("owt-demo/masks.nii.gz").write_text("drawn")
    assert main(["demo"]) == 2
    assert [path.read_text() for path in Path("owt-demo").iterdir()] == ["drawn"]


def test_evaluate_keeps_an_edited_table():
    arguments = ["evaluate", "model", "query", "-o", "report", "--lpips-slices", "0"]
    assert [main(arguments), main(arguments)] == [0, 0]
    Path("report/summary.csv").write_text("mine")
    assert (main(arguments), Path("report/summary.csv").read_text()) == (2, "mine")


def test_an_input_is_not_replaced_even_when_asked():
    assert main(["segment", "archive/usual.nii.gz", "-o", "archive/usual.nii.gz", "--overwrite"]) == 2


@pytest.mark.parametrize("file", ["m.nii.gz", "m.seg.nrrd", "m.mha", "m.stl", "m.csv", "m.json"])
def test_the_same_command_runs_again_on_another_machine(monkeypatch, file):
    command = ["segment", "archive/usual.nii.gz", "--model", "model", "-o", file]
    assert main(command) == 0
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("another cache").absolute()))
    assert main([*command, "--threshold", "0.8"]) == 2
    assert main(command) == 0
    assert main([*command, "--threshold", "0.8"]) == 0


def test_an_empty_file_is_replaced_and_no_home_is_needed(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("ct.owt").absolute()))  # no folder can be made there
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("label.nii.gz").touch()
    command = ["segment", "archive/usual.nii.gz", "--model", "model", "-o", "label.nii.gz"]
    assert main(command) == 0
    first = Path("label.nii.gz").read_bytes()
    assert main([*command, "--threshold", "0.8"]) == 0
    assert Path("label.nii.gz").read_bytes() not in (b"", first)
