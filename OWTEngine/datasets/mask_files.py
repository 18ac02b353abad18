"""The kinds of file that hold a mask: a label map has values, and the others have names."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from OWTEngine.datasets.placer import Placer
from OWTEngine.errors import InputError
from OWTEngine.scans.fields import Field
from OWTEngine.scans.formats import NRRD, VOLUMES, extension, header_of, open_volume
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.stored import reading

PICTURES = (".png", ".jpg", ".jpeg")
SEGMENTS = ".seg.nrrd"
_FRACTION = 0.01  # a stored label that is further from a whole number was interpolated


def is_label_map(path: Path) -> bool:
    if path.is_dir() or extension(path, [SEGMENTS]) or is_drawn(path):
        return False
    with suppress(InputError):  # reported when it is read
        return not (extension(path, NRRD) and "Segment0_Name" in open_volume(path).fields)
    return True


def is_drawn(path: Path) -> bool:
    """Whether it can only be a DICOM SEG or RTSTRUCT, which have any extension or none."""
    return not path.is_dir() and not extension(header_of(path), (*VOLUMES, *PICTURES))


def read_label_map(path: Path) -> Scan:
    """With whole numbers."""
    label = read_scan(path)
    if label.voxels.dtype.kind != "f":
        return label
    if np.abs(label.voxels - label.voxels.round()).max() > _FRACTION:
        raise InputError(f"{path.name} holds fractions. Resample labels with nearest-neighbour interpolation.")
    return Scan(label.voxels.round(), label.affine)


def values_in(voxels: np.ndarray) -> list[int]:
    """All but 0. Only the first voxel of each run of one value is looked at."""
    runs = (row[np.append(True, row[1:] != row[:-1])] for row in map(np.ravel, voxels))
    return sorted({int(value) for run in runs for value in np.unique(run)} - {0})


def names_in(path: Path) -> list[str]:
    """Of a mask that is no label map, without reading its voxels."""
    if path.is_dir():
        return list(mask_files(path))
    if is_drawn(path):
        from OWTEngine.scans.dicom.drawn import drawn_names

        return drawn_names(path)
    from OWTEngine.scans.segmentation import segment_names

    return list(segment_names(open_volume(path).fields).values())


def read_named(path: Path, scan: Scan, wanted: Collection[str] | None = None) -> Iterator[tuple[str, Field | None]]:
    """The segments of a mask that is no label map, or the wanted ones. A name may come twice. None is an empty one."""
    if path.is_dir():
        if not (files := mask_files(path)):
            raise InputError(f"{path} holds no masks. Give a mask, or a folder with one for each organ.")
        for name in files if wanted is None else wanted:
            mask = read_scan(files[name])
            yield name, Placer(mask.grid, scan, files[name]).region(mask.voxels > 0.5)
        return
    if is_drawn(path):
        from OWTEngine.scans.dicom.drawn import read_drawn

        grid = scan.grid
        segments = read_drawn(path, scan)
    else:
        from OWTEngine.scans.segmentation import open_segments

        grid, segments = open_segments(path)
    place = Placer(grid, scan, path, cropped=True)
    yield from ((name, place.region(inside)) for name, inside in segments if wanted is None or name in wanted)


def mask_files(folder: Path) -> dict[str, Path]:
    """The images of a folder, by name without the extension."""
    files: dict[str, Path] = {}
    for path in entries(folder):
        if ending := extension(path, [*VOLUMES, *PICTURES, SEGMENTS]):
            name = path.name[: -len(ending)] + (SEGMENTS if ending == SEGMENTS else "")
            if files.setdefault(name, path) != path:
                raise InputError(f"{folder} holds both {files[name].name} and {path.name}. Keep one.")
    return files


def entries(folder: Path) -> list[Path]:
    with reading(folder):
        return sorted(path for path in folder.iterdir() if path.name[0] != ".") if folder.is_dir() else []
