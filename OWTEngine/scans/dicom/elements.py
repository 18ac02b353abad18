"""Pick from a DICOM file the few elements that place and scale its pixels.

Importing pydicom and parsing with it takes longer than all the rest of reading a CT, so it is kept for
compressed pixels and for writing. The encoding is that of DICOM PS3.5, chapter 7.
"""

import os
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal

from OWTEngine.scans.dicom.archives import open_file

KEYWORDS = {
    0x00020002: "MediaStorageSOPClassUID",
    0x00020010: "TransferSyntaxUID",
    0x00080008: "ImageType",
    0x00080016: "SOPClassUID",
    0x00080018: "SOPInstanceUID",
    0x00080032: "AcquisitionTime",
    0x00080060: "Modality",
    0x00080070: "Manufacturer",
    0x00089007: "FrameType",
    0x00089208: "ComplexImageComponent",
    0x00100020: "PatientID",
    0x00180024: "SequenceName",
    0x00180060: "KVP",
    0x00180081: "EchoTime",
    0x00180082: "InversionTime",
    0x00180086: "EchoNumbers",
    0x00181060: "TriggerTime",
    0x00181210: "ConvolutionKernel",
    0x00181314: "FlipAngle",
    0x00189074: "FrameAcquisitionDateTime",
    0x00189076: "DiffusionGradientDirectionSequence",
    0x00189082: "EffectiveEchoTime",
    0x00189087: "DiffusionBValue",
    0x00189089: "DiffusionGradientOrientation",
    0x00189114: "MREchoSequence",
    0x00189117: "MRDiffusionSequence",
    0x00189226: "MRImageFrameTypeSequence",
    0x00189329: "CTImageFrameTypeSequence",
    0x0020000D: "StudyInstanceUID",
    0x0020000E: "SeriesInstanceUID",
    0x00200011: "SeriesNumber",
    0x00200012: "AcquisitionNumber",
    0x00200013: "InstanceNumber",
    0x00200032: "ImagePositionPatient",
    0x00200037: "ImageOrientationPatient",
    0x00200100: "TemporalPositionIdentifier",
    0x00209056: "StackID",
    0x00209111: "FrameContentSequence",
    0x00209113: "PlanePositionSequence",
    0x00209116: "PlaneOrientationSequence",
    0x00209128: "TemporalPositionIndex",
    0x00209157: "DimensionIndexValues",
    0x00280004: "PhotometricInterpretation",
    0x00280008: "NumberOfFrames",
    0x00280010: "Rows",
    0x00280011: "Columns",
    0x00280030: "PixelSpacing",
    0x00280100: "BitsAllocated",
    0x00280101: "BitsStored",
    0x00280103: "PixelRepresentation",
    0x00280120: "PixelPaddingValue",
    0x00280121: "PixelPaddingRangeLimit",
    0x00281052: "RescaleIntercept",
    0x00281053: "RescaleSlope",
    0x00283000: "ModalityLUTSequence",
    0x00289110: "PixelMeasuresSequence",
    0x00289145: "PixelValueTransformationSequence",
    0x52009229: "SharedFunctionalGroupsSequence",
    0x52009230: "PerFrameFunctionalGroupsSequence",
}
_OF_THE_VISIT = {
    0x00080005: "SpecificCharacterSet",
    0x00080020: "StudyDate",
    0x00080021: "SeriesDate",
    0x00080022: "AcquisitionDate",
    0x0008002A: "AcquisitionDateTime",
    0x0008103E: "SeriesDescription",
    0x00100010: "PatientName",
}
_PRIVATE = {0x0019100C: "SiemensBValue", 0x00431039: "GEBValue", 0x20011003: "PhilipsBValue"}
_WANTED = KEYWORDS | _OF_THE_VISIT | _PRIVATE
DEFLATED = "1.2.840.10008.1.2.1.99"
_BIG_ENDIAN = "1.2.840.10008.1.2.2"
UNDEFINED = 0xFFFFFFFF  # the length of what ends at a delimiter
_SEQUENCES = {tag for tag, keyword in KEYWORDS.items() if keyword.endswith("Sequence")}
_FLOAT_PIXELS = 0x7FE00008
_PIXELS = 0x7FE00010
_ITEM = 0xFFFEE000
_ITEM_END = 0xFFFEE00D
_SEQUENCE_END = 0xFFFEE0DD
_LONG_VRS = {b"OB", b"OD", b"OF", b"OL", b"OV", b"OW", b"SQ", b"SV", b"UC", b"UN", b"UR", b"UT", b"UV"}
_ByteOrder = Literal["little", "big"]


@dataclass(slots=True)
class Elements:
    """A data set, or an item of a sequence. What is absent reads as empty."""

    order: _ByteOrder = "little"
    values: dict[str, bytes] = field(default_factory=dict)
    sequences: dict[str, list["Elements"]] = field(default_factory=dict)
    pixels: tuple[int, int] | None = None  # offset and length
    floating: bool = False  # whether the pixels are
    cut_short: bool = False  # the file ends, or stops making sense, in the middle of something

    def text(self, keyword: str) -> str:
        return self.values.get(keyword, b"").strip(b" \0").decode("latin-1")

    def numbers(self, keyword: str) -> tuple[float, ...]:
        """Of an element that holds them as text."""
        return tuple(float(part) for part in self.text(keyword).split("\\") if part)

    def number(self, keyword: str, default: float = 0.0) -> float:
        return (self.numbers(keyword) or (default,))[0]

    def integer(self, keyword: str, signed: bool = False) -> int:
        """Of an element that holds it in binary."""
        return int.from_bytes(self.values.get(keyword, b""), self.order, signed=signed)

    def binary(self, keyword: str, code: str) -> list[float]:
        """All values of an element that holds them in binary. ``code`` is their type, as in ``struct``."""
        if not (data := self.values.get(keyword)):
            return []
        layout = struct.Struct(("<" if self.order == "little" else ">") + code)
        return [] if len(data) % layout.size else [value for (value,) in layout.iter_unpack(data)]


def read_elements(path: Path) -> Elements | None:
    """None if the file is not DICOM."""
    with open_file(path) as file:
        data = file.read(2**14)
        marked = data[128:132] == b"DICM"
        if not marked and not (data[:2] in (b"\x02\0", b"\x08\0") and data[3:4] == b"\0"):
            return None  # old files have no preamble and begin with their first element
        while True:
            found = Elements()
            try:
                _parse_file(data, 132 if marked else 0, found)
            except (struct.error, zlib.error):
                found.cut_short = True
            except (ValueError, RecursionError):
                found.cut_short = True
                return found
            if found.pixels or not (more := file.read(3 * len(data))):
                break
            data += more
        if found.pixels and found.pixels[1] == UNDEFINED:
            found.cut_short = not _fragments_are_whole(file, found.pixels[0])
        return found


def _parse_file(data: bytes, start: int, found: Elements) -> None:
    start = _parse(data, start, len(data), found, _is_explicit(data, start), "meta")
    if (syntax := found.text("TransferSyntaxUID")) == DEFLATED:
        data = zlib.decompress(data[start:], -15)
        start = 0
    found.order = "big" if syntax == _BIG_ENDIAN else "little"
    if _parse(data, start, len(data), found, _is_explicit(data, start), "top") > len(data):
        raise struct.error


def _is_explicit(data: bytes, position: int) -> bool:
    """Going by the first element, since files do not always use the syntax that they state."""
    return data[position + 4 : position + 6].isalpha() and data[position + 4 : position + 6].isupper()


def _parse(
    data: bytes, position: int, end: int, found: Elements, explicit: bool, part: Literal["meta", "top", "item"]
) -> int:
    """Read up to ``end``, a delimiter, the end of the meta group or the pixels. Returns the position reached."""
    head = "<HH2sH" if found.order == "little" else ">HH2sH"
    long = head[0] + "L"
    while position < end:
        group, element, vr, length = struct.unpack_from(head, data, position)
        if part == "meta" and group != 2:
            break
        tag = group << 16 | element
        position += 8
        if tag == _ITEM_END:
            break
        if not explicit:
            (length,) = struct.unpack_from(long, data, position - 4)
        elif vr in _LONG_VRS:
            (length,) = struct.unpack_from(long, data, position)
            position += 4
        if part == "top" and tag in (_PIXELS, _FLOAT_PIXELS):
            found.pixels = (position, length)
            found.floating = tag == _FLOAT_PIXELS
            break
        if tag in _SEQUENCES or length == UNDEFINED:
            items, position = _parse_items(data, position, length, found.order, explicit, tag in _SEQUENCES)
            if tag in _SEQUENCES:
                found.sequences[KEYWORDS[tag]] = items
            continue
        if tag in _WANTED and position + length <= len(data):
            found.values[_WANTED[tag]] = data[position : position + length]
        position += length
    return position


def _parse_items(
    data: bytes, position: int, length: int, order: _ByteOrder, explicit: bool, wanted: bool
) -> tuple[list[Elements], int]:
    items = []
    end = position + length
    while position < end:
        group, element, size = struct.unpack_from("<HHL" if order == "little" else ">HHL", data, position)
        position += 8
        if (tag := group << 16 | element) == _SEQUENCE_END:
            break
        if tag != _ITEM:
            raise ValueError("a sequence holds something other than items")
        if wanted or size == UNDEFINED:
            items.append(Elements(order))
            inner = explicit and _is_explicit(data, position)  # a sequence of unknown VR holds implicit items
            position = _parse(data, position, position + size, items[-1], inner, "item")
        else:
            position += size
    return items, position


def _fragments_are_whole(file: IO[bytes], offset: int) -> bool:
    """Decoders make a picture out of half a frame, so compressed pixels must be seen to reach their delimiter."""
    file.seek(offset)
    while len(head := file.read(8)) == 8 and head.startswith(b"\xfe\xff\x00\xe0"):
        file.seek(int.from_bytes(head[4:], "little"), os.SEEK_CUR)
    return head.startswith(b"\xfe\xff\xdd\xe0")
