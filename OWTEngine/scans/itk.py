"""NRRD and MetaImage, through SimpleITK.

ITK makes up a missing orientation or spacing, and overlooks some damage to the voxels. So those are checked here.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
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
_SIGNS_TO_LPS = {"ras|right.?ant": (-1, -1, 1), "las|left.?ant": (1, -1, 1), "lps|left.?post": (1, 1, 1)}
_DOMAINS = {"domain", "space", "time", "???", "none"}  # the kinds of a NRRD's axis for which ITK demands a direction
_META_END = rb"(?m)^[ \t]*ElementDataFile.*\n"
_TRUE = ("T", "t", "1")
_NOT_TEXT = re.compile("[\ud800-\udfff]")  # what Python makes of bytes that are not UTF-8


def open_nrrd(path: Path) -> Stored:
    header = _header(path, rb"\n\r?\n")
    if not header.startswith("NRRD"):
        raise InputError(f"{path} is not a NRRD file, or its header is damaged. Copy or export it again.")

    def stated(name: str) -> str:
        return _value(header, rf"(?i:{name.replace(' ', ' ?')}): ")

    def load() -> SimpleITK.Image:
        if encoding.startswith("gz") and data_file and not stated("line skip").strip("0"):
            _inflate(data_file, len(header) if data_file == path else 0)
        return reader.Execute()

    encoding = stated("encoding").lower()
    data_file = _data_file(path, stated("data file"))
    space = stated("space").lower() or ("lps" if stated("space dimension") == "4" else "")  # ITK names none in 4D
    signs = next((signs for name, signs in _SIGNS_TO_LPS.items() if re.match(name, space)), None)
    if signs is None or not stated("space directions"):
        raise limits.flat(path) if stated("dimension") == "2" else limits.unoriented(path)
    unit = _MILLIMETRES.get(stated("space units").partition(" ")[0].strip('"'), 1.0)
    if encoding.startswith("bz") or ("none" in stated("space directions") and set(stated("kinds").split()) <= _DOMAINS):
        return _with_pynrrd(path, data_file or path, unit * np.array(signs))
    reader = _reader(path, "NrrdImageIO")
    to_lps = unit * np.array(signs if space.endswith(("t", "time")) else 1)  # ITK turns a space without time itself
    return _stored(reader, load, data_file or path, to_lps, listed="list" in stated("kinds"))


def open_metaimage(path: Path) -> Stored:
    header = _header(path, _META_END)

    def stated(name: str) -> str:
        return _value(header, rf"[ \t]*(?:{name})[ \t]*[=:]")

    def load() -> SimpleITK.Image | np.ndarray:
        if data_file and not stated("HeaderSize").strip("0") and not stated("BinaryData").startswith(("F", "f", "0")):
            start = len(header) if data_file == path else 0
            voxel = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID(), channels))
            size = math.prod(reader.GetSize()) * voxel.nbytes
            if stated("CompressedData").startswith(_TRUE):  # ITK returns noise if CompressedDataSize is absent or wrong
                big_endian = stated("(?:BinaryData|Element)ByteOrderMSB").startswith(_TRUE)
                return np.frombuffer(
                    _inflate(data_file, start, size), voxel.dtype.newbyteorder(">" if big_endian else "<")
                )
            if data_file.stat().st_size - start < size:
                raise EOFError
        return reader.Execute()

    if not (name := stated("ElementDataFile")):
        raise limits.damaged(path)
    data_file = _data_file(path, "" if name.upper() == "LOCAL" else name)
    reader = _reader(path, "MetaImageIO")
    channels = reader.GetNumberOfComponents()
    if not stated("TransformMatrix|Rotation|Orientation"):
        raise limits.unoriented(path)
    if not stated("ElementSpacing|ElementSize"):
        raise InputError(f"{path} has no spacing in its header, so nothing could be measured. {limits.REPAIR}")
    return _stored(reader, load, data_file or path)


def write_nrrd(
    scan: Scan, path: Path, description: str, fields: Mapping[str, str] | None = None, layers: np.ndarray | None = None
) -> None:
    """``layers`` is written in the place of the scan's voxels, and has several values for each along a last axis."""
    _write(scan, path, ".nrrd", {"NRRD_content": description, **(fields or {})}, layers)
    if layers is not None:  # ITK cannot be told that they are a list
        path.write_bytes(path.read_bytes().replace(b"\nkinds: vector", b"\nkinds: list", 1))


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
            yield from voxels.reshape(-1, *grid.shape, channels)[frame // channels, ..., frame % channels]

    coloured = not listed and channels in (3, 4) and reader.GetPixelID() == SimpleITK.sitkVectorUInt8
    description = fields.get("NRRD_content") or fields.get("Description", "")
    return Stored(grid, planes, data_file, frames, coloured, description, fields)


def _with_pynrrd(path: Path, data_file: Path, to_lps: np.ndarray) -> Stored:
    """What ITK cannot read: bzip2, and frames along an axis that is not marked as a list or a vector."""
    import nrrd

    def planes(frame: int) -> Iterator[np.ndarray]:
        limits.check_size((frames, *grid.shape), path)  # all frames are read at once
        with reading(data_file, nrrd.NRRDError):
            yield from np.moveaxis(loaded()[0], spatial.tolist(), (-1, -2, -3)).reshape(-1, *grid.shape)[frame]

    loaded = cache(partial(nrrd.read, str(path)))
    with reading(path, nrrd.NRRDError):
        header = nrrd.read_header(str(path))
        steps = np.nan_to_num(header["space directions"])[:, :3]
        spatial = np.flatnonzero(steps.any(axis=1))
        affine = affine_from(to_lps * steps[spatial], to_lps * header.get("space origin", np.zeros(3))[:3])
        grid = Grid(tuple(header["sizes"][spatial[::-1]].tolist()), LPS @ affine)
        frames = math.prod(np.delete(header["sizes"], spatial).tolist())
    return Stored(grid, planes, data_file, frames, description=header.get("content", ""), fields=header)


def _inflate(path: Path, start: int, kept: int = 0) -> bytearray:
    """The first ``kept`` bytes. Raises unless the deflated data has that many, reaches its checksum and matches it."""
    inflater = isal_zlib.decompressobj(32 + isal_zlib.MAX_WBITS)  # gzip or zlib
    data = bytearray()
    with path.open("rb") as file:
        file.seek(start)
        while not inflater.eof:
            packed = inflater.unconsumed_tail or file.read(_CHUNK_BYTES)
            inflated = inflater.decompress(packed, _CHUNK_BYTES)
            if not packed and not inflated:
                break
            data += inflated[: kept - len(data)]
    if not inflater.eof or len(data) < kept:
        raise EOFError
    return data


def _write(scan: Scan, path: Path, ending: str, fields: Mapping[str, str], layers: np.ndarray | None = None) -> None:
    image = SimpleITK.GetImageFromArray(scan.voxels if layers is None else layers, isVector=layers is not None)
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
        _inflate(plain, len(_header(plain, _META_END + rb"|\n\n")))  # ITK may not notice a full disk
    except (RuntimeError, EOFError, InputError) as error:
        raise OSError("ITK could not write it whole") from error
    plain.replace(path)
