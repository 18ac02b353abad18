"""NRRD headers. pynrrd parses them; the voxels are streamed, since it would hold them three times over."""

from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.stored import LPS, Stored, affine_from, reading, write_voxels

_TYPES = {
    "i1": ("int8", "signed char", "int8_t"),
    "u1": ("uint8", "uchar", "unsigned char", "uint8_t"),
    "i2": ("int16", "short", "short int", "signed short", "signed short int", "int16_t"),
    "u2": ("uint16", "ushort", "unsigned short", "unsigned short int", "uint16_t"),
    "i4": ("int32", "int", "signed int", "int32_t"),
    "u4": ("uint32", "uint", "unsigned int", "uint32_t"),
    "i8": ("int64", "longlong", "long long", "long long int", "signed long long", "signed long long int", "int64_t"),
    "u8": ("uint64", "ulonglong", "unsigned long long", "unsigned long long int", "uint64_t"),
    "f4": ("float",),
    "f8": ("double",),
}
_COMPRESSIONS = {"raw": None, "gzip": "gzip", "gz": "gzip", "bzip2": "bzip2", "bz2": "bzip2"}
_TO_RAS = {
    name: np.diag(signs)
    for names, signs in (
        (("right-anterior-superior", "ras", "rast"), (1, 1, 1, 1)),
        (("left-anterior-superior", "las", "last"), (-1, 1, 1, 1)),
        (("left-posterior-superior", "lps", "lpst"), (-1, -1, 1, 1)),
    )
    for name in names
}
_MILLIMETRES = {"m": 1000.0, "cm": 10.0, "um": 0.001, "microns": 0.001}


def open_nrrd(path: Path) -> Stored:
    return open_with_fields(path)[0]


def open_with_fields(path: Path) -> tuple[Stored, Mapping[str, Any]]:
    import nrrd

    with reading(path), path.open("rb") as file:
        if file.read(4) != b"NRRD":
            raise InputError(f"{path} is not a NRRD file, or its header is damaged. Copy or export it again.")
        file.seek(0)
        try:  # as text, because pynrrd drops what is not ASCII from bytes, and Slicer's names are UTF-8
            fields = nrrd.read_header(line.decode(errors="replace") for line in takewhile(bytes.strip, file))
        except nrrd.NRRDError as error:
            raise limits.damaged(path) from error
        return _describe(fields, path, file.tell()), fields


def _describe(fields: Mapping[str, Any], path: Path, header_size: int) -> Stored:
    sizes, encoding = [int(size) for size in fields["sizes"]], fields["encoding"].lower()
    if encoding not in _COMPRESSIONS or fields.get("line skip", fields.get("lineskip")) or len(sizes) > 4:
        raise InputError(f"{path} uses a NRRD layout that is not supported. Save it again from 3D Slicer.")
    kinds = fields.get("kinds", ["domain"] * len(sizes))
    if any(
        size > 1 and kind not in ("domain", "space", "list", "time", "???", "none")
        for size, kind in zip(sizes, kinds, strict=True)
    ):
        raise limits.coloured(path)
    if len(sizes) < 3:
        raise limits.flat(path)
    # ITK names no space in a 4D file, and means LPS.
    space = fields.get("space", "lps" if fields.get("space dimension") == 4 else "").lower().removesuffix("-time")
    if space not in _TO_RAS or "space directions" not in fields:
        raise limits.unoriented(path)
    steps = np.array([np.full(3, np.nan) if row is None else row[:3] for row in fields["space directions"]])
    interleaved = len(sizes) == 4 and bool(np.isnan(steps[0]).all())
    spatial = slice(1, 4) if interleaved else slice(0, 3)
    scale = _MILLIMETRES.get(fields.get("space units", ["mm"])[0], 1.0)
    affine = _TO_RAS[space] @ affine_from(scale * steps[spatial], scale * fields.get("space origin", np.zeros(3))[:3])
    code = {name: code for code, names in _TYPES.items() for name in names}[fields["type"]]
    dtype = np.dtype((">" if fields.get("endian") == "big" else "<") + code)
    detached = fields.get("data file", fields.get("datafile"))
    data_file, start = (path.parent / detached, 0) if detached else (path, header_size)
    skip = fields.get("byte skip", fields.get("byteskip", 0))
    if skip == -1:  # the voxels end the file
        start, skip = data_file.stat().st_size - int(np.prod(sizes)) * dtype.itemsize, 0
    return Stored(
        data_file,
        Grid(tuple(sizes[spatial][::-1]), affine),
        dtype,
        _COMPRESSIONS[encoding],
        start,
        skip,
        frames=sizes[0 if interleaved else 3] if len(sizes) == 4 else 1,
        interleaved=interleaved,
        description=fields.get("content", ""),
    )


def write_nrrd(scan: Scan, path: Path, description: str, extra: Mapping[str, str] | None = None) -> None:
    *axes, origin = (f"({x:.17g},{y:.17g},{z:.17g})" for x, y, z in (LPS @ scan.affine)[:3].T)
    lines = [
        "NRRD0004",
        f"content: {description}",
        f"type: {_TYPES[scan.voxels.dtype.str[1:]][0]}",
        "dimension: 3",
        "space: left-posterior-superior",
        "sizes: {} {} {}".format(*scan.voxels.shape[::-1]),
        f"space directions: {' '.join(axes)}",
        "kinds: domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: {origin}",
        *(f"{key}:={' '.join(value.split())}" for key, value in (extra or {}).items()),
    ]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        write_voxels(file, scan.voxels, compress=True)
