"""DICOM in a zip gives what the unpacked folder gives."""

import shutil
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pydicom
import pytest
from pydicom import uid

from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.dicom import archives
from OWTEngine.scans.find import find_scans
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.write import write_mask
from Testing.scans.dicom_writer import write_series
from Testing.scans.samples import assert_same, noise, refusal, save


def pack(folder):
    archive = Path(shutil.make_archive(folder, "zip", folder))
    shutil.rmtree(folder)
    return archive


@pytest.mark.parametrize("enhanced", [False, True])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
def test_it_is_read_in_place(tmp_path, monkeypatch, syntax, enhanced):
    files = write_series(noise(), tmp_path / "p" / "DICOM" / "1", syntax=syntax, enhanced=enhanced)
    (tmp_path / "p" / "__MACOSX").mkdir()
    (tmp_path / "p" / "__MACOSX" / "._IM0000.dcm").write_bytes(files[0].read_bytes()[:400])
    archive = pack(tmp_path / "p")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (source,) = find_scans([tmp_path])
    assert (source.path, source.files, source.series, source.name) == (archive, (archive,), None, "p")
    for scan in (read_scan(archive), read_scan(tmp_path), source.read()):
        assert_same(scan, noise())
        assert scan.sources == (archive,)
    assert list(tmp_path.iterdir()) == [archive]
    assert not archives._open.cache_info().currsize


def test_a_seg_references_its_slices(tmp_path):
    files = write_series(noise(), tmp_path / "p")
    series = pydicom.dcmread(files[0]).SeriesInstanceUID
    scan = read_scan(pack(tmp_path / "p"))
    write_mask(replace(scan, voxels=scan.voxels > 0), tmp_path / "a.dcm", [Organ("liver", 1)])
    assert pydicom.dcmread(tmp_path / "a.dcm").ReferencedSeriesSequence[0].SeriesInstanceUID == series


def test_several_patients_and_what_cannot_be_read(tmp_path):
    for seed in range(2):
        write_series(noise(seed=seed), tmp_path / "export" / str(seed))
    save(noise(), tmp_path / "export" / "ct.nii.gz")
    refusal(archive := pack(tmp_path / "export"), "2 series")
    for given in (tmp_path, archive):
        *sources, rest = find_scans([given])
        assert len({source.name for source in (*sources, rest)}) == 3
        for seed, source in enumerate(sources):
            assert_same(source.read(), noise(seed=seed))
            assert_same(read_scan(source.path, source.series), noise(seed=seed))
        with pytest.raises(InputError, match="Unpack it first"):
            rest.read()


def test_a_zip_beside_its_unpacked_series_or_without_scans_is_no_obstacle(tmp_path):
    write_series(noise(), tmp_path / "p")
    shutil.make_archive(tmp_path / "p", "zip", tmp_path / "p")
    with zipfile.ZipFile(tmp_path / "letters.zip", "w") as archive:
        archive.writestr("letter.txt", "hello")
    assert_same(read_scan(tmp_path), noise())
    assert len(list(find_scans([tmp_path]))) == 2
    refusal(tmp_path / "letters.zip", "no DICOM images")


def test_odd_and_repeated_names(tmp_path):
    files = write_series(noise(), tmp_path / "p")
    with zipfile.ZipFile(tmp_path / "a.ZIP", "w") as archive, pytest.warns(UserWarning, match="Duplicate"):
        for file, name in zip(files, ["/a", "../b", "c\\d", "./e", "f", "f", "Печень", "C:/g"], strict=True):
            archive.writestr(name, file.read_bytes())
    assert_same(read_scan(tmp_path / "a.ZIP"), noise())


def test_refusals(tmp_path, monkeypatch):
    files = write_series(noise(shape=(3, 128, 128)), tmp_path / "p")
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for file in files:
            archive.write(file, file.name)
    whole = path.read_bytes()
    entry = whole.rindex(b"PK\x01\x02")
    for number, (offset, bits, cause) in enumerate(
        [(-900, 1, "damaged"), (entry + 8, 1, "password"), (entry + 10, 9, "Unpack")]
    ):
        changed = bytearray(whole)
        changed[offset] ^= bits
        (tmp_path / f"{number}.zip").write_bytes(changed)
        with pytest.raises(InputError, match=cause):
            [source.read() for source in find_scans([tmp_path / f"{number}.zip"])]
        refusal(tmp_path / f"{number}.zip", cause)
    monkeypatch.setattr(archives, "MAX_MEMBER_BYTES", 1000)
    refusal(path, "size limit")
