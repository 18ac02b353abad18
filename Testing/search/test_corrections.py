"""A user's outlines in a library."""

import numpy as np
import pytest

from OWTEngine import InputError, Library, Scan, index, rebuild, segment, segment_many
from OWTEngine.search.indexing import add_case
from Testing.search.archive import names, other_model, save

USUAL = 3  # the case of the library that is ``chest``


@pytest.fixture(scope="module")
def halved(chest_case):
    """The liver's outline, less its front."""
    mask = segment(chest_case, "liver").mask
    middle = int(np.argwhere(mask.voxels)[:, 1].mean())
    return Scan(mask.voxels * (np.arange(mask.voxels.shape[1]) >= middle)[:, None], mask.affine)


def liver_ml(library, number):
    match = next(one for one in library.search(library.open(1, False), "liver") if one.entry.id == number)
    return match.volume_ml


def millilitres(mask):
    return pytest.approx(np.count_nonzero(mask.voxels) * mask.grid.voxel_ml, rel=0.04)


def test_a_corrected_case_keeps_its_note_and_outlasts_index_and_rebuild(library, scans, chest_case, halved, tmp_path):
    folder = library.store.folder
    library.remove([2])
    library.set_notes({USUAL: "resected"})
    corrected = chest_case.with_outline(chest_case.groups[1], halved)
    assert add_case(folder, corrected, scans / "large.nii") == USUAL  # a path at which another scan lies
    assert names(library.entries()) == ["large", "usual"]
    assert not library.open(USUAL, False).tokens.details
    index(folder, [scans / "usual.nii"])
    assert liver_ml(library, USUAL) == millilitres(halved)

    assert not rebuild(folder, other_model(tmp_path / "model")).failures
    assert liver_ml(library, USUAL) == millilitres(halved)
    assert library.entry(USUAL).note == "resected"
    assert library.answer(corrected, "liver").query[0].volume_ml == millilitres(halved)


def test_an_open_case_starts_a_library(chest_case, scans, tmp_path):
    assert add_case(tmp_path / "library", chest_case, scans / "usual.nii") == 1
    assert Library(tmp_path / "library").entry(1).path == scans / "usual.nii"
    with pytest.raises(InputError, match="only tokens"):
        add_case(tmp_path / "library", Library(tmp_path / "library").open(1, with_scan=False))


def test_index_and_search_follow_a_batchs_masks(library, scans, halved, tmp_path):
    folder = library.store.folder
    segment_many([scans / "usual.nii"], tmp_path / "batch", "liver")
    save(halved, tmp_path / "batch/usual_organs.nii.gz")
    report = index(folder, [scans / "usual.nii", scans / "small.nii"], labels=tmp_path / "batch")
    assert (report.added, list(report.failures)) == (1, [str(scans / "small.nii")])
    assert liver_ml(library, USUAL) == millilitres(halved)
    assert index(folder, [scans / "usual.nii"], labels=tmp_path / "batch").unchanged == 1

    answer = library.answer(library.encode(scans / "usual.nii", labels=tmp_path / "batch"), "liver")
    assert answer.query[0].volume_ml == millilitres(halved)
    assert sorted(names(answer.matches)) == ["large", "small"]
    (tmp_path / "organs").mkdir()
    for mask in (save(halved, tmp_path / "organs/liver.nii.gz"), tmp_path / "organs"):
        with pytest.raises(InputError, match="one scan's mask"):
            index(folder, [scans], labels=mask)


def test_a_segment_that_the_model_lacks_leaves_no_hole_in_an_organ(library, chest, halved, tmp_path):
    (tmp_path / "organs").mkdir()
    save(halved, tmp_path / "organs/liver.nii.gz")
    part = halved.voxels * (np.arange(len(halved.voxels)) < 6)[:, None, None]
    save(Scan(part, halved.affine), tmp_path / "organs/ablation_zone.nii.gz")
    query = library.encode(chest, labels=tmp_path / "organs")
    assert segment(query, "liver").measurements[0].volume_ml == millilitres(halved)
    assert "The model has no group for: ablation zone." in query.notes
