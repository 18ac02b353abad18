from pathlib import Path

import pytest

from OWTEngine import InputError
from OWTEngine.cli import main
from OWTEngine.search.names import Names
from OWTEngine.search.notes import import_notes
from OWTEngine.search.results import Entry, Place


def notes(library, tmp_path, content):
    (tmp_path / "notes.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    _, problems = import_notes(library, tmp_path / "notes.csv")
    return [entry.note for entry in library.entries()], problems


@pytest.mark.parametrize(
    "text",
    [
        'path,note\nlarge.nii,"Stéatose, 2 cm"\nusual.nii,=1+1\n',
        '\ufeffpath,note\r\nlarge.nii,"Stéatose, 2 cm"\r\nusual.nii,=1+1',
        "sep=;\nLiver cases;;\n\nDiagnosis ;Age;File name\nStéatose, 2 cm;61;LARGE\n;;\n=1+1;50; usual\n;3;small\n",
        "case\tnotes\r#1\tStéatose, 2 cm\r#3\t=1+1\r",
    ],
)
def test_spreadsheets_give_the_clean_result(library, tmp_path, text):
    assert notes(library, tmp_path, text) == (["Stéatose, 2 cm", "", "=1+1"], [])


def test_rows_of_one_case_are_joined_and_unknown_ones_named(library, tmp_path):
    found, problems = notes(library, tmp_path, "id,diagnosis,note\nlarge,HCC,treated\n9,cyst,\nlarge,HCC,\n")
    assert found == ["HCC; treated", "", ""]
    assert len(problems) == 1
    assert "Line 3" in problems[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,note\nsmall,a\nlarge,Stéatose\n".encode("cp1252"), "UTF-8"),
        ("large.nii,cyst\n", "header"),
        ("path,note\nsmall,a\nlarge,cyst, 2 cm\n", "Line 3"),
        ('path,note\nsmall,a\nlarge,"cyst\nusual,b\n', "quotes"),
    ],
)
def test_a_doubtful_file_changes_nothing(library, tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        notes(library, tmp_path, content)
    assert not any(entry.note for entry in library.entries())


def test_a_name_must_name_one_case():
    paths = [Path("/data/anna/ct.nii.gz"), Path("/data/bob/ct.nii.gz"), Path("/data/1.2.840")]
    names = Names(Entry(n, path, None, False, "CT", "", ((path, None),)) for n, path in enumerate(paths, 1))
    assert [names.find(name) for name in ("anna/ct", "Bob\\ct.nii.gz", "1.2.840", "#2")] == [1, 2, 3, 2]
    for name in ("ct.nii.gz", "nna/ct", "1.2", ""):
        with pytest.raises(InputError):
            names.find(name)


def call(library, number, path):
    with library.store.transaction(write=True) as database:
        database.set_place(number, str(path), Place(path, None), "")


def test_an_id_is_the_number_that_the_library_lists(library, tmp_path):
    assert notes(library, tmp_path, "id,note\n2,cyst\n3.0,HCC\n") == (["", "cyst", "HCC"], [])


@pytest.mark.parametrize("path", ["2.nii.gz", "002.nii.gz", "2/ct.nii.gz"])
def test_ids_that_may_be_names_set_no_note(library, tmp_path, path):
    call(library, 1, tmp_path / path)
    found, problems = notes(library, tmp_path, "id,note\n2,cyst\n3,HCC\n#3,fatty\n")
    assert found == ["", "", "fatty"]
    assert ["could mean case #" in problem for problem in problems] == [True, True]


def test_a_bare_number_is_a_name_only_where_it_can_be_nothing_else(library, tmp_path, capsys):
    call(library, 1, tmp_path / "2.nii.gz")
    call(library, 2, tmp_path / "77.nii.gz")
    assert main(["cases", str(library.store.folder), "--remove", "2"]) == 2
    assert "'#2' or '#1'" in capsys.readouterr().err
    assert notes(library, tmp_path, "case,note\n2,cyst\n3,cyst\n")[0] == ["", "", ""]
    assert notes(library, tmp_path, "id,note\n77,HCC\n") == (["", "HCC", ""], [])
    assert notes(library, tmp_path, "file,note\n2,cyst\n") == (["cyst", "HCC", ""], [])
