"""DICOM series as hospitals store them."""

import shutil

import numpy as np
import pydicom
import pytest
from pydicom import uid

from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from Testing.scans.dicom_writer import PATIENT_ID, write_series
from Testing.scans.samples import (
    AXIAL,
    POSES,
    SAGITTAL,
    assert_same,
    assert_same_in_patient,
    noise,
    orientations,
    read_with_itk,
    refusal,
)

SERIES = {"SeriesInstanceUID": "2.25.1234", "StudyInstanceUID": "2.25.1"}


def ramp(depth, step):
    """Ten units for each millimetre from the first slice, so that a misplaced slice shows."""
    voxels = np.rint(np.arange(depth) * step * 10).astype(np.int16)[:, None, None] * np.ones((4, 5), np.int16)
    return Scan(voxels, AXIAL * [1, 1, step / AXIAL[2, 2], 1])


def test_simpleitk_agrees_with_the_writer(tmp_path):
    assert_same(read_with_itk([str(path) for path in write_series(noise(), tmp_path)]), noise())


@pytest.mark.parametrize("enhanced", [False, True])
def test_every_pose(tmp_path, enhanced):
    for index, affine in enumerate([*POSES.values(), *orientations()]):
        clean = noise(affine, (3, 4, 5))
        files = write_series(clean, tmp_path / str(index), enhanced=enhanced)
        scan = read_scan(tmp_path / str(index))
        assert_same_in_patient(scan, clean)
        assert (scan.modality, set(scan.sources), scan.notes, scan.voxels.dtype) == ("CT", set(files), (), np.int16)
        if enhanced:
            assert_same(scan, clean)


@pytest.mark.parametrize("enhanced", [False, True])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_transfer_syntaxes_with_a_rescale_that_differs_by_slice(tmp_path, syntax, enhanced):
    if syntax.is_compressed and not pydicom.pixels.get_encoder(syntax).is_available:
        pytest.skip("pydicom has no encoder for it")
    clean = noise(shape=(4, 64, 64))
    write_series(clean, tmp_path, syntax=syntax, enhanced=enhanced, rescale=lambda k: (0.5 ** (k % 2), -100 * k))
    assert_same(read_scan(tmp_path), clean)


def test_a_messy_folder(tmp_path):
    folder = tmp_path / "Печень" / "0001"
    files = write_series(noise(), folder, keep=[3, 0, 7, 5, 1, 2, 6, 4], name="{k}/I", signed=False, **SERIES)
    shutil.copy(files[0], files[0].with_name("I copy"))
    write_series(noise(SAGITTAL), folder, keep=[0], name="scout", **SERIES)
    write_series(noise(SAGITTAL), folder, keep=[0, 1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesNumber=1)
    screenshot = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "name": "dose{k}", "keep": [0, 1]}
    write_series(noise(), folder, edit=lambda dataset, k: dataset.pop("ImagePositionPatient"), **screenshot)
    for name, content in {"Thumbs.db": b"\xd0\xcf" * 99, "empty.dcm": b"", "._I": files[0].read_bytes()[:400]}.items():
        (folder / name).write_bytes(content)
    scan = read_scan(tmp_path)
    assert_same(scan, noise())
    assert len(scan.notes) == 1 and "localiser" in scan.notes[0]


def test_files_without_a_preamble(tmp_path):
    for path in write_series(noise(), tmp_path, syntax=uid.ImplicitVRLittleEndian):
        content = path.read_bytes()
        path.write_bytes(content[144 + int.from_bytes(content[140:144], "little") :])
    assert_same(read_scan(tmp_path), noise())


def test_the_list_of_series_hides_short_names_that_are_joined(tmp_path):
    write_series(noise(), tmp_path, name="a{k}", PatientName="Li^Wei", SeriesDescription="LiWei", **SERIES)
    write_series(noise(seed=1), tmp_path, name="b{k}", SeriesNumber=5)
    refusal(tmp_path, r"2 series: 2 \(CT, \*, axial")


def test_several_series_are_listed_and_chosen(tmp_path):
    write_series(noise(), tmp_path, name="a{k}", SeriesDescription=f"Arterial QUIXOTE {PATIENT_ID}", **SERIES)
    venous = write_series(noise(seed=1), tmp_path, name="b{k}", SeriesNumber=5, SeriesDescription="Venous")
    refusal(tmp_path, r"2 series: 2 \(CT, Arterial \* \*, axial, 12 x 10 x 8\); 5 \(CT, Venous.*--series")
    refusal(tmp_path, "no such series.*Venous", series="9")
    assert_same(read_scan(tmp_path, series="2.25.1234"), noise())
    for scan in (read_scan(tmp_path, series="5"), read_scan(tmp_path, series="venous"), read_scan(venous[3])):
        assert_same(scan, noise(seed=1))


@pytest.mark.parametrize("tag", ["AcquisitionNumber", "TemporalPositionIdentifier", "EchoNumbers", "InstanceNumber"])
def test_phases_in_one_series_are_never_mixed(tmp_path, tag):
    for phase in (0, 1):

        def edit(dataset, k, phase=phase):
            setattr(dataset, tag, 8 * phase + k if tag == "InstanceNumber" else phase + 1)

        write_series(noise(seed=phase), tmp_path, name=f"{{k}}_{1 - phase}", edit=edit, **SERIES)
    message = refusal(tmp_path, "2 series.*--frame from 0 to 1")
    assert_same(read_scan(tmp_path, frame=1), noise(seed=1))
    assert_same(read_scan(tmp_path, series=message.split("series: ")[1].split()[0]), noise())


def test_acquisitions_at_odd_offsets_are_apart_but_interleaved_ones_together(tmp_path):
    for phase in (0, 1):
        shifted = noise(AXIAL + np.outer([0, 0, 0.7 * phase, 0], [0, 0, 0, 1]))
        options = {"name": f"{phase}_{{k}}", "AcquisitionNumber": phase, **SERIES}
        write_series(shifted, tmp_path / "phases", **options)
        write_series(noise(), tmp_path / "interleaved", keep=range(phase, 8, 2), **options)
    refusal(tmp_path / "phases", "2 series")
    assert_same(read_scan(tmp_path / "interleaved"), noise())


def test_two_patients_with_one_series_uid_are_never_joined(tmp_path):
    write_series(noise(), tmp_path / "a", keep=range(4), **SERIES)
    write_series(noise(), tmp_path / "b", keep=range(4, 8), PatientID="other", **SERIES)
    refusal(tmp_path, "2 series")


def test_acquisitions_that_share_an_end_slice_are_one_volume(tmp_path):
    write_series(noise(), tmp_path, keep=range(5), name="a{k}", **SERIES)
    write_series(noise(), tmp_path, keep=range(4, 8), name="b{k}", AcquisitionNumber=2, **SERIES)
    assert_same(read_scan(tmp_path), noise())


@pytest.mark.parametrize("step", [0.5, 0.625, 10])
def test_positions_rounded_to_a_tenth_are_even(tmp_path, step):
    def edit(dataset, k):
        dataset.ImagePositionPatient[2] = round(dataset.ImagePositionPatient[2], 1)

    write_series(ramp(20, step), tmp_path, edit=edit)
    scan = read_scan(tmp_path)
    assert_same(scan, ramp(20, step), atol=0.05)
    assert not scan.notes


def test_uneven_steps_are_placed_in_space(tmp_path):
    write_series(ramp(40, 0.5), tmp_path, keep=[0, 3, 6, 9, 12, 19, 26, 33, 39])
    scan = read_scan(tmp_path)
    assert_same(scan, ramp(14, 1.5))
    assert len(scan.notes) == 1 and "uneven (1.5 to 3.5 mm)" in scan.notes[0]


def test_a_gap_is_named_and_a_long_one_refused(tmp_path):
    files = write_series(ramp(20, 2.5), tmp_path)
    files[5].unlink()
    scan = read_scan(tmp_path)
    assert_same(scan, ramp(20, 2.5))
    assert "gap of 5 mm between the slices at -110.0 and -105.0 mm" in scan.notes[1]
    for path in files[6:14]:
        path.unlink()
    refusal(tmp_path, "missing.*gap of 25 mm")


@pytest.mark.parametrize("keep", [(0, 1, 2, 18, 34, 50, 51, 52), (0, 1, 17, 18, 34, 35, 51), (0, 16, 32, 48)])
def test_repeated_long_gaps_are_refused_as_one_is(tmp_path, keep):
    write_series(ramp(53, 2.5), tmp_path, keep=keep)
    refusal(tmp_path, "missing.*gap of 40 mm")


@pytest.mark.parametrize("times", [1, 3])
@pytest.mark.parametrize("name", ["{time}_{{k}}", "{{k}}/{time}"])
def test_a_series_uid_for_each_slice(tmp_path, name, times):
    for time in range(times):
        options = {"name": name.format(time=time), "TemporalPositionIdentifier": time + 1, **SERIES}
        files = write_series(
            noise(seed=time), tmp_path, edit=lambda one, k: setattr(one, "SeriesInstanceUID", f"2.25.{k}"), **options
        )
    scan = read_scan(tmp_path, frame=times - 1)
    assert_same(scan, noise(seed=times - 1))
    assert "series UIDs" in scan.notes[0]
    if "/" not in name:
        files[-1].write_bytes(files[-1].read_bytes()[:-300])
        refusal(tmp_path, "truncated")


@pytest.mark.parametrize(("modality", "intercept"), [("MR", 0), ("CT", -1024)])
def test_a_negative_is_turned_as_itk_turns_it(tmp_path, modality, intercept):
    clean = Scan(np.abs(noise().voxels) % 1100 + np.int16(intercept), AXIAL)

    def edit(dataset, k):
        dataset.PixelData = (4095 - dataset.pixel_array).tobytes()
        dataset.update({"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11})

    files = write_series(clean, tmp_path, signed=False, rescale=lambda k: (1, intercept), edit=edit, Modality=modality)
    assert_same(read_with_itk([str(path) for path in files]), clean)
    assert_same(read_scan(tmp_path), clean)


@pytest.mark.parametrize("slope", [1, -1])
def test_hounsfield_units_that_are_only_shown_as_a_negative_are_kept(tmp_path, slope):
    clean = Scan(noise().voxels % 1100 - np.int16(1000), AXIAL)
    write_series(clean, tmp_path, rescale=lambda k: (slope, -1024 * slope), PhotometricInterpretation="MONOCHROME1")
    assert_same(read_scan(tmp_path), clean)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_a_modality_lut_is_applied(tmp_path, syntax):
    table = np.random.default_rng(0).integers(0, 30000, 2500).astype("<u2")

    def edit(dataset, k):
        del dataset.RescaleSlope, dataset.RescaleIntercept
        dataset.ModalityLUTSequence = [lut := pydicom.Dataset()]
        lut.add_new("LUTDescriptor", "US", [len(table), 100, 16])
        lut.add_new("LUTData", "OW", table.tobytes())

    write_series(noise(), tmp_path, signed=False, syntax=syntax, edit=edit, Modality="MR")
    assert_same(read_scan(tmp_path), Scan(table[(noise().voxels + 1024 - 100).clip(0, len(table) - 1)], AXIAL))


def test_slices_that_do_not_line_up(tmp_path):
    def edit(dataset, k):
        dataset.ImagePositionPatient[0] += 10 * (k > 3)

    write_series(noise(), tmp_path, edit=edit)
    refusal(tmp_path, "do not line up")


@pytest.mark.parametrize(
    ("signed", "stored", "stated"),
    [(False, 63536, 63536), (True, 32767, 32767), (False, 4095, 4095), (True, 1024, 1024)],
)
def test_padding_becomes_air(tmp_path, signed, stored, stated):
    clean = noise()
    clean.voxels[:, :, [0, -1]], clean.voxels[:, :, [1, -2]], clean.voxels[:, 5, 5] = -1024, 40, 0

    def edit(dataset, k):
        pixels = dataset.pixel_array.copy()
        pixels[:, [0, -1]] = stored
        dataset.PixelData = pixels.tobytes()
        dataset.add_new("PixelPaddingValue", "SS" if signed else "US", stated)

    write_series(clean, tmp_path, signed=signed, edit=edit)
    assert_same(read_scan(tmp_path), clean)


@pytest.mark.parametrize("signed", [False, True])
def test_bits_above_those_stored_are_ignored(tmp_path, signed):
    def edit(dataset, k):
        dataset.PixelData = (np.frombuffer(dataset.PixelData, "<u2") & 0x0FFF | 0x4000).tobytes()
        dataset.BitsStored, dataset.HighBit = 12, 11

    write_series(noise(), tmp_path, signed=signed, rescale=lambda k: (1, 0 if signed else -1024), edit=edit)
    assert_same(read_scan(tmp_path), noise())


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless], ids=["plain", "compressed"])
def test_an_end_slice_truncated_anywhere_spoils_the_series(tmp_path, capfd, syntax):
    path = write_series(noise(shape=(3, 24, 24)), tmp_path, syntax=syntax)[-1]
    whole = path.read_bytes()
    for length in range(132, len(whole) - 10, 17):
        path.write_bytes(whole[:length])
        refusal(tmp_path, f"{path.name} is truncated")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": [0]}, "2D image"),
        ({"PhotometricInterpretation": "RGB"}, "colour"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localiser"),
        ({"edit": lambda dataset, k: dataset.pop("ImageOrientationPatient")}, "no orientation"),
        ({"edit": lambda dataset, k: setattr(dataset, "PixelSpacing", [900, 900])}, "absurd spacing"),
        ({"Rows": 60000, "Columns": 60000}, "size limit"),
    ],
)
def test_refusals(tmp_path, options, cause):
    files = write_series(noise(), tmp_path, **options)
    refusal(tmp_path, cause)
    refusal(files[0], cause)
