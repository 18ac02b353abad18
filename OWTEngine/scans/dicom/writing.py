"""What a DICOM SEG and an RTSTRUCT have in common: their patient and study, their references, and their encoding."""

import datetime
import struct
from collections.abc import Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from pydicom import Dataset, FileMetaDataset
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.tag import Tag
from pydicom.uid import UID, generate_uid
from pydicom.valuerep import VALIDATORS

from OWTEngine.errors import InputError
from OWTEngine.organs import Code, Organ
from OWTEngine.scans.dicom.headers import Slice, open_dataset
from OWTEngine.scans.dicom.references import KINDS, OTHERWISE, source_slices
from OWTEngine.scans.scan import Scan

_UTF_8 = "ISO_IR 192"
_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID")
_COPIED = (  # from the source, even where they are empty
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "PositionReferenceIndicator"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_COPIED_IF_THERE = (
    *("IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight", "StudyDescription"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
)
_ITEM = struct.pack("<HH", 0xFFFE, 0xE000)


def item(**elements: Any) -> Dataset:
    dataset = Dataset()
    dataset.update(elements)  # type: ignore[arg-type]  # pydicom takes keywords too, though its types say tags
    return dataset


def concept(code: Code, scheme: str = "SCT") -> Dataset:
    return item(CodeValue=code[0], CodingSchemeDesignator=scheme, CodeMeaning=code[1])


def coded(organ: Organ) -> Dataset:
    """Its code, with its side."""
    code = concept(organ.code)
    if organ.side:
        code.SegmentedPropertyTypeModifierCodeSequence = [concept(organ.side)]
    return code


def decimals(*values: float) -> list[str]:
    return [f"{float(value):.9g}" for value in values]  # DICOM allows 16 characters


@cache
def software_version() -> str:
    try:
        return version("OWTEngine")
    except PackageNotFoundError:  # Slicer runs the engine from a folder, without installing it
        return "unknown"


class References:
    """The series that a mask was made from."""

    def __init__(self, mask: Scan, organs: Sequence[Organ]) -> None:
        if not organs:
            raise InputError(f"{KINDS} needs at least one organ. Choose one. {OTHERWISE}")
        self.planes = source_slices(mask)
        self.first = open_dataset(self.planes[0][0].path)
        missing = [keyword for keyword in _UIDS if not self.first.get(keyword)]
        if missing := missing + ["SOPInstanceUID"] * any(not one.instance_uid for one, _ in self.planes):
            raise InputError(f"{KINDS} cannot reference a series with empty UIDs ({', '.join(missing)}). {OTHERWISE}")
        self.series_uid = self.first.SeriesInstanceUID

    def image(self, one: Slice, with_frame: bool = True) -> Dataset:
        reference = item(ReferencedSOPClassUID=self.first.SOPClassUID, ReferencedSOPInstanceUID=one.instance_uid)
        if with_frame and one.pixels.frames > 1:
            reference.ReferencedFrameNumber = one.frame + 1
        return reference

    def new_instance(self, sop_class: str, modality: str, description: str, series_number: int) -> Dataset:
        """In a new series of the same study."""
        now = datetime.datetime.now()
        dataset = item(
            SpecificCharacterSet=_UTF_8,
            SOPClassUID=sop_class,
            SOPInstanceUID=generate_uid(None),
            InstanceCreationDate=f"{now:%Y%m%d}",
            InstanceCreationTime=f"{now:%H%M%S}",
            InstanceNumber=1,
            Modality=modality,
            StudyInstanceUID=self.first.StudyInstanceUID,
            FrameOfReferenceUID=self.first.get("FrameOfReferenceUID") or generate_uid(entropy_srcs=[self.series_uid]),
            SeriesInstanceUID=generate_uid(None),
            SeriesNumber=series_number,
            SeriesDescription=description,
            Manufacturer="OWT",
            ManufacturerModelName="OWTEngine",
            DeviceSerialNumber="0",
            SoftwareVersions=software_version(),
        )
        for keyword in (*_COPIED, *_COPIED_IF_THERE):
            if (value := self._sound(keyword)) or keyword in _COPIED:
                setattr(dataset, keyword, value)
        return dataset

    def _sound(self, keyword: str) -> Any:
        """The source's value, or None for one that an anonymiser has garbled."""
        kind = dictionary_VR(keyword)
        try:
            value = self.first.get(keyword)
            if value and kind == "DS":
                return decimals(value)
        except (ValueError, TypeError):
            return None
        if keyword == "PatientSex":
            return value if value in ("M", "F", "O") else None
        if value and kind in ("AS", "DA", "TM") and not VALIDATORS[kind](kind, str(value))[0]:
            return None
        return str(value) if value and kind == "PN" else value


class Encoder:
    """Makes the one long sequence of a file from parts that are each encoded once.

    pydicom would take a millisecond for each of its thousands of items, which are nearly all alike.
    """

    def __init__(self, syntax: UID) -> None:
        self._syntax = syntax

    def encode(self, dataset: Dataset) -> bytes:
        buffer = DicomBytesIO()
        buffer.is_little_endian = True
        buffer.is_implicit_VR = self._syntax.is_implicit_VR
        write_dataset(buffer, dataset, _UTF_8)
        return buffer.getvalue()

    def elements(self, **elements: Any) -> bytes:
        return self.encode(item(**elements))

    def text(self, keyword: str, value: str) -> bytes:
        """With implicit VRs only."""
        return self._element(keyword, value.encode().ljust(len(value) + len(value) % 2))

    def sequence(self, keyword: str, items: Sequence[bytes]) -> bytes:
        """Each item is its encoded elements, in the order of their tags."""
        return self._element(keyword, b"".join(_ITEM + struct.pack("<I", len(one)) + one for one in items))

    def save(self, dataset: Dataset, path: Path, keyword: str, items: Sequence[bytes]) -> None:
        """Write ``dataset`` with that sequence added."""
        before = dataset[: Tag(keyword)]
        before.file_meta = FileMetaDataset()
        before.file_meta.TransferSyntaxUID = self._syntax
        with path.open("wb") as file:
            before.save_as(file, enforce_file_format=True)
            file.write(self.sequence(keyword, items))
            file.write(self.encode(dataset[Tag(keyword) :]))

    def _element(self, keyword: str, value: bytes) -> bytes:
        tag = Tag(keyword)
        kind = b"" if self._syntax.is_implicit_VR else b"SQ\0\0"
        return struct.pack("<HH", tag.group, tag.element) + kind + struct.pack("<I", len(value)) + value
