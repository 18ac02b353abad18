"""A mask as a DICOM RT Structure Set: contours on the slices of the series that it was made from."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from OWTEngine.organs import Organ
from OWTEngine.scans.contours import trace
from OWTEngine.scans.dicom.archives import closing_zips
from OWTEngine.scans.dicom.headers import Slice
from OWTEngine.scans.dicom.writing import Encoder, References, coded, item
from OWTEngine.scans.fields import Field
from OWTEngine.scans.regions import regions_of
from OWTEngine.scans.scan import Scan

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # retired, but what planning systems expect of a referenced study


@closing_zips()
def write_rtstruct(mask: Scan, path: Path, description: str, organs: Sequence[Organ]) -> None:
    """A structure for each organ. A contour within another is a hole."""
    source = References(mask, organs)
    encoder = Encoder(ImplicitVRLittleEndian)  # with explicit VRs, a contour could not pass 64 kB
    regions = regions_of(mask.voxels, organs)
    dataset = source.new_instance(RTStructureSetStorage, "RTSTRUCT", description, series_number=301)
    frame = dataset.FrameOfReferenceUID
    series = item(
        SeriesInstanceUID=source.series_uid, ContourImageSequence=[source.image(one) for one, _ in source.planes]
    )
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    dataset.update(
        item(
            OperatorsName=None,
            StructureSetLabel="OWT organs",
            StructureSetName=description,
            StructureSetDate=dataset.InstanceCreationDate,
            StructureSetTime=dataset.InstanceCreationTime,
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[_structure(number, organ, frame) for number, organ in enumerate(organs, 1)],
            RTROIObservationsSequence=[_observation(number, organ) for number, organ in enumerate(organs, 1)],
        )
    )
    images = {one.position: encoder.elements(ContourImageSequence=[source.image(one)]) for one, _ in source.planes}
    drawn = []
    for number, organ in enumerate(organs, 1):
        contours = [
            images[one.position] + _contour(encoder, points)
            for one, points in (_outlines(regions[organ], source.planes) if organ in regions else ())
        ]
        drawn.append(
            encoder.elements(ROIDisplayColor=list(organ.colour))
            + (encoder.sequence("ContourSequence", contours) if contours else b"")
            + encoder.elements(ReferencedROINumber=number)
        )
    encoder.save(dataset, path, "ROIContourSequence", drawn)


def _outlines(region: Field, planes: Sequence[tuple[Slice, int]]) -> Iterator[tuple[Slice, np.ndarray]]:
    """Each contour's slice, and its points in LPS millimetres."""
    (depth, rows, columns), inside = region
    for one, k in planes:
        for polygon in trace(inside[k - depth.start]) if depth.start <= k < depth.stop else ():
            yield one, one.position + np.add(polygon, (rows.start, columns.start)) @ one.axes[::-1]


def _contour(encoder: Encoder, points: np.ndarray) -> bytes:
    numbers = "\\".join(["%.4f"] * points.size) % tuple(points.ravel().tolist())
    return (
        encoder.text("ContourGeometricType", "CLOSED_PLANAR")
        + encoder.text("NumberOfContourPoints", str(len(points)))
        + encoder.text("ContourData", numbers)
    )


def _structure(number: int, organ: Organ, frame: str) -> Dataset:
    return item(
        ROINumber=number,
        ReferencedFrameOfReferenceUID=frame,
        ROIName=organ.title[:64],
        ROIGenerationAlgorithm="AUTOMATIC",
    )


def _observation(number: int, organ: Organ) -> Dataset:
    return item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIIdentificationCodeSequence=[coded(organ)],
        RTROIInterpretedType=None if organ.facts.part_of else "ORGAN",  # a lesion's role is the oncologist's to say
        ROIInterpreter=None,
    )
