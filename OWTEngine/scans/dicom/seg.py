"""A mask as a DICOM Segmentation that references the series it was made from."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, SegmentationStorage, generate_uid

from OWTEngine.organs import Colour, Organ
from OWTEngine.scans.dicom.archives import closing_zips
from OWTEngine.scans.dicom.writing import Encoder, References, coded, concept, decimals, item, software_version
from OWTEngine.scans.regions import regions_of
from OWTEngine.scans.scan import Scan

_SOURCE_IMAGE = ("121322", "Source image for image processing operation")
_DIMENSIONS = {
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
}
# DICOM's CIELab is ICC's, whose white is D50 (PS3.3 C.10.7.1.1). These are sRGB's primaries adapted to that white.
_SRGB_TO_XYZ = np.array([[0.43607, 0.38515, 0.14308], [0.22249, 0.71689, 0.06062], [0.01392, 0.09708, 0.71410]])


@closing_zips()
def write_seg(mask: Scan, path: Path, description: str, organs: Sequence[Organ]) -> None:
    """One binary frame for each organ on each source slice that shows it. Segments are numbered from 1."""
    source = References(mask, organs)
    regions = regions_of(mask.voxels, organs)
    frames = [
        (number, plane)
        for number, organ in enumerate(organs, 1)
        for plane, (_, k) in enumerate(source.planes)
        if organ in regions and regions[organ][0][0].start <= k < regions[organ][0][0].stop
    ] or [(1, 0)]  # a segmentation must have a frame

    def pictures() -> Iterator[np.ndarray]:
        for number, plane in frames:
            picture = np.zeros(mask.voxels.shape[1:], bool)
            if region := regions.get(organs[number - 1]):
                (depth, *area), inside = region
                if depth.start <= (k := source.planes[plane][1]) < depth.stop:
                    picture[tuple(area)] = inside[k - depth.start]
            yield picture

    dataset = _header(source, mask, description)
    dataset.SegmentSequence = [_segment(number, organ) for number, organ in enumerate(organs, 1)]
    dataset.SegmentsOverlap = "YES" if any(organ.facts.part_of for organ in regions) else "NO"
    dataset.NumberOfFrames = len(frames)
    dataset.add_new("PixelData", "OB", _packed(pictures()))
    encoder = Encoder(ExplicitVRLittleEndian)
    encoder.save(dataset, path, "PerFrameFunctionalGroupsSequence", _frame_groups(encoder, source, frames))


def _header(source: References, mask: Scan, description: str) -> Dataset:
    dataset = source.new_instance(SegmentationStorage, "SEG", description, series_number=300)
    first = source.planes[0][0]
    step = decimals(abs(np.linalg.det(mask.affine)) / np.prod(first.spacing))
    files = {one.instance_uid: source.image(one, with_frame=False) for one, _ in source.planes}
    organisation = generate_uid(None)
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(*first.orientation))],
        PixelMeasuresSequence=[
            item(PixelSpacing=decimals(*first.spacing), SliceThickness=step, SpacingBetweenSlices=step)
        ],
    )
    series = item(SeriesInstanceUID=source.series_uid, ReferencedInstanceSequence=list(files.values()))
    dimensions = [
        item(DimensionOrganizationUID=organisation, DimensionIndexPointer=Tag(own), FunctionalGroupPointer=Tag(group))
        for own, group in _DIMENSIONS.items()
    ]
    own = item(
        ImageType=["DERIVED", "PRIMARY"],
        ContentDate=dataset.InstanceCreationDate,
        ContentTime=dataset.InstanceCreationTime,
        ContentLabel="OWT_ORGANS",
        ContentDescription=description,
        ContentCreatorName=None,
        ReferencedSeriesSequence=[series],
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=organisation)],
        DimensionIndexSequence=dimensions,
        SharedFunctionalGroupsSequence=[shared],
        SegmentationType="BINARY",
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=mask.voxels.shape[1],
        Columns=mask.voxels.shape[2],
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
        LossyImageCompression="01" if source.first.get("LossyImageCompression") == "01" else "00",
    )
    dataset.update(own)
    return dataset


def _frame_groups(encoder: Encoder, source: References, frames: Sequence[tuple[int, int]]) -> list[bytes]:
    """For each frame, given as its segment's number and its index among the source's planes."""
    purpose = encoder.elements(
        SpatialLocationsPreserved="YES", PurposeOfReferenceCodeSequence=[concept(_SOURCE_IMAGE, "DCM")]
    )
    derivation = encoder.elements(DerivationCodeSequence=[concept(("113076", "Segmentation"), "DCM")])
    ranks = {plane: rank for rank, plane in enumerate(sorted({plane for _, plane in frames}), 1)}

    @cache
    def of_plane(plane: int) -> tuple[bytes, bytes]:
        one = source.planes[plane][0]
        image = encoder.sequence("SourceImageSequence", [encoder.encode(source.image(one)) + purpose])
        position = encoder.elements(ImagePositionPatient=decimals(*one.position))
        return (
            encoder.sequence("DerivationImageSequence", [image + derivation]),
            encoder.sequence("PlanePositionSequence", [position]),
        )

    @cache
    def of_segment(number: int) -> bytes:
        return encoder.elements(SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)])

    groups = []
    for number, plane in frames:
        image, position = of_plane(plane)
        indices = encoder.elements(DimensionIndexValues=[number, ranks[plane]])
        groups.append(image + encoder.sequence("FrameContentSequence", [indices]) + position + of_segment(number))
    return groups


def _packed(pictures: Iterable[np.ndarray]) -> bytes:
    """Eight pixels a byte, with no gap between frames."""
    parts = []
    rest = np.zeros(0, bool)
    for picture in pictures:
        bits = np.concatenate([rest, picture.ravel()]) if rest.size else picture.ravel()
        whole = len(bits) - len(bits) % 8
        parts.append(np.packbits(bits[:whole], bitorder="little"))
        rest = bits[whole:]
    return b"".join([*parts, np.packbits(rest, bitorder="little")])  # type: ignore[list-item]


def _segment(number: int, organ: Organ) -> Dataset:
    algorithm = item(
        AlgorithmFamilyCodeSequence=[concept(("123110", "Artificial Intelligence"), "DCM")],
        AlgorithmName="OWT",
        AlgorithmVersion=software_version(),
    )
    return item(
        SegmentNumber=number,
        SegmentLabel=organ.title[:64],
        SegmentedPropertyCategoryCodeSequence=[concept(organ.facts.category)],
        SegmentedPropertyTypeCodeSequence=[coded(organ)],
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName="OWT",
        SegmentationAlgorithmIdentificationSequence=[algorithm],
        RecommendedDisplayCIELabValue=_cielab(organ.colour),
    )


def _cielab(colour: Colour) -> list[int]:
    """L, a and b of an sRGB colour, each scaled to 16 bits."""
    unit = np.divide(colour, 255)
    linear = np.where(unit > 0.04045, ((unit + 0.055) / 1.055) ** 2.4, unit / 12.92)
    xyz = _SRGB_TO_XYZ @ linear / _SRGB_TO_XYZ.sum(1)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz / 3 * (29 / 6) ** 2 + 4 / 29)
    scaled = [(116 * y - 16) / 100, (500 * (x - y) + 128) / 255, (200 * (y - z) + 128) / 255]
    return [round(0xFFFF * value) for value in np.clip(scaled, 0, 1)]
