"""MetaImage headers. ITK's reader would take a missing orientation for the identity, and print its errors."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from isal import isal_zlib

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.stored import LPS, Stored, affine_from, plane_bytes, reading

_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
_SYNONYMS = {
    "Position": "Offset",
    "Origin": "Offset",
    "Rotation": "TransformMatrix",
    "Orientation": "TransformMatrix",
    "ElementByteOrderMSB": "BinaryDataByteOrderMSB",
}


def open_metaimage(path: Path) -> Stored:
    fields: dict[str, str] = {}
    with reading(path), path.open("rb") as file:
        while "ElementDataFile" not in fields:  # always the last field
            if (line := file.readline(2**16)).isspace():
                continue
            key, value = (part.strip() for part in line.decode("utf-8-sig", "replace").split("=", 1))
            fields[_SYNONYMS.get(key, key)] = value
        return _describe(fields, path, file.tell())


def _describe(fields: dict[str, str], path: Path, header_size: int) -> Stored:
    def numbers(key: str, default: str = "") -> np.ndarray:
        return np.array(fields.get(key, default).split(), float)

    def flag(key: str, default: str = "False") -> bool:
        return fields.get(key, default)[:1] in ("T", "t", "1")

    sizes, name = [int(size) for size in fields["DimSize"].split()], fields["ElementDataFile"]
    if int(fields.get("ElementNumberOfChannels", 1)) > 1:
        raise limits.coloured(path)
    if len(sizes) < 3:
        raise limits.flat(path)
    if "TransformMatrix" not in fields:
        raise limits.unoriented(path)
    if name.startswith("LIST") or not flag("BinaryData", "True"):
        raise InputError(f"{path} uses a MetaImage layout that is not supported. Save it again from 3D Slicer.")
    spacing = numbers("ElementSpacing", fields.get("ElementSize", "0 0 0"))
    axes = numbers("TransformMatrix").reshape(len(sizes), -1)[:3, :3] * spacing[:3, None]
    dtype = np.dtype((">" if flag("BinaryDataByteOrderMSB") else "<") + _TYPES[fields["ElementType"]])
    data_file, start = (path, header_size) if name.upper() == "LOCAL" else (path.parent / name, 0)
    if (stated := int(fields.get("HeaderSize", 0))) == -1:  # the voxels end the file
        stated = data_file.stat().st_size - math.prod(sizes) * dtype.itemsize
    return Stored(
        data_file,
        Grid(tuple(sizes[2::-1]), LPS @ affine_from(axes, numbers("Offset", "0 0 0")[:3])),
        dtype,
        "zlib" if flag("CompressedData") else None,
        stated or start,
        frames=math.prod(sizes[3:]),
        description=fields.get("Description", ""),
    )


def write_metaimage(scan: Scan, path: Path, description: str) -> None:
    def numbers(values: Iterable[float]) -> str:
        return " ".join(f"{value:.17g}" for value in values)

    deflater = isal_zlib.compressobj(1)
    chunks = [*(deflater.compress(plane_bytes(plane)) for plane in scan.voxels), deflater.flush()]
    affine, spacing = LPS @ scan.affine, scan.grid.spacing[::-1]
    fields = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": True,
        "CompressedDataSize": sum(map(len, chunks)),
        "TransformMatrix": numbers((affine[:3, :3] / spacing).T.flat),
        "Offset": numbers(affine[:3, 3]),
        "ElementSpacing": numbers(spacing),
        "DimSize": numbers(scan.voxels.shape[::-1]),
        "ElementType": next(name for name, code in _TYPES.items() if code == scan.voxels.dtype.str[1:]),
        "Description": description,
        "ElementDataFile": "LOCAL",
    }
    with path.open("wb") as file:
        file.write("".join(f"{key} = {value}\n" for key, value in fields.items()).encode())
        file.writelines(chunks)
