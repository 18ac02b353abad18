"""NIfTI-1 and NIfTI-2 headers. Importing nibabel takes longer than reading a whole CT this way."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from isal import igzip

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.stored import Stored, affine_from, reading, write_voxels

_FIELDS = {  # type and offset in NIfTI-1, then in NIfTI-2
    "sizeof_hdr": ("i4", 0, "i4", 0),
    "dim": ("8i2", 40, "8i8", 16),
    "datatype": ("i2", 70, "i2", 12),
    "bitpix": ("i2", 72, "i2", 14),
    "pixdim": ("8f4", 76, "8f8", 104),
    "vox_offset": ("f4", 108, "i8", 168),
    "scl_slope": ("f4", 112, "f8", 176),
    "scl_inter": ("f4", 116, "f8", 184),
    "xyzt_units": ("u1", 123, "i4", 500),
    "descrip": ("S80", 148, "S80", 240),
    "qform_code": ("i2", 252, "i4", 344),
    "sform_code": ("i2", 254, "i4", 348),
    "quatern": ("3f4", 256, "3f8", 352),
    "qoffset": ("3f4", 268, "3f8", 376),
    "srow": ("(3,4)f4", 280, "(3,4)f8", 400),
    "magic": ("S4", 344, "S4", 4),
}
_LAYOUTS = {
    size: np.dtype(
        {
            "names": list(_FIELDS),
            "formats": [f"<{field[column]}" for field in _FIELDS.values()],
            "offsets": [field[column + 1] for field in _FIELDS.values()],
            "itemsize": size,
        }  # type: ignore[call-overload]
    )
    for size, column in ((348, 0), (540, 2))
}
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_COLOUR_TYPES = (128, 2304)
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by unit code: metres, micrometres
_QFORM = ("qform_code", "quatern", "qoffset", "pixdim")


def open_nifti(path: Path) -> Stored:
    header, order, compressed = _read_header(path)
    with reading(path):
        rank, *sizes = (int(size) for size in header["dim"])
        if not 1 <= rank <= 7 or not 348 <= header["vox_offset"] < 2**30:
            raise limits.damaged(path)
        columns, rows, depth, frames, *components = sizes[:rank] + [1] * (7 - rank)
        if header["datatype"] in _COLOUR_TYPES or math.prod(components) > 1:
            raise limits.coloured(path)
        if int(header["datatype"]) not in _TYPES:
            raise InputError(f"{path} holds complex or unknown voxels. Save it as integers or floating point.")
        if depth == 1:
            raise limits.flat(path)
        if header["sform_code"] <= 0 and header["qform_code"] <= 0:
            raise limits.unoriented(path)
        slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
        scaled = slope != 0 and math.isfinite(slope)
        return Stored(
            path,
            Grid((depth, rows, columns), _affine(header)),
            np.dtype(order + _TYPES[int(header["datatype"])]),
            "gzip" if compressed else None,
            skip=int(header["vox_offset"]),
            frames=frames,
            slope=slope if scaled else 1.0,
            intercept=intercept if scaled and math.isfinite(intercept) else 0.0,
            description=header["descrip"].item().decode("latin-1"),
            notes=_disagreement(header),
        )


def _read_header(path: Path) -> tuple[np.ndarray, str, bool]:
    """The header, its byte order, and whether the file is compressed (browsers unpack without renaming)."""
    with reading(path), path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        start = (igzip.IGzipFile(fileobj=file) if compressed else file).read(540)
        for order in "<>":
            if layout := _LAYOUTS.get(int(np.frombuffer(start, f"{order}i4", 1)[0])):
                return np.frombuffer(start, layout.newbyteorder(order), 1).reshape(()), order, compressed
    raise InputError(f"{path} is not a NIfTI file, or its header is damaged. Copy or export it again.")


def _affine(header: np.ndarray) -> np.ndarray:
    rows = header["srow"] if header["sform_code"] > 0 else _qform(header)[:3]
    return np.vstack([rows.astype(float) * _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0), [0, 0, 0, 1]])


def _qform(header: np.ndarray) -> np.ndarray:
    vector = header["quatern"].astype(float)
    rest = 1 - vector @ vector
    real = math.sqrt(rest) if rest > 1e-7 else 0.0  # a half turn, but for rounding
    cross = np.cross(np.eye(3), vector)
    rotation = np.eye(3) + 2 * (real * cross + cross @ cross) / (real**2 + vector @ vector)
    steps = np.abs(header["pixdim"][1:4]) * [1, 1, -1 if header["pixdim"][0] < 0 else 1]
    return affine_from((rotation * steps).T, header["qoffset"])


def _disagreement(header: np.ndarray) -> tuple[str, ...]:
    both = header["sform_code"] > 0 and header["qform_code"] > 0
    if both and ((header["srow"][:, :3] * _qform(header)[:3, :3]).sum(axis=0) < 0).any():
        return ("The header's sform and qform contradict each other. The sform was used: check left and right.",)
    return ()


def write_nifti(scan: Scan, path: Path, description: str) -> None:
    header = np.zeros((), _LAYOUTS[348])
    header["sizeof_hdr"], header["vox_offset"], header["magic"], header["descrip"] = 348, 352, b"n+1", description
    header["dim"] = (3, *scan.voxels.shape[::-1], 1, 1, 1, 1)
    header["datatype"] = next(code for code, name in _TYPES.items() if name == scan.voxels.dtype.str[1:])
    header["bitpix"], header["scl_slope"], header["xyzt_units"] = 8 * scan.voxels.itemsize, 1, 2
    header["sform_code"], header["srow"] = 1, scan.affine[:3]
    _set_qform(header, scan.affine)
    _follow_source(header, scan)
    with path.open("wb") as file:
        write_voxels(file, scan.voxels, path.suffix.lower() == ".gz", header.tobytes() + bytes(4))


def _set_qform(header: np.ndarray, affine: np.ndarray) -> None:
    """The affine without its shear. ITK refuses a sheared sform unless it has this to fall back on."""
    rotation, triangle = np.linalg.qr(affine[:3, :3])
    rotation *= np.sign(np.diag(triangle))
    hand = np.sign(np.linalg.det(rotation))
    rotation[:, 2] *= hand
    # For a rotation by the unit quaternion q, this matrix is 4 q q'.
    products = np.empty((4, 4))
    products[0, 0] = 1 + rotation.trace()
    products[0, 1:] = products[1:, 0] = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    products[1:, 1:] = rotation + rotation.T + (1 - rotation.trace()) * np.eye(3)
    row = products[products.diagonal().argmax()]
    header["quatern"] = row[1:] / np.linalg.norm(row) * (-1 if row[0] < 0 else 1)
    header["qform_code"], header["qoffset"] = 1, affine[:3, 3]
    header["pixdim"] = (hand, *np.linalg.norm(affine[:3, :3], axis=0), 1, 1, 1, 1)


def _follow_source(header: np.ndarray, scan: Scan) -> None:
    """Programs choose differently between sform and qform. With its source's pair, a result lies on it in all."""
    if len(scan.sources) != 1:
        return
    with suppress(InputError):  # the source is no NIfTI file, or is gone
        source = _read_header(scan.sources[0])[0]
        if source["qform_code"] > 0 and np.array_equal(_affine(source), scan.affine):
            for field in (*_QFORM, "sform_code", "srow", "xyzt_units"):
                header[field] = source[field]
