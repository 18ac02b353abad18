"""Read a case: its image, and its labels laid on that image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from OWTEngine.datasets.layouts import LabelledScan
from OWTEngine.datasets.mask_files import read_label_map, read_named, values_in
from OWTEngine.datasets.placer import Placer
from OWTEngine.errors import InputError
from OWTEngine.scans.fields import Field
from OWTEngine.scans.formats import extension
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.stored import reading

_ASPECT_SLACK = 0.01  # by which a picture's and its labels' proportions may differ through rounding


@dataclass(frozen=True, eq=False)
class Labels:
    grid: Grid  # the image's, but for rounding
    mask: Callable[[Sequence[int]], np.ndarray]  # where any of these label values is
    values: Callable[[], list[int]] | None = None  # all that a label map holds, but for 0


def read_labels(case: LabelledScan, scan: Scan) -> Labels:
    """The labels of a case whose image is ``scan``."""
    if case.is_label_map:
        label = read_label_map(case.label)
        place = Placer(label.grid, scan, case.label)
        return Labels(
            place.grid, lambda values: place.whole(np.isin(label.voxels, values)), lambda: values_in(label.voxels)
        )
    organs = case.organs or {}
    regions: dict[str, list[Field]] = {}

    if case.mask_reader:
        segments = {organ.name: [region] for organ, region in case.mask_reader(scan).segments.items()}
        regions = {name: segments.get(name, []) for name in organs}

    def union(values: Sequence[int]) -> np.ndarray:
        wanted = [name for name, own in organs.items() if own[0] in values]
        if unread := [name for name in (wanted if case.label.is_dir() else organs) if name not in regions]:
            for name, region in read_named(case.label, scan, unread):
                regions.setdefault(name, []).extend([region] if region else [])
        inside = np.zeros(scan.grid.shape, bool)
        for box, voxels in (region for name in wanted for region in regions.get(name, ())):
            inside[box] |= voxels
        return inside

    return Labels(scan.grid, union)


def read_picture(case: LabelledScan, field: Sequence[int] | None = None) -> tuple[np.ndarray, Labels]:
    """A colour picture as (3, 1, H, W) from 0 to 1, and its labels; both resized to ``field`` if it is given."""
    if not extension(case.label, [".png"]):
        raise InputError(f"{case.label.name} is not a PNG, and JPEG changes label values. Save the labels as PNG.")
    picture = _open(case.image)
    label = _open(case.label)
    if abs(picture.width * label.height / (picture.height * label.width) - 1) > _ASPECT_SLACK:
        raise InputError(
            f"The labels are {label.width} x {label.height} pixels and the picture {picture.width} x {picture.height}. "
            "Crop them alike."
        )
    if label.mode in ("RGB", "RGBA", "LA"):
        if np.ptp(np.asarray(label.convert("RGB")), axis=2).any():
            raise InputError(f"{case.label.name} holds colours. Save it in grey or with a palette, one value a class.")
        label = label.getchannel(0)
    if picture.mode.startswith("I"):  # 16 bits, which ``convert`` would clip
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    size = (field[1], field[0]) if field else picture.size
    image = np.asarray(picture.convert("RGB").resize(size, Image.Resampling.BICUBIC), np.float32) / 255
    voxels = np.asarray(label.resize(size, Image.Resampling.NEAREST), np.int32)[None]
    labels = Labels(Grid(voxels.shape, np.eye(4)), lambda values: np.isin(voxels, values), lambda: values_in(voxels))
    return np.ascontiguousarray(image.transpose(2, 0, 1)[:, None]), labels


def _open(path: Path) -> Image.Image:
    with reading(path, SyntaxError, Image.DecompressionBombError), Image.open(path, formats=["PNG", "JPEG"]) as picture:
        return ImageOps.exif_transpose(picture)
