"""Save a mask or a picture, in the format that the extension names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.files import atomic
from OWTEngine.organs import Organ
from OWTEngine.scans.formats import MASK_DESCRIPTION, PICTURE_DESCRIPTION, extension
from OWTEngine.scans.metaimage import write_metaimage
from OWTEngine.scans.nifti import write_nifti
from OWTEngine.scans.nrrd import write_nrrd
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.segmentation import write_segments
from OWTEngine.scans.stl import write_stl

_VOLUME_WRITERS = {".nii.gz": write_nifti, ".nii": write_nifti, ".nrrd": write_nrrd, ".mha": write_metaimage}
EXTENSIONS = {"picture": tuple(_VOLUME_WRITERS), "mask": (*_VOLUME_WRITERS, ".seg.nrrd", ".dcm", ".stl")}


def check_output(path: str | Path, inputs: Iterable[str | Path], kind: Literal["mask", "picture"]) -> str:
    """Refuse, before any work is done, a path that cannot or must not be written. Returns its extension."""
    path, files = Path(path), [Path(one) for one in inputs]
    ending = extension(path, EXTENSIONS["mask"])
    if ending is None or ending not in EXTENSIONS[kind]:
        raise InputError(f"Cannot write a {kind} as {path.name}. End the name in one of {', '.join(EXTENSIONS[kind])}.")
    check_not_input(path, files)
    if ending == ".dcm":
        from OWTEngine.scans.dicom.seg import check_seg_output

        check_seg_output(path, files)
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


def write_mask(mask: Scan, path: str | Path, organs: Sequence[Organ]) -> None:
    """``mask`` holds the organs' labels as uint8, with the affine and sources of its scan."""
    ending = check_output(path, mask.sources, "mask")
    organs = sorted((organ for organ in organs if organ.label), key=lambda organ: organ.label)
    mask = replace(mask, voxels=mask.voxels.astype(np.uint8, copy=False))
    with atomic(Path(path)) as scratch:
        if ending == ".dcm":
            from OWTEngine.scans.dicom.seg import write_seg

            write_seg(mask, scratch, MASK_DESCRIPTION, organs)
        elif ending == ".seg.nrrd":
            write_segments(mask, scratch, MASK_DESCRIPTION, organs)
        elif ending == ".stl":
            write_stl(mask, scratch, MASK_DESCRIPTION, organs)
        else:
            _VOLUME_WRITERS[ending](mask, scratch, MASK_DESCRIPTION)


def write_picture(picture: Scan, path: str | Path) -> None:
    """The header says that the picture is model-generated."""
    ending = check_output(path, picture.sources, "picture")
    if picture.voxels.dtype.kind == "f":
        picture = replace(picture, voxels=picture.voxels.astype(np.float32, copy=False))
    with atomic(Path(path)) as scratch:
        _VOLUME_WRITERS[ending](picture, scratch, PICTURE_DESCRIPTION)
