"""A mask as a DICOM Segmentation that references the series it was made from."""

from collections.abc import Sequence
from pathlib import Path

import highdicom
import numpy as np
from pydicom.uid import generate_uid

from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.dicom.archives import closing_zips
from OWTEngine.scans.dicom.references import OTHERWISE, make_valid, software_version, source_datasets, source_slices
from OWTEngine.scans.scan import Scan


@closing_zips()
def write_seg(mask: Scan, path: Path, description: str, organs: Sequence[Organ]) -> None:
    """One binary frame for each organ on each source slice that shows it."""
    if not organs:
        raise InputError(f"A DICOM SEG needs at least one organ. Choose one. {OTHERWISE}")
    planes = source_slices(mask)
    # A segmentation must have a frame, so an empty mask keeps one slice.
    shown = [(one, k) for one, k in planes if mask.voxels[k].any()] or planes[:1]
    datasets = source_datasets([one for one, _ in planes], mask)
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
            software_versions=software_version(),
            device_serial_number="0",
            content_label="OWT_ORGANS",
            content_description=description,
            specific_character_set="ISO_IR 192",
        )
    except (ValueError, TypeError, AttributeError, KeyError) as error:  # their texts may quote the patient's details
        raise InputError(f"The headers of the source series are too irregular for a DICOM SEG. {OTHERWISE}") from error
    make_valid(segmentation)
    segmentation.save_as(path)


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
            "OWT", concept("123110", "Artificial Intelligence", "DCM"), software_version()
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*organ.colour),
    )
    if organ.side:
        segment.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [concept(*organ.side)]
    return segment
