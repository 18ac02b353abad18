"""NRRD and MetaImage, through SimpleITK.

ITK makes up a missing orientation or spacing, and overlooks some damage to the voxels. So those are checked here.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK
from isal import isal_zlib

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.stored import LPS, Stored, affine_from, reading

_HEADER_BYTES = 2**20  # a segmentation's header has about 500 for each segment
_CHUNK_BYTES = 2**20
_MILLIMETRES = {"m": 1000.0, "cm": 10.0, "um": 0.001, "microns": 0.001}
_ANATOMICAL = r"(?i)(right.?anterior|left.?anterior|left.?posterior).?superior|ras|las|lps"
_SIGNS_LEFT_BY_ITK = {"right-anterior-superior-time": (-1, -1, 1), "left-anterior-superior-time": (1, -1, 1)}
_NOT_TEXT = re.compile("[\ud800-\udfff]")  # what Python makes of bytes that are not UTF-8


def open_nrrd(path: Path) -> Stored:
    header = _header(path, rb"\n\r?\n")
    if not header.startswith("NRRD"):
        raise InputError(f"{path} is not a NRRD file, or its header is damaged. Copy or export it again.")

    def stated(name: str) -> str:
        return _value(header, rf"(?i:{name}): ")

    def load() -> SimpleITK.Image | np.ndarray:
        encoding = stated("encoding").lower()
        if encoding.startswith("bz"):  # which ITK is built without
            return _with_pynrrd(path)
        if encoding.startswith("gz") and data_file and not stated("line ?skip").strip("0"):
            _inflated_size(data_file, len(header) if data_file == path else 0)
        return reader.Execute()

    data_file = _data_file(path, stated("data ?file"))
    reader = _reader(path, "NrrdImageIO")
    # ITK names no space in a 4D file, and means LPS.
    anatomical = re.match(_ANATOMICAL, stated("space")) or stated("space dimension") == "4"
    if not anatomical or not stated("space directions"):
        raise limits.unoriented(path)
    unit = _MILLIMETRES.get(stated("space units").partition(" ")[0].strip('"'), 1.0)
    space = reader.GetMetaData("NRRD_space") if reader.HasMetaDataKey("NRRD_space") else ""
    to_lps = unit * np.array(_SIGNS_LEFT_BY_ITK.get(space, (1, 1, 1)))
    return _stored(reader, load, data_file or path, to_lps, listed="list" in stated("kinds"))


def open_metaimage(path: Path) -> Stored:
    header = _header(path, rb"ElementDataFile.*\n")

    def stated(name: str) -> str:
        return _value(header, rf"[ \t]*(?:{name})[ \t]*[=:]")

    def load() -> SimpleITK.Image:
        if data_file and not stated("HeaderSize").strip("0") and not stated("BinaryData").startswith(("F", "f", "0")):
            start = len(header) if data_file == path else 0
            packed = stated("CompressedData").startswith(("T", "t", "1"))
            size = _inflated_size(data_file, start) if packed else data_file.stat().st_size - start
            voxel = SimpleITK.Image([1, 1], reader.GetPixelID(), reader.GetNumberOfComponents())
            if size < math.prod(reader.GetSize()) * SimpleITK.GetArrayViewFromImage(voxel).nbytes:
                raise EOFError
        return reader.Execute()

    if not (name := stated("ElementDataFile")):
        raise limits.damaged(path)
    data_file = _data_file(path, "" if name.upper() == "LOCAL" else name)
    reader = _reader(path, "MetaImageIO")
    if not stated("TransformMatrix|Rotation|Orientation"):
        raise limits.unoriented(path)
    if not stated("ElementSpacing|ElementSize"):
        raise InputError(f"{path} has no spacing in its header, so nothing could be measured. {limits.REPAIR}")
    return _stored(reader, load, data_file or path)


def write_nrrd(scan: Scan, path: Path, description: str, fields: Mapping[str, str] | None = None) -> None:
    _write(scan, path, ".nrrd", {"NRRD_content": description, **(fields or {})})


def write_metaimage(scan: Scan, path: Path, description: str) -> None:
    _write(scan, path, ".mha", {"Description": description})


def _header(path: Path, end: bytes) -> str:
    """One character for each byte."""
    with reading(path), path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    found = re.search(end, start)
    return start[: found.end() if found else None].decode("latin-1")


def _value(header: str, key: str) -> str:
    found = re.search(rf"^{key}(.*)", header, re.MULTILINE)
    return found[1].strip().encode("latin-1").decode(errors="replace") if found else ""


def _data_file(path: Path, name: str) -> Path | None:
    """None if the header gives a list or a pattern of files."""
    if re.match(r"LIST|.*%\d*d", name):
        return None
    file = path.parent / name if name else path
    with reading(file):
        file.stat()
    return file


def _reader(path: Path, image_io: str) -> SimpleITK.ImageFileReader:
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(_name(path))
    with reading(path):
        reader.ReadImageInformation()
    if reader.GetDimension() < 3:
        raise limits.flat(path)
    return reader


def _name(path: Path) -> str:
    if _NOT_TEXT.search(str(path)):
        raise InputError(f"The path {path!a} is not valid text, and ITK cannot open it. Rename the file or its folder.")
    return str(path)


def _stored(
    reader: SimpleITK.ImageFileReader,
    load: Callable[[], SimpleITK.Image | np.ndarray],
    data_file: Path,
    to_lps: np.ndarray | float = 1.0,
    listed: bool = False,
) -> Stored:
    """``to_lps`` scales ITK's coordinates to LPS millimetres. ``listed``: a voxel's values are layers, not a colour."""
    path = Path(reader.GetFileName())
    sizes = reader.GetSize()
    channels = reader.GetNumberOfComponents()
    frames = math.prod(sizes[3:]) * channels
    if "complex" in SimpleITK.GetPixelIDValueAsString(reader.GetPixelID()):
        raise limits.complex_voxels(path)
    axes = (np.reshape(reader.GetDirection(), (len(sizes), -1)) * reader.GetSpacing()).T
    grid = Grid(sizes[2::-1], LPS @ affine_from(to_lps * axes[:3, :3], to_lps * np.array(reader.GetOrigin()[:3])))
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if not _NOT_TEXT.search(key)}
    loaded = cache(load)

    def planes(frame: int) -> Iterator[np.ndarray]:
        limits.check_size((frames, *grid.shape), path)  # all frames are read at once
        with reading(data_file):
            whole = loaded()
            voxels = whole if isinstance(whole, np.ndarray) else SimpleITK.GetArrayViewFromImage(whole)
            if isinstance(whole, np.ndarray) and voxels.shape == (frames, *grid.shape):
                yield from voxels[frame]
            else:
                yield from voxels.reshape(-1, *grid.shape, channels)[frame // channels, ..., frame % channels]

    coloured = not listed and channels in (3, 4) and reader.GetPixelID() == SimpleITK.sitkVectorUInt8
    description = fields.get("NRRD_content") or fields.get("Description", "")
    return Stored(grid, planes, data_file, frames, coloured, description, fields)


def _with_pynrrd(path: Path) -> np.ndarray:
    import nrrd

    try:
        return nrrd.read(str(path), index_order="C")[0]
    except nrrd.NRRDError as error:
        raise limits.damaged(path) from error


def _inflated_size(path: Path, start: int) -> int:
    """Raises unless the deflated data reaches its checksum, and matches it."""
    inflater = isal_zlib.decompressobj(32 + isal_zlib.MAX_WBITS)  # gzip or zlib
    size = 0
    with path.open("rb") as file:
        file.seek(start)
        while not inflater.eof:
            packed = inflater.unconsumed_tail or file.read(_CHUNK_BYTES)
            inflated = inflater.decompress(packed, _CHUNK_BYTES)
            if not packed and not inflated:
                raise EOFError
            size += len(inflated)
    return size


def _write(scan: Scan, path: Path, ending: str, fields: Mapping[str, str]) -> None:
    image = SimpleITK.GetImageFromArray(scan.voxels)
    affine = LPS @ scan.affine
    spacing = scan.grid.spacing[::-1]
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    for key, value in fields.items():
        image.SetMetaData(key, " ".join(value.split()))
    plain = path.with_suffix(ending)  # ITK knows extensions in lower case only
    try:
        SimpleITK.WriteImage(image, _name(plain), useCompression=True, compressionLevel=1)
        _inflated_size(plain, len(_header(plain, rb"\n\n|ElementDataFile.*\n")))  # ITK may not notice a full disk
    except (RuntimeError, EOFError, InputError) as error:
        raise OSError("ITK could not write it whole") from error
    plain.replace(path)
