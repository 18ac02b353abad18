"""NIfTI, through nibabel. It is handed isal's gzip, which is several times quicker than Python's."""

import bz2
import html
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip

from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans import limits
from OWTEngine.scans.forms import Forms
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.stored import Stored, reading
from OWTEngine.scans.values import rescale

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by unit code: metres, micrometres
_QUATERNION = ("quatern_b", "quatern_c", "quatern_d")
_QFORM = ("qform_code", *_QUATERNION, "qoffset_x", "qoffset_y", "qoffset_z", "pixdim")
_PLACING_FIELDS = (*_QFORM, "sform_code", "srow_x", "srow_y", "srow_z", "xyzt_units")
_EXTENSION_BYTES = 2**20
_LABEL = r'<Label\b[^>]*\b(?:Key|Index)="(\d{1,5})"[^>]*>(?:<!\[CDATA\[)?([^<]*?)(?:\]\]>)?</Label>'


def open_nifti(path: Path) -> Stored:
    header = _read_header(path)
    with reading(path):
        sizes: list[int] = [*header.get_data_shape(), 1, 1, 1, 1]
        columns, rows, depth, times, *channels = sizes
        dtype = header.get_data_dtype()
        if dtype.names:
            raise limits.coloured(path)
        if dtype.kind not in "iuf":
            raise limits.complex_voxels(path)
        if depth == 1:
            raise limits.flat(path)
        forms = _forms(header, path)
        data_file = path if header["magic"].item() == header.single_magic else _image_file(path)
        if data_file == path and header.get_data_offset() < header.sizeof_hdr:
            header.set_data_offset(header.single_vox_offset)  # as the standard says
        return Stored(
            Grid((depth, rows, columns), forms.chosen),
            partial(_planes, header, data_file),
            data_file,
            frames=math.prod(max(size, 1) for size in (times, *channels)),
            coloured=dtype == np.uint8 and channels[0] in (3, 4),
            description=header["descrip"].item().decode("latin-1"),
            notes=forms.notes,
        )


def source_forms(scan: Scan) -> Forms | None:
    """Those of the NIfTI file that a scan or its result came from, if it still lies as that file does."""
    with suppress(InputError, IndexError):  # the source is gone, or is no NIfTI file
        forms = _forms(_read_header(scan.sources[0]), scan.sources[0])
        return forms if np.array_equal(forms.chosen, scan.affine) else None
    return None


def read_label_table(path: Path) -> dict[str, list[int]]:
    """Each name's values, where the header has a Caret label table, as our masks and TotalSegmentator's do."""
    with reading(path), _open(path) as file:
        text = file.read(min(_read_header(path).get_data_offset(), _EXTENSION_BYTES)).decode(errors="replace")
    table: dict[str, list[int]] = {}
    for value, name in re.findall(_LABEL, text):
        if int(value):
            table.setdefault(html.unescape(name), []).append(int(value))
    return table


def _label_table(organs: Sequence[Organ]) -> bytes:
    label = '<Label Key="{}" Red="{:.3f}" Green="{:.3f}" Blue="{:.3f}" Alpha="1">{}</Label>'
    labels = "".join(label.format(one.label, *np.divide(one.colour, 255), html.escape(one.name)) for one in organs)
    return (
        '<?xml version="1.0" encoding="UTF-8"?><CaretExtension><VolumeInformation Index="0">'
        f"<LabelTable>{labels}</LabelTable><VolumeType>Label</VolumeType></VolumeInformation></CaretExtension>"
    ).encode()


def write_nifti(scan: Scan, path: Path, description: str, organs: Sequence[Organ] = ()) -> None:
    write_volumes(scan.voxels, scan, path, description, organs)


def write_volumes(
    voxels: np.ndarray, scan: Scan, path: Path, description: str, organs: Sequence[Organ] = (), slope: float = 1.0
) -> None:
    """``voxels`` are one volume on the scan's grid, or several. Readers multiply them by ``slope``."""
    image = nibabel.Nifti1Image(voxels.T, None, dtype=voxels.dtype)
    header: Any = image.header
    header.set_slope_inter(slope, 0)
    header["descrip"] = description
    if organs:
        header.extensions.append(nibabel.nifti1.Nifti1Extension("caret", _label_table(organs)))
    header.set_xyzt_units("mm")
    header.set_sform(scan.affine, "scanner")
    header.set_qform(_without_shear(scan.affine), "scanner")  # ITK refuses a sheared sform that stands alone
    # Programs choose differently between sform and qform. With its source's pair, a result lies on it in all.
    if (forms := source_forms(scan)) and forms.in_slicer is not None:
        for name in _PLACING_FIELDS:
            header[name] = forms.header[name]
    with path.open("wb") as file:
        compress = path.suffix.lower() == ".gz"
        with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) if compress else file as stream:
            image.to_stream(stream)  # type: ignore[arg-type]


def _open(path: Path) -> Any:
    """Going by the content, since browsers unpack a download without renaming it."""
    with path.open("rb") as file:
        magic = file.read(2)
    return {b"\x1f\x8b": igzip.open, b"BZ": bz2.open}.get(magic, open)(path, "rb")  # type: ignore[operator]


def _read_header(path: Path) -> Any:
    """Unchecked, since nibabel's check would log, and put 1 mm in the place of a missing spacing."""
    with reading(path), _open(path) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr], check=False)
            header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
            header["pixdim"][1:] = np.abs(header["pixdim"][1:])
            length = max(1, math.hypot(*(header[name] for name in _QUATERNION)))  # rounding may take it past 1
            for name in _QUATERNION:
                header[name] = header[name] / length
            return header
    if nibabel.AnalyzeHeader.may_contain_header(start):
        raise limits.unoriented(path)
    raise InputError(f"{path} is not a NIfTI file, or its header is damaged. Copy or export it again.")


def _image_file(header_file: Path) -> Path:
    """The .img of a .hdr. Any other file holds its own voxels."""
    names = [Path(re.sub(r"(?i)\.hdr(\.gz)?$", ending, str(header_file))) for ending in (".img", ".img.gz", ".IMG")]
    return next(filter(Path.exists, names), names[0])


def _forms(header: Any, path: Path) -> Forms:
    """A form counts if its code is set and it spans a volume: some writers set the code over zeros."""
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    found = {}
    for name in ("sform", "qform"):
        with suppress(ValueError, nibabel.spatialimages.HeaderDataError), np.errstate(all="ignore"):
            affine = np.diag([unit, unit, unit, 1]) @ getattr(header, f"get_{name}")()
            if header[f"{name}_code"] > 0 and np.isfinite(affine).all() and np.linalg.det(affine):
                found[name] = affine
    if not found:
        raise limits.unoriented(path)
    spacing = unit * header["pixdim"][1:4].astype(float)
    return Forms(found.get("sform"), found.get("qform"), spacing, header)


def _planes(header: Any, path: Path, frame: int) -> Iterator[np.ndarray]:
    """Plane by plane, so that the scan is never held in its stored type."""
    columns, rows, depth = header.get_data_shape()[:3]
    dtype = header.get_data_dtype()
    size = rows * columns * dtype.itemsize
    slope = float(header["scl_slope"])
    intercept = float(np.nan_to_num(header["scl_inter"], posinf=0, neginf=0))
    with reading(path), _open(path) as file:
        file.seek(header.get_data_offset() + frame * depth * size)
        for _ in range(depth):
            plane = np.frombuffer(file.read(size), dtype).reshape(rows, columns)
            yield rescale(plane, slope, intercept) if slope and math.isfinite(slope) else plane
        while file.read(2**16):  # to the checksum
            pass


def _without_shear(affine: np.ndarray) -> np.ndarray:
    """The slices keep their plane, and are stacked along its normal, as ITK stacks a tilted DICOM series."""
    rotation, triangle = np.linalg.qr(affine[:3, :3])
    upright = affine.copy()
    upright[:3, :3] = rotation * np.sign(np.diag(triangle)) * np.linalg.norm(affine[:3, :3], axis=0)
    return upright
