"""NIfTI, NRRD and MetaImage files, written by other libraries."""

import gzip
import subprocess
import sys
import tracemalloc

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK

from OWTEngine.errors import InputError
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from Testing.scans.dicom_writer import write_series
from Testing.scans.samples import AXIAL, OBLIQUE, TILTED, assert_same, noise, orientations, refusal, save

FORMATS = (".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd")


@pytest.mark.parametrize("ending", FORMATS)
def test_every_axis_order(tmp_path, ending):
    for index, affine in enumerate([*orientations(OBLIQUE), TILTED]):
        scan = read_scan(save(noise(affine), tmp_path / f"{index}{ending}", compress=bool(index % 2)))
        assert_same(scan, noise(affine))
        assert scan.voxels.flags.c_contiguous and scan.voxels.flags.writeable and scan.voxels.dtype == np.int16
        assert len(scan.sources) == (2 if ending in (".nhdr", ".mhd") else 1)


def test_qform_alone(tmp_path):
    for affine in [*orientations(), *orientations(OBLIQUE)]:
        image = nibabel.Nifti1Image(noise().voxels.T, None)
        image.set_qform(affine, 1)
        image.to_filename(tmp_path / "a.nii")
        assert_same(read_scan(tmp_path / "a.nii"), noise(affine))


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_any_pixel_type_of_small_whole_numbers_stays_small(tmp_path, ending, dtype):
    clean = Scan((noise().voxels % 100).astype(dtype), AXIAL)
    scan = read_scan(save(clean, tmp_path / f"a{ending}"))
    assert_same(scan, clean)
    assert scan.voxels.dtype == (np.uint8 if dtype == "u1" else np.int16)


@pytest.mark.parametrize(("dtype", "value"), [("u2", 60000), ("i4", -70000), ("f8", 0.25)])
def test_a_late_value_beyond_int16_is_kept(tmp_path, dtype, value):
    clean = Scan(np.abs(noise().voxels).astype(dtype), AXIAL)
    clean.voxels[-2, 3, 4] = value
    scan = read_scan(save(clean, tmp_path / "a.nii"))
    assert_same(scan, clean)
    assert scan.voxels.dtype == np.float32


def test_nan_becomes_the_lowest_value(tmp_path):
    voxels = noise().voxels.astype("f4")
    voxels[0], voxels[3, 1, :2] = np.nan, (np.inf, -np.inf)
    expected = np.where(np.isfinite(voxels), voxels, voxels[np.isfinite(voxels)].min())
    assert_same(read_scan(save(Scan(voxels, AXIAL), tmp_path / "a.nii.gz")), Scan(expected, AXIAL))


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("slope", "intercept"), [(1, -1024), (0.5, 3), (1, 32000)])
def test_big_endian_scaled_nifti_in_metres(tmp_path, kind, slope, intercept):
    stored = noise().voxels
    image = kind(stored.T, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AXIAL, kind.header_class(endianness=">"), dtype="i2")
    image.header.set_slope_inter(slope, intercept)
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "a.nii.gz")
    assert_same(read_scan(tmp_path / "a.nii.gz"), Scan(stored.astype(float) * slope + intercept, AXIAL))


def test_contradicting_orientations_are_noted(tmp_path):
    image = nibabel.Nifti1Image(noise().voxels.T, AXIAL)
    image.set_qform(AXIAL * [-1, 1, 1, 1], 1, update_affine=False)
    image.to_filename(tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    assert_same(scan, noise())
    assert "contradict" in scan.notes[0]


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2"])
def test_big_endian_nrrd_in_ras(tmp_path, encoding):
    header = {"space": "RAS", "space directions": OBLIQUE[:3, :3].T, "space origin": OBLIQUE[:3, 3]}
    nrrd.write(str(tmp_path / "a.nrrd"), noise().voxels.T.astype(">i2"), header | {"encoding": encoding})
    assert_same(read_scan(tmp_path / "a.nrrd"), noise(OBLIQUE))


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
def test_awkward_names(tmp_path, ending):
    path = save(noise(), tmp_path / f"a{ending}").rename(tmp_path / f"Печень 肝臓 v1.2{ending.upper()}")
    assert_same(read_scan(str(path)), noise())


def test_nifti_unpacked_but_not_renamed(tmp_path):
    assert_same(read_scan(save(noise(), tmp_path / "a.nii").rename(tmp_path / "a.nii.gz")), noise())


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
def test_frames(tmp_path, ending):
    images = [SimpleITK.ReadImage(save(noise(seed=seed), tmp_path / "a.mha")) for seed in range(3)]
    SimpleITK.WriteImage(SimpleITK.JoinSeries(images[:1]), one := tmp_path / f"one{ending}")
    SimpleITK.WriteImage(SimpleITK.JoinSeries(images), three := tmp_path / f"three{ending}")
    assert_same(read_scan(one), noise())
    assert_same(read_scan(three, frame=1), noise(seed=1))
    refusal(three, "3 frames.*--frame, from 0 to 2")
    refusal(three, "no frame 3", frame=3)
    refusal(three, "no frame -1", frame=-1)
    refusal(one, "leave out --frame", frame=1)
    refusal(one, "Leave out --series", series="2")


def test_frames_of_a_slicer_sequence(tmp_path):
    header = {"space": "RAS", "space directions": [[np.nan] * 3, *AXIAL[:3, :3].T], "space origin": AXIAL[:3, 3]}
    frames = np.stack([noise(seed=seed).voxels.T for seed in range(2)])
    nrrd.write(str(tmp_path / "a.seq.nrrd"), frames, header | {"kinds": ["list", "domain", "domain", "domain"]})
    assert_same(read_scan(tmp_path / "a.seq.nrrd", frame=1), noise(seed=1))


@pytest.mark.parametrize("ending", [".nii.gz", ".nii", ".nrrd", ".mha"])
@pytest.mark.parametrize("compress", [False, True])
def test_truncated_anywhere(tmp_path, capfd, ending, compress):
    path = save(noise(), tmp_path / f"a{ending}", compress)
    whole = path.read_bytes()
    for length in [*range(0, len(whole) - 20, 23), len(whole) - 20]:
        path.write_bytes(whole[:length])
        refusal(path, "truncated|damaged")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
def test_a_flipped_bit_fails_the_checksum(tmp_path, ending):
    path = save(noise(), tmp_path / f"a{ending}")
    damaged = bytearray(path.read_bytes())
    damaged[-200] ^= 1
    path.write_bytes(damaged)
    refusal(path, "damaged")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("ending", [".nii", ".nrrd", ".mha"])
def test_a_damaged_header_gives_a_scan_or_one_line(tmp_path, ending):
    path = save(noise(), tmp_path / f"a{ending}", compress=False)
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for _ in range(300):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(0, 350, 3)] = random.integers(0, 256, 3)
        path.write_bytes(damaged)
        try:
            assert np.isfinite(read_scan(path).affine).all()
        except InputError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha", ".png"])
def test_flat_images(tmp_path, ending):
    for size in ([9, 9], [9, 9, 1]):
        SimpleITK.WriteImage(SimpleITK.Image(size, SimpleITK.sitkUInt8), tmp_path / f"a{ending}")
        refusal(tmp_path / f"a{ending}", "2D image")


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
def test_colour_images(tmp_path, ending):
    SimpleITK.WriteImage(SimpleITK.Image([9, 9, 9], SimpleITK.sitkVectorUInt8, 3), tmp_path / f"a{ending}")
    refusal(tmp_path / f"a{ending}", "colour")


def test_no_orientation(tmp_path):
    nibabel.Nifti1Image(noise().voxels, None).to_filename(tmp_path / "a.nii")
    nrrd.write(str(tmp_path / "a.nrrd"), noise().voxels, {"spacings": [1, 1, 2]})
    path = save(noise(), tmp_path / "a.mha")
    path.write_bytes(path.read_bytes().replace(b"TransformMatrix", b"Unknown"))
    for name in ("a.nii", "a.nrrd", "a.mha"):
        refusal(tmp_path / name, "no orientation")


@pytest.mark.parametrize("ending", [".nii", ".nrrd", ".mha"])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_absurd_spacing(tmp_path, ending, scale):
    refusal(save(noise(AXIAL * [scale, scale, scale, 1]), tmp_path / f"a{ending}"), "absurd spacing")


def test_a_huge_claim_is_refused_before_allocating(tmp_path):
    header = nibabel.Nifti1Image(noise().voxels, AXIAL).header
    header["dim"][1:4], header["vox_offset"] = 2000, 352
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(999)))
    for path in (save(noise(), tmp_path / "a.nrrd"), save(noise(), tmp_path / "a.mha")):
        path.write_bytes(path.read_bytes().replace(b"12 10 8", b"2000 2000 2000"))
    tracemalloc.start()
    for name in ("a.nii.gz", "a.nrrd", "a.mha"):
        refusal(tmp_path / name, "too large.*size limit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


@pytest.mark.parametrize(("shape", "spacing"), [((60, 128, 128), (17, 17, 33)), ((4, 128, 128), (17, 17, 3))])
@pytest.mark.parametrize("ending", [".nii", ".nrrd", ".mha"])
def test_a_scan_too_wide_for_a_model_is_refused_from_its_header(tmp_path, ending, shape, spacing):
    path = save(Scan(np.zeros(shape, np.uint8), np.diag([*spacing, 1.0])), tmp_path / f"a{ending}", compress=False)
    path.write_bytes(path.read_bytes()[:1000])
    refusal(path, "2,176 x 2,176.*too much memory")


def test_a_whole_body_in_the_widest_field_is_read(tmp_path):
    scan = noise(np.diag([20.0, 20, 20, 1]), (110, 40, 40))
    assert_same(read_scan(save(scan, tmp_path / "a.nii")), scan)


def test_paths_that_are_no_scan(tmp_path):
    refusal(tmp_path / "absent.nii.gz", "No such file|cannot find")
    refusal(tmp_path, "no DICOM images")
    (tmp_path / "notes.txt").write_text("hello")
    refusal(tmp_path / "notes.txt", "not a scan")
    save(noise(), tmp_path / "a.mhd", compress=False)
    (tmp_path / "a.raw").unlink()
    refusal(tmp_path / "a.mhd", "a.raw")


def test_a_scan_is_held_once(tmp_path):
    path = save(Scan(np.zeros((200, 128, 128), "f8"), AXIAL), tmp_path / "a.nii.gz")
    tracemalloc.start()
    scan = read_scan(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * scan.voxels.size * 2


@pytest.mark.parametrize(("name", "unneeded"), [("dicom", "nibabel pydicom SimpleITK"), ("a.nii.gz", "SimpleITK")])
def test_reading_imports_only_the_library_that_it_needs(tmp_path, name, unneeded):
    save(noise(), tmp_path / "a.nii.gz")
    write_series(noise(), tmp_path / "dicom")
    code = (
        "import sys; from OWTEngine.scans import find, modality, write;"
        "[one.read() for one in find.find_scans(sys.argv[1:2])];"
        "assert not {'scipy.ndimage', 'nrrd', *sys.argv[2].split()} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / name, unneeded], check=True)


def test_a_command_reads_nifti_without_importing_pydicom(tmp_path):
    """It must stay importable, since the next scan may be compressed DICOM."""
    code = """
import sys
from OWTEngine.cli import main
assert main(["segment", sys.argv[1], "-o", sys.argv[2]]) == 0
assert "nibabel" in sys.modules and "pydicom" not in sys.modules
import pydicom
"""
    air = save(Scan(np.full((8, 10, 12), -1000, np.int16), AXIAL), tmp_path / "air.nii")
    subprocess.run([sys.executable, "-c", code, air, tmp_path / "mask.nii"], check=True)
