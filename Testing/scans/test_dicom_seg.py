"""DICOM SEG, read back with plain pydicom and with dcmqi."""

import shutil
import subprocess
import sys
import sysconfig
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.write import check_output, format_notes, write_mask
from Testing.scans.dicom_writer import write_series
from Testing.scans.samples import LPS, POSES, SHARED, assert_same_in_patient, needs_shared, noise, read_with_itk, save

ORGANS = [Organ("liver", 1), Organ("left_kidney", 3), Organ("spleen", 4)]


def segment(source):
    """The liver and left kidney, by threshold, with an empty slice at each end if there is room."""
    scan = read_scan(source)
    low, high = np.quantile(scan.voxels, [0.7, 0.9])
    voxels = np.select([scan.voxels > high, scan.voxels > low], [3, 1]).astype(np.uint8)
    if len(voxels) > 5:
        voxels[[0, -1]] = 0
    return replace(scan, voxels=voxels)


def faults(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    assert "Segmentation" in report
    return [line for line in report.splitlines() if line.startswith("Error")]


def read_frames(path, mask):
    """Paint each frame where its header says that it lies, and check what it says it was made from."""
    seg, voxels = pydicom.dcmread(path), np.zeros_like(mask.voxels)
    sources = {dataset.SOPInstanceUID: dataset for dataset in map(pydicom.dcmread, mask.sources)}
    (series,) = seg.ReferencedSeriesSequence
    assert {item.ReferencedSOPInstanceUID for item in series.ReferencedInstanceSequence} == set(sources)
    shared = seg.SharedFunctionalGroupsSequence[0]
    along_row, along_column = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = np.array([along_column, along_row]) * np.reshape(shared.PixelMeasuresSequence[0].PixelSpacing, (2, 1))
    frames = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for frame, groups in zip(frames, seg.PerFrameFunctionalGroupsSequence, strict=True):
        position = np.array(groups.PlanePositionSequence[0].ImagePositionPatient)
        (reference,) = groups.DerivationImageSequence[0].SourceImageSequence
        source = sources[reference.ReferencedSOPInstanceUID]
        assert (source.SeriesInstanceUID, source.StudyInstanceUID) == (series.SeriesInstanceUID, seg.StudyInstanceUID)
        assert source.get("PatientName", "") == seg.PatientName
        if "ReferencedFrameNumber" in reference:
            source = source.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1]
            source = source.PlanePositionSequence[0]
        np.testing.assert_allclose(position, source.ImagePositionPatient, atol=1e-3)
        indices = mask.grid.to_index((position + np.argwhere(frame) @ steps) @ LPS[:3, :3])
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        voxels[*np.rint(indices).astype(int).T] = ORGANS[number - 1].label
    return voxels


@pytest.mark.parametrize("enhanced", [False, True])
@pytest.mark.parametrize("pose", POSES)
def test_frames_lie_on_their_source_slices(tmp_path, pose, enhanced):
    write_series(noise(POSES[pose], (8, 9, 11)), tmp_path / "in", enhanced=enhanced, keep=[5, 1, 0, 7, 2, 6, 3, 4])
    write_mask(mask := segment(tmp_path / "in"), tmp_path / "a.dcm", ORGANS)
    np.testing.assert_array_equal(read_frames(tmp_path / "a.dcm", mask), mask.voxels)


@pytest.mark.parametrize("pose", ["axial", "rows reversed", "oblique", "sagittal"])
def test_dcmqi_reads_it(tmp_path, pose):
    if not (program := shutil.which("segimage2itkimage", path=sysconfig.get_path("scripts"))):
        pytest.skip("dcmqi is not installed")
    write_series(noise(POSES[pose], (8, 9, 11)), tmp_path / "in", SpacingBetweenSlices=-7)
    write_mask(mask := segment(tmp_path / "in"), tmp_path / "a.dcm", ORGANS)
    command = [program, "--inputDICOM", tmp_path / "a.dcm", "--outputDirectory", tmp_path, "--mergeSegments"]
    subprocess.run(command, check=True, capture_output=True)
    (output,) = tmp_path.glob("*.nrrd")
    assert_same_in_patient(read_with_itk(output), Scan(np.minimum(mask.voxels, 2), mask.affine))


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("enhanced", [False, True])
@pytest.mark.parametrize(("pose", "step"), [("axial", 10), ("oblique", 10 / 3), ("tilted", 10), ("sagittal", 0.7)])
def test_dciodvfy_finds_no_error(tmp_path, pose, step, enhanced):
    affine = POSES[pose] * [1 / 3, 1 / 7, step / 2.5, 1 / 3]
    affine[3, 3] = 1
    write_series(noise(affine, (8, 9, 11)), tmp_path / "in", enhanced=enhanced)
    write_mask(segment(tmp_path / "in"), tmp_path / "a.dcm", ORGANS)
    assert faults(tmp_path / "a.dcm") == []


def test_a_tilt_that_a_reader_will_drop_is_noted():
    assert "dcmqi drops" in format_notes(noise(POSES["tilted"]).grid, "a.dcm")[0]
    assert "ITK drops" in format_notes(noise(POSES["tilted"]).grid, "a.nii.gz")[0]
    assert format_notes(noise(POSES["tilted"]).grid, "a.seg.nrrd") == ()
    assert format_notes(noise(POSES["oblique"]).grid, "a.dcm") == ()


def test_segments_carry_names_codes_and_side(tmp_path):
    def edit(dataset, k):
        dataset.SpecificCharacterSet, dataset.PatientName, dataset.StudyDescription = (
            "ISO_IR 100",
            "Müller^Jörg",
            "Größe",
        )

    write_series(noise(), tmp_path / "in", edit=edit)
    write_mask(segment(tmp_path / "in"), tmp_path / "a.dcm", [*ORGANS, Organ("опухоль", 9)])
    seg = pydicom.dcmread(tmp_path / "a.dcm")
    assert (seg.PatientName, seg.StudyDescription) == ("Müller^Jörg", "Größe")
    assert [item.SegmentLabel for item in seg.SegmentSequence] == ["liver", "left kidney", "spleen", "опухоль"]
    kidney = seg.SegmentSequence[1].SegmentedPropertyTypeCodeSequence[0]
    assert kidney.CodeValue == "64033007"
    assert kidney.SegmentedPropertyTypeModifierCodeSequence[0].CodeMeaning == "Left"


def test_only_slices_that_exist_get_frames(tmp_path):
    write_series(noise(), tmp_path / "in", keep=[0, 1, 2, 4, 5, 6, 7])
    write_mask(mask := segment(tmp_path / "in"), tmp_path / "a.dcm", ORGANS)
    mask.voxels[3] = 0
    np.testing.assert_array_equal(read_frames(tmp_path / "a.dcm", mask), mask.voxels)


def test_an_empty_mask_of_an_anonymised_series(tmp_path):
    def edit(dataset, k):
        for keyword in ("PatientName", "PatientID", "StudyDate", "FrameOfReferenceUID", "AccessionNumber"):
            delattr(dataset, keyword)
        dataset.PatientSex = "U"

    write_series(noise(), tmp_path / "in", edit=edit)
    mask = segment(tmp_path / "in")
    mask.voxels[:] = 0
    write_mask(mask, tmp_path / "a.dcm", ORGANS)
    assert not read_frames(tmp_path / "a.dcm", mask).any()


@needs_shared
@pytest.mark.parametrize(
    "name", ["dicom_seg", "ct_gantry_tilt", "ct_enhanced_multiframe", "mr_enhanced_multiframe", "mr_jpeg_lossless"]
)
def test_real_series(tmp_path, name):
    write_mask(mask := segment(SHARED / name), tmp_path / "a.dcm", ORGANS)
    assert not shutil.which("dciodvfy") or faults(tmp_path / "a.dcm") == []
    np.testing.assert_array_equal(read_frames(tmp_path / "a.dcm", mask), mask.voxels)


def test_the_patient_stays_out_of_warnings(tmp_path):
    write_series(noise(), tmp_path / "in", PatientName="Quixote")  # libraries warn of a name of one part
    code = (
        "import sys; from OWTEngine import organs; from OWTEngine.scans import read, write;"
        "write.write_mask(read.read_scan(sys.argv[1]), sys.argv[2], [organs.Organ('liver', 1)])"
    )
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "in", tmp_path / "a.dcm"], capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")


def test_refusals(tmp_path):
    volume, files = save(noise(), tmp_path / "a.nii"), write_series(noise(), tmp_path / "in")
    write_series(noise(), tmp_path / "anonymous", SeriesInstanceUID="")
    mask, output = segment(tmp_path / "in"), tmp_path / "out" / "a.dcm"
    for bad, cause in (
        (segment(volume), "must reference a DICOM series"),
        (replace(mask, sources=()), "must reference a DICOM series"),
        (segment(tmp_path / "anonymous"), r"empty UIDs \(SeriesInstanceUID\)"),
        (replace(mask, affine=POSES["rows reversed"]), "does not lie on the grid"),
    ):
        with pytest.raises(InputError, match=cause):
            write_mask(bad, output, ORGANS)
    assert not list(output.parent.iterdir())
    with pytest.raises(InputError, match="must reference a DICOM series"):
        check_output(output, [volume], "mask")
    with pytest.raises(InputError, match="never overwritten"):
        check_output(files[0], [tmp_path / "in"], "mask")
    for _ in range(2):  # an earlier result may be replaced
        write_mask(mask, output, ORGANS)
