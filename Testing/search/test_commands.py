import json

import numpy as np
import pytest
from PIL import Image

from OWTEngine import read_scan, save_tokens
from OWTEngine.cli import main


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def query(chest_case, tmp_path):
    save_tokens(chest_case.tokens, tmp_path / "query.owt")
    return tmp_path / "query.owt"


def test_index_reports_failures_and_carries_on(run, scans, tmp_path):
    status, out, err = run("index", tmp_path / "new", tmp_path / "absent.nii", scans / "small.nii")
    assert (status, out.split(":")[0]) == (2, "1 encoded, 0 unchanged, 0 held under another name, 1 failed")
    assert "2/2" in err
    assert "absent.nii" in err.splitlines()[-1]


def test_search_as_json_table_and_sheet(run, library, scans, query, tmp_path):
    folder = library.store.folder
    run("cases", folder, "--note", "large", "fatty\n\x1b[2Jliver")
    status, out, _ = run("search", folder, query, "--organ", "liver", "--by", "shape", "--json")
    rows = json.loads(out)
    assert (status, [row["path"] for row in rows]) == (0, [str(scans / "large.nii"), str(scans / "small.nii")])
    assert rows[0]["distance"] < rows[1]["distance"]
    assert rows[0]["why"].startswith(f"{rows[0]['volume_ml']:,.0f} mL")
    assert rows[1]["volume_ml"] < rows[0]["query"]["organs"][0]["volume_ml"] < rows[0]["volume_ml"]
    _, out, _ = run("search", folder, query, "--by", "tissue", "--where", "Fatty", "--json")
    assert [(row["id"], list(row["aspects"])) for row in json.loads(out)] == [(1, ["tissue"])]
    organs = ("--organ", "liver", "--organ", "spleen")
    _, out, _ = run("search", folder, query, *organs, "--by", "shape", "-o", tmp_path / "sheet.png")
    assert out.splitlines()[4].endswith("large.nii  fatty  [2Jliver")
    assert Image.open(tmp_path / "sheet.png").size == (3 * 224, 2 * 244)


def test_cases_are_listed_and_removed(run, library):
    assert run("cases", library.store.folder, "--remove", "#1", "small.nii")[:2] == (0, "Removed: #1 #2\n")
    assert [row["id"] for row in json.loads(run("cases", library.store.folder, "--json")[1])] == [3]


def test_blend_lies_on_the_first_grid(run, query, scans, chest, tmp_path):
    assert run("blend", query, scans / "small.nii", "--organ", "liver", "-o", tmp_path / "mix.nii.gz")[0] == 0
    mix = read_scan(tmp_path / "mix.nii.gz")
    assert np.allclose(mix.affine, chest.affine, atol=1e-3)
    assert 0 < np.median(mix.voxels[mix.voxels > mix.voxels.min()]) < 150


def test_bad_input_is_one_line(run, library, query, scans, tmp_path):
    folder = library.store.folder
    library.remove([1])
    for arguments in (
        ["index", folder],
        ["search", tmp_path / "nothing", query],
        ["search", folder, query, "-o", tmp_path / "sheet.doc"],
        ["search", folder, query, "--by", "colour"],
        ["search", folder, query, "--labels", scans / "small.nii"],
        ["index", folder, scans, "--labels", tmp_path / "absent"],
        ["cases", folder, "--remove", "nobody"],
        ["cases", folder, "--notes", tmp_path / "absent.csv"],
        ["blend", query, scans / "small.nii", "-o", scans / "small.nii"],
        ["map", folder, "--organ", "liver", "-o", tmp_path / "map.png"],
    ):
        status, out, err = run(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1), arguments
