import os
import shutil

import pytest

from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.find import find_scans
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.write import write_mask, write_picture
from Testing.scans.dicom_writer import item, write_series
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


def failures(*paths):
    found = {}
    for source in find_scans(paths):
        try:
            source.read()
        except InputError as error:
            found[source.name] = str(error)
    return found


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("p.7z", "Unpack"),
        ("p.tar.gz", "Unpack"),
        ("IM0001.gz", "Unpack"),
        ("1.2.840.17.gz", "Unpack"),
        ("ct.nii.zst", "Unpack"),
        ("ct.img", ".hdr"),
        ("p.zip", "damaged"),
        ("ct.mgz", "Convert"),
        ("ct.nii (1).gz", "download"),
        ("ct.nii.gz.part", "download"),
        ("IM1.dcm", "empty or damaged"),
    ],
)
def test_a_file_that_promises_a_scan_is_a_failure(tmp_path, name, cause):
    write_series(noise(), tmp_path / "good")
    (tmp_path / "good" / "empty.dcm").touch()
    (tmp_path / name).write_bytes(bytes(300))
    (message,) = failures(tmp_path).values()
    assert name in message and cause in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": [3]}, "2D image"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"),
        ({"edit": lambda one, k: setattr(one, "StudyInstanceUID", f"2.25.{k}")}, "study UID"),
        ({"edit": lambda one, k: one.update({"SeriesInstanceUID": f"2.25.{k}", "SeriesNumber": k})}, "2D image"),
        ({"ImageType": ["DERIVED", "SECONDARY"], "edit": lambda one, k: one.pop("PixelSpacing")}, "no orientation"),
    ],
)
def test_a_patient_whose_images_make_no_volume_is_a_failure(tmp_path, options, cause):
    write_series(noise(), tmp_path / "good")
    write_series(noise(), tmp_path / "lost", **options)
    found = failures(tmp_path)
    assert found and all(name.startswith("lost") and cause in message for name, message in found.items())


def test_beside_a_volume_of_its_study_only_a_long_series_is_a_failure(tmp_path):
    study = {"StudyInstanceUID": "2.25.1"}
    write_series(noise(), tmp_path / "p", **study)
    write_series(noise(), tmp_path / "p", keep=[0], name="bolus", SeriesNumber=3, **study)
    assert names(tmp_path) == ["p"]
    write_series(noise(shape=(12, 4, 4)), tmp_path / "p", name="m{k}", SeriesNumber=4, ImageType=["MOSAIC"], **study)
    assert names(tmp_path) == ["p", "p_series4"]
    assert list(failures(tmp_path)) == ["p_series4"]


def test_a_long_series_in_colour_is_a_failure_unless_its_study_has_a_volume(tmp_path):
    study = {"StudyInstanceUID": "2.25.1"}
    write_series(noise(shape=(12, 4, 4)), tmp_path / "colour", PhotometricInterpretation="PALETTE COLOR", **study)
    write_series(noise(), tmp_path / "other")
    assert "colour or vector" in failures(tmp_path)["colour"]
    write_series(noise(), tmp_path / "grey", **study)
    assert names(tmp_path) == ["grey", "other"]


def test_volumes_that_share_several_files_are_all_found(tmp_path):
    for part in ([0, 1, 2, 3], [4, 5, 6, 7]):

        def mark(dataset, _):
            for frame, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence):
                groups.MREchoSequence = [item(EffectiveEchoTime=1.0 + frame // 4)]

        study = {"StudyInstanceUID": "2.25.1", "SeriesInstanceUID": "2.25.2", "Modality": "MR"}
        write_series(noise(), tmp_path, keep=2 * part, enhanced=True, edit=mark, **study)
    assert [source.read().voxels.shape for source in find_scans([tmp_path])] == 2 * [(8, 10, 12)]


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
