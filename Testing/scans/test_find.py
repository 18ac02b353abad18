import os
import shutil

import pytest

from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.find import find_scans
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.write import write_mask, write_picture
from Testing.scans.dicom_writer import write_series
from Testing.scans.samples import assert_same, noise, save


def names(*paths):
    return [source.name for source in find_scans(paths)]


def test_a_tree(tmp_path, monkeypatch):
    for seed, name in enumerate(["a/ct.nii.gz", "b/ct.mhd"]):
        save(noise(seed=seed), tmp_path / name)
    write_series(noise(seed=2), tmp_path / "c" / "study", name="x{k}")
    write_series(noise(seed=3), tmp_path / "c" / "study", name="y{k}", SeriesNumber=7)
    files = write_series(noise(seed=4), tmp_path / "d")
    save(noise(seed=5), tmp_path / "e_image.nii.gz")
    for name in ("e_label.nii.gz", "a/drawn.seg.nrrd", ".partial-1/ct.nii.gz", "a/._ct.nii.gz"):
        save(noise(), tmp_path / name)
    write_series(noise(), tmp_path / "scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    (tmp_path / "README").write_text("scans")
    mask = Scan(noise().voxels > 0, noise().affine, sources=tuple(files))
    for name in ("out.nii.gz", "out.nrrd", "out.mha", "d/out.dcm"):
        write_mask(mask, tmp_path / name, [Organ("liver", 1)])
    write_picture(noise(), tmp_path / "picture.nii.gz")

    sources = list(find_scans([tmp_path, tmp_path / "d", tmp_path / "a/ct.nii.gz"]))
    assert [one.name for one in sources] == ["a_ct", "b_ct", "c_study_series2", "c_study_series7", "d", "e_image"]
    for seed, source in enumerate(sources):
        assert_same(read_scan(source.path, source.series), noise(seed=seed))
    monkeypatch.delattr("OWTEngine.scans.dicom.headers.read_elements")  # no header is parsed again
    for seed, source in enumerate(sources):
        assert_same(source.read(), noise(seed=seed))


def test_bad_cases_fail_only_when_read(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "empty").mkdir()
    (tmp_path / "tree/a.nii.gz").write_bytes(b"\x1f\x8b")
    for folder, length in (("b", 300), ("c", -20)):
        path = write_series(noise(), tmp_path / "tree" / folder)[0]
        path.write_bytes(path.read_bytes()[:length])
    write_series(noise(), tmp_path / "tree/good")
    *bad, good = find_scans([tmp_path / "absent.nii", tmp_path / "nothing", tmp_path / "empty", tmp_path / "tree"])
    assert [source.name for source in bad] == ["absent", "nothing", "empty", "a", "b", "c"]
    for source, cause in zip(bad, ["Cannot read", "Cannot read", "no scans", *["truncated"] * 3], strict=True):
        with pytest.raises(InputError, match=cause):
            source.read()
    assert_same(good.read(), noise())


def test_names_never_collide(tmp_path):
    paths = [save(noise(), tmp_path / name) for name in ("p1/ct.nii", "p2/CT.nii", "p2/CT.nrrd", "p3/mr.nii")]
    found = names(*paths)
    assert (found[0], found[3]) == ("p1_ct", "mr")
    assert len({name.casefold() for name in found}) == 4
    assert names(*paths[::-1]) == found[::-1]


def test_copies_of_a_series_are_separate_cases(tmp_path):
    write_series(noise(), tmp_path / "one")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    assert names(tmp_path) == ["one", "two"]


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    save(noise(), tmp_path / "store/ct.nii")
    (tmp_path / "cohort").mkdir()
    for name, target in (("a", "store"), ("b", "store"), ("loop", "cohort")):
        (tmp_path / "cohort" / name).symlink_to(tmp_path / target, target_is_directory=True)
    assert names(tmp_path / "cohort") == ["a_ct", "b_ct"]


def test_the_slices_of_a_series_are_one_case(tmp_path, monkeypatch):
    files = write_series(noise(), tmp_path / "case")
    assert names(*files) == ["case"]
    monkeypatch.chdir(tmp_path / "case")
    assert names(".") == names(files[0].name) == ["case"]


def test_a_folder_that_cannot_be_opened_is_a_failure(tmp_path, monkeypatch):
    for name in ("locked", "open"):
        write_series(noise(), tmp_path / name)
    scandir = os.scandir

    def refuse(path):
        if os.fspath(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    locked, readable = find_scans([tmp_path])
    assert readable.read().voxels.any()
    with pytest.raises(InputError, match="locked: Permission denied"):
        locked.read()
