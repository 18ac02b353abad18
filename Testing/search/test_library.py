import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from OWTEngine import InputError, Library, Scan, index, open_case, segment
from OWTEngine.inference.case import Case
from OWTEngine.organs import ORGANS
from OWTEngine.search.pictures import contact_sheet
from OWTEngine.search.question import choose_organs
from Testing.search.archive import names, other_model, save, stretched


def test_nearest_and_farthest_without_the_query(library, chest_case):
    nearest = library.search(chest_case, "liver", by="shape")
    assert names(nearest) == ["large", "small"]
    assert names(library.search(chest_case, "liver", top=1, farthest=True, by="shape")) == ["small"]
    assert 0.05 < nearest[0].distance < nearest[1].distance
    assert nearest[0].volume_ml > nearest[1].volume_ml


def test_the_query_is_left_out_in_any_form(library, chest, chest_case):
    swapped = Scan(chest.voxels.swapaxes(1, 2).astype(np.float32), chest.affine[:, [1, 0, 2, 3]])
    for query in (swapped, chest_case.tokens):
        assert names(library.search(query, "liver", by="shape")) == ["large", "small"]


def test_a_scan_that_lay_elsewhere_finds_its_original(library, chest):
    affine = chest.affine.copy()
    affine[:3, 3] += (40, -25, 300)
    best = library.search(Scan(chest.voxels, affine), "liver", by="shape")[0]
    assert names([best]) == ["usual"]
    assert best.distance < 0.01


def test_a_match_describes_its_organs(library, chest_case):
    match = library.search(chest_case, "liver,spleen")[0]
    weights = [own.volume_ml**0.5 for own in library.answer(chest_case, "liver,spleen").query]
    shape = np.average([part.aspects["shape"] ** 2 for part in match.parts], weights=weights) ** 0.5
    assert match.aspects["shape"] == pytest.approx(shape, abs=1e-3)
    assert match.distance == pytest.approx(np.sqrt(np.mean(np.square(list(match.aspects.values())))), abs=1e-3)
    for part, row in zip(match.parts, segment(library.open(match.entry.id), "liver,spleen").measurements, strict=True):
        assert part.organ == row.organ
        assert part.volume_ml == pytest.approx(row.volume_ml, rel=0.05)
        assert part.centre_ras == pytest.approx(row.centre_ras, abs=3)
        assert np.mean(np.array(Image.open(BytesIO(part.thumbnail))) > 50) > 0.02


def test_a_case_must_have_the_named_organs_and_may_lack_others(library, chest_case):
    before = library.search(chest_case, "all")
    with library.store.transaction(write=True) as database:
        database.execute("DELETE FROM organs WHERE id = 1 AND organ = 'spleen'")
    library = Library(library.store.folder)  # no command takes away one organ, so an open library would not notice
    assert names(library.search(chest_case, "liver,spleen")) == ["small"]
    assert names(library.search(chest_case, "all,spleen")) == ["small"]
    after = library.search(chest_case, "all")
    whole, lacking = (next(match for match in matches if match.entry.id == 1) for matches in (before, after))
    assert set(lacking.lacks) - set(whole.lacks) == {"spleen"}
    assert lacking.parts == tuple(part for part in whole.parts if part.organ != "spleen")
    assert contact_sheet(chest_case, library.answer(chest_case)).height == 244 * len(whole.parts + whole.lacks)
    liver_only = replace(chest_case.tokens, groups={"liver": chest_case.tokens.groups["liver"]})
    assert "large" in names(library.search(liver_only, "all"))
    with pytest.raises(InputError, match="No spleen was found"):
        library.search(liver_only, "liver,spleen")


def test_all_leaves_out_the_tubes_unless_they_are_named(chest_case):
    model = replace(chest_case.model.description, groups=(chest_case.groups[0], *ORGANS[:13]), nested={})
    left_out = {organ.name for organ in {*model.organs} - {*choose_organs(model, "All")[1]}}
    assert left_out == {"aorta", "esophagus", "inferior_vena_cava"}
    assert len(choose_organs(model, ["all", "aorta"])[1]) == 11


@pytest.mark.parametrize(("organs", "top"), [("background", 5), ("brain", 5), ([], 5), ("liver", 0)])
def test_bad_questions(library, chest_case, organs, top):
    with pytest.raises(InputError):
        library.search(chest_case, organs, top)


def test_the_library_encodes_with_its_own_copy_of_the_model(tmp_path, scans, chest_case):
    index(tmp_path / "library", [scans / "large.nii"], other_model(tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    library = Library(tmp_path / "library")
    assert names(library.search(chest_case, "liver", by="shape")) == ["large"]
    assert library.encode(chest_case) is library.encode(chest_case) is not chest_case
    with pytest.raises(InputError, match="Give the scan itself"):
        library.search(Case(chest_case.model, chest_case.tokens), "liver", by="shape")


def test_ct_is_not_ranked_against_mr(library, tmp_path, chest, chest_case):
    framing = chest_case.model.description.framing | {"window": [899, 1299]}
    model = other_model(tmp_path / "mr", modality="MR", framing=framing)
    first, second = (Scan(np.maximum(chest.voxels + 1024, 0), stretched(chest, f).affine, "MR") for f in (1, 1.05))
    with pytest.raises(InputError, match="holds no MR scans"):
        library.search(second, "liver", by="shape")
    assert index(library.store.folder, [save(first, tmp_path / "mri.nii")], model).added == 1
    assert names(library.search(second, "liver", by="shape")) == ["mri"]
    assert names(library.search(chest_case, "liver", by="shape")) == ["large", "small"]


def test_an_open_library_sees_changes(library, chest, chest_case, tmp_path):
    assert len(library.search(chest_case, "liver", by="shape")) == 2
    Library(library.store.folder).remove([1])
    index(library.store.folder, [save(stretched(chest, 0.96), tmp_path / "new.nii")])
    assert names(library.search(chest_case, "liver", by="shape")) == ["new", "small"]
    assert [entry.id for entry in library.entries()] == [2, 3, 4]


def test_removing_erases(library, scans):
    library.set_notes({1: "a rare diagnosis"})
    with pytest.raises(InputError, match="no case 9"):
        library.remove([2, 9])
    library.remove([1])
    assert names(library.entries()) == ["small", "usual"]
    assert len(list(library.store.folder.glob("tokens/*"))) == 2
    assert b"rare diagnosis" not in (library.store.folder / "library.sqlite").read_bytes()
    assert (scans / "large.nii").exists()


def test_a_case_opens_from_its_tokens_once_its_file_is_gone_or_another(tmp_path, chest):
    path = save(chest, tmp_path / "scan.nii")
    index(tmp_path / "library", [path])
    library, expected = Library(tmp_path / "library"), open_case(path, background=False)
    assert np.array_equal(library.open(1).scan.voxels, chest.voxels)
    save(Scan(chest.voxels[::-1], chest.affine), path)
    assert library.open(1).scan is None
    path.unlink()
    case, liver = library.open(1), expected.model.description.select("liver")
    assert library.entry(1).missing
    assert np.array_equal(case.picture(liver).voxels, expected.picture(liver).voxels)


def test_a_match_is_not_given_a_path_that_another_scan_has_taken(library, chest, chest_case, tmp_path):
    index(library.store.folder, [save(stretched(chest, 0.95), tmp_path / "incoming.nii")])
    best = library.search(save(stretched(chest, 0.94), tmp_path / "incoming.nii"), "liver", by="shape")[0].entry
    assert (best.id, best.path, best.missing) == (4, None, True)
    assert [match.entry.path for match in library.search(chest_case, "liver", by="shape") if match.entry.id == 4] == [
        None
    ]
    save(stretched(chest, 0.95), tmp_path / "incoming.nii")
    assert "incoming" in names(library.search(chest_case, "liver", by="shape"))


def test_what_is_no_usable_library_is_refused(library, tmp_path):
    with pytest.raises(InputError, match="not a library"):
        Library(tmp_path)
    file = library.store.folder / "library.sqlite"
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer"):
        Library(file.parent)
    for content in (file.read_bytes()[:5000], b"not a database" * 100, b""):
        file.write_bytes(content)
        for use in (lambda: Library(file.parent).entries(), lambda: index(file.parent, [])):
            with pytest.raises(InputError, match="damaged"):
                use()
    assert len(list(file.parent.glob("tokens/*"))) == 3
