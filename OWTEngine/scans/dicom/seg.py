"""A mask as a DICOM Segmentation that references the series it was made from."""

from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.uid import generate_uid
from pydicom.valuerep import VALIDATORS, format_number_as_ds

from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.dicom.archives import closing_zips, is_zip, members
from OWTEngine.scans.dicom.headers import Slice, open_dataset, read_header
from OWTEngine.scans.dicom.series import sort_into_series
from OWTEngine.scans.formats import extension
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.stored import LPS

_OTHERWISE = "Write .seg.nrrd or .nii.gz instead."
_NO_SOURCE = f"A DICOM SEG must reference a DICOM series, and this mask was not made directly from one. {_OTHERWISE}"
_DECIMAL_LENGTH = 16  # characters, at most, of a number in DICOM
_REFERENCES = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_PATIENT = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
_MAY_BE_EMPTY = (*_PATIENT, "AccessionNumber", "StudyID", "StudyDate", "StudyTime")


def check_seg_output(path: Path, inputs: Sequence[Path]) -> None:
    """What can be told before the scan is read."""
    if inputs and all(extension(one, (".owt",)) or (one.is_file() and extension(one)) for one in inputs):
        raise InputError(_NO_SOURCE)
    if (existing := read_header(path.resolve())) and not existing.broken:
        raise InputError(f"{path} is a DICOM image, and images are never overwritten. Choose another name.")


@closing_zips()
def write_seg(mask: Scan, path: Path, description: str, organs: Sequence[Organ]) -> None:
    """One binary frame for each organ on each source slice that shows it."""
    if not organs:
        raise InputError(f"A DICOM SEG needs at least one organ. Choose one. {_OTHERWISE}")
    planes = _source_slices(mask)
    # A segmentation must have a frame, so an empty mask keeps one slice.
    shown = [(one, k) for one, k in planes if mask.voxels[k].any()] or planes[:1]
    datasets = _datasets([one for one, _ in planes], mask)
    used = dict.fromkeys(one.path for one, _ in shown)
    numbers = np.zeros(256, np.uint8)  # segments are numbered from 1 without holes
    numbers[[organ.label for organ in organs]] = np.arange(1, len(organs) + 1)
    try:
        segmentation = highdicom.seg.Segmentation(
            source_images=[datasets[file] for file in used],
            further_source_images=[dataset for file, dataset in datasets.items() if file not in used],
            pixel_array=np.stack([numbers[mask.voxels[k]] for _, k in shown]),
            plane_positions=[highdicom.PlanePositionSequence("PATIENT", one.position) for one, _ in shown],
            segmentation_type="BINARY",
            segment_descriptions=[_segment(number, organ) for number, organ in enumerate(organs, 1)],
            series_instance_uid=generate_uid(None),
            series_number=300,
            series_description=description,
            sop_instance_uid=generate_uid(None),
            instance_number=1,
            manufacturer="OWT",
            manufacturer_model_name="OWTEngine",
            software_versions=_version(),
            device_serial_number="0",
            content_label="OWT_ORGANS",
            content_description=description,
            specific_character_set="ISO_IR 192",
        )
    except (ValueError, TypeError, AttributeError, KeyError) as error:  # their texts may quote the patient's details
        raise InputError(f"The headers of the source series are too irregular for a DICOM SEG. {_OTHERWISE}") from error
    _make_valid(segmentation)
    segmentation.save_as(path)


def _make_valid(dataset: Dataset) -> None:
    """Shorten the numbers that highdicom works out, and empty the ages and dates that an anonymiser has garbled."""
    for element in dataset.iterall():
        values = element.value if element.VM > 1 else [element.value] * element.VM
        if element.VR == "DS" and any(len(str(value)) > _DECIMAL_LENGTH for value in values):
            element.value = [format_number_as_ds(float(value)) for value in values]
        elif element.VR in ("AS", "DA", "TM") and values and not VALIDATORS[element.VR](element.VR, str(values[0]))[0]:
            element.clear()


def _source_slices(mask: Scan) -> list[tuple[Slice, int]]:
    """Each source slice with the mask's nearest plane: the same one, unless uneven steps were resampled."""
    files = [file for source in mask.sources for file in (members(source) if is_zip(source) else [source])]
    if not (headers := [header for file in files if (header := read_header(file))]):
        raise InputError(_NO_SOURCE)
    depth, *shape = mask.voxels.shape
    for series in sort_into_series(headers):
        if series.problem:
            raise series.problem
        first = series.slices[0]
        indices = mask.grid.to_index(np.array([one.position for one in series.slices]) @ LPS[:3, :3])
        nearest = np.rint(indices[:, 0]).astype(int)
        axes = (LPS @ mask.affine)[:3, :2].T
        same_plane = tuple(shape) == first.pixels.shape and np.allclose(axes, first.axes, atol=0.01)
        if same_plane and np.abs(indices[:, 1:]).max() < 1 and (nearest.min(), nearest.max()) == (0, depth - 1):
            return sorted(zip(series.slices, nearest.tolist(), strict=True), key=lambda pair: pair[1])
    raise InputError(f"The mask does not lie on the grid of its DICOM series, so it cannot reference it. {_OTHERWISE}")


def _datasets(slices: list[Slice], mask: Scan) -> dict[Path, Dataset]:
    """The source headers, with what anonymisers and scanners leave irregular put right in memory."""
    first = slices[0]
    datasets = {}
    step = abs(np.linalg.det(mask.affine)) / np.prod(first.spacing)
    orientation = Dataset()
    measures = Dataset()
    orientation.ImageOrientationPatient = [format_number_as_ds(value) for value in first.orientation]
    measures.PixelSpacing = [format_number_as_ds(value) for value in first.spacing]
    measures.SliceThickness = measures.SpacingBetweenSlices = format_number_as_ds(float(step))
    for file in dict.fromkeys(one.path for one in slices):
        dataset = datasets[file] = open_dataset(file)
        if missing := [keyword for keyword in _REFERENCES if not dataset.get(keyword)]:
            raise InputError(
                f"A DICOM SEG cannot reference a series with empty UIDs ({', '.join(missing)}). {_OTHERWISE}"
            )
        for keyword in _MAY_BE_EMPTY:
            dataset.setdefault(keyword, None)
        if dataset.PatientSex not in ("M", "F", "O"):
            dataset.PatientSex = None
        if not dataset.get("FrameOfReferenceUID"):
            dataset.FrameOfReferenceUID = generate_uid(entropy_srcs=[dataset.SeriesInstanceUID])
        if "PerFrameFunctionalGroupsSequence" in dataset:
            shared = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
            shared.PlaneOrientationSequence = [orientation]
            shared.PixelMeasuresSequence = [measures]
            dataset.SharedFunctionalGroupsSequence = [shared]
        else:
            dataset.update(orientation)
            dataset.update(measures)
    if len(datasets) > 1 and "PerFrameFunctionalGroupsSequence" in dataset:
        raise InputError(f"A DICOM SEG cannot reference a volume split over several multi-frame files. {_OTHERWISE}")
    return datasets


def _segment(number: int, organ: Organ) -> highdicom.seg.SegmentDescription:
    def concept(value: str, meaning: str, scheme: str = "SCT") -> highdicom.sr.CodedConcept:
        return highdicom.sr.CodedConcept(value, scheme, meaning)

    segment = highdicom.seg.SegmentDescription(
        number,
        organ.title[:64],
        concept(*organ.facts.category),
        concept(*organ.code),
        "AUTOMATIC",
        highdicom.AlgorithmIdentificationSequence(
            "OWT", concept("123110", "Artificial Intelligence", "DCM"), _version()
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*organ.colour),
    )
    if organ.side:
        segment.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [concept(*organ.side)]
    return segment


def _version() -> str:
    try:
        return version("OWTEngine")
    except PackageNotFoundError:  # Slicer runs the engine from a folder, without installing it
        return "unknown"
