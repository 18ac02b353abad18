"""Save a mask or a picture, in the format that the extension names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.files import atomic
from OWTEngine.organs import Organ
from OWTEngine.scans.formats import MASK_DESCRIPTION, NIFTI, PICTURE_DESCRIPTION, extension
from OWTEngine.scans.forms import is_sheared
from OWTEngine.scans.placement import slicer_affine
from OWTEngine.scans.scan import Grid, Scan

_VOLUMES = (".nii.gz", ".nii", ".nrrd", ".mha")
EXTENSIONS = {"picture": _VOLUMES, "mask": (*_VOLUMES, ".seg.nrrd", ".dcm", ".rtstruct.dcm", ".stl")}
_VISIBLE_TILT = 0.005  # radians: a millimetre over 200


def check_output(path: str | Path, inputs: Iterable[str | Path], kind: Literal["mask", "picture"]) -> str:
    """Refuse, before any work is done, a path that cannot or must not be written. Returns its extension."""
    path = Path(path)
    files = [Path(one) for one in inputs]
    ending = extension(path, EXTENSIONS["mask"])
    if ending is None or ending not in EXTENSIONS[kind]:
        raise InputError(f"Cannot write a {kind} as {path.name}. End the name in one of {', '.join(EXTENSIONS[kind])}.")
    check_not_input(path, files)
    if ending.endswith(".dcm"):
        from OWTEngine.scans.dicom.references import check_dicom_output

        check_dicom_output(path, files)
    return ending


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a folder, and an input under any name: through a link, or in another case."""
    try:
        target = path.resolve()  # "new/../scan.nii" does not exist until its folders are made
        if target.is_dir():
            raise InputError(f"{path} is a folder. Give the name of a file to write.")
        if target.exists() and any(one.exists() and target.samefile(one) for one in inputs):
            raise InputError(f"{path} is an input, and inputs are never overwritten. Choose another name.")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def format_notes(grid: Grid, path: str | Path) -> tuple[str, ...]:
    """What the user should know about a result on ``grid`` in the format of ``path``, as sentences."""
    reader = {".dcm": "dcmqi", ".nii": "ITK", ".nii.gz": "ITK"}.get(extension(Path(path), EXTENSIONS["mask"]) or "")
    if reader is None or not is_sheared(grid.affine, _VISIBLE_TILT):
        return ()
    return (
        f"The scan has a gantry tilt. The file keeps it, but {reader} drops it on reading, and so may 3D Slicer. "
        "A .seg.nrrd or .nrrd file keeps the tilt there too.",
    )


def write_mask(mask: Scan, path: str | Path, organs: Sequence[Organ]) -> None:
    """``mask`` holds the organs' labels as uint8, with the affine and sources of its scan.

    Where lesions are among ``organs``, each format that can hold overlaps has them within their organ too.
    """
    ending = check_output(path, mask.sources, "mask")
    organs = sorted((organ for organ in organs if organ.label), key=lambda organ: organ.label)
    mask = replace(mask, voxels=mask.voxels.astype(np.uint8, copy=False))
    _write(mask, Path(path), ending, MASK_DESCRIPTION, organs)


def write_picture(picture: Scan, path: str | Path) -> None:
    """The header says that the picture is model-generated."""
    ending = check_output(path, picture.sources, "picture")
    if picture.voxels.dtype.kind == "f":
        picture = replace(picture, voxels=picture.voxels.astype(np.float32, copy=False))
    _write(picture, Path(path), ending, PICTURE_DESCRIPTION, ())


def _write(result: Scan, path: Path, ending: str, description: str, organs: Sequence[Organ]) -> None:
    """Each writer imports a library of its own."""
    if ending not in NIFTI:  # which repeats both placements of its source
        result = replace(result, affine=slicer_affine(result))
    with atomic(path) as scratch:
        if ending in NIFTI:
            from OWTEngine.scans.nifti import write_nifti

            write_nifti(result, scratch, description, organs)
        elif ending == ".dcm":
            from OWTEngine.scans.dicom.seg import write_seg

            write_seg(result, scratch, description, organs)
        elif ending == ".rtstruct.dcm":
            from OWTEngine.scans.dicom.rtstruct import write_rtstruct

            write_rtstruct(result, scratch, description, organs)
        elif ending == ".seg.nrrd":
            from OWTEngine.scans.segmentation import write_segments

            write_segments(result, scratch, description, organs)
        elif ending == ".stl":
            from OWTEngine.scans.stl import write_stl

            write_stl(result, scratch, description, organs)
        else:
            from OWTEngine.scans.itk import write_metaimage, write_nrrd

            (write_nrrd if ending == ".nrrd" else write_metaimage)(result, scratch, description)
