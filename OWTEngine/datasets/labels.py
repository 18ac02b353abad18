"""Read a case: its image, and its labels laid on that image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from OWTEngine.datasets.layouts import LabelledScan, mask_files
from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.formats import extension
from OWTEngine.scans.placement import lay_on
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.scans.segmentation import read_segments
from OWTEngine.scans.stored import reading

_SLACK = 0.1  # voxels by which two grids may differ through rounding
_FRACTION = 0.01  # a stored label that is further from a whole number was interpolated
_ASPECT_SLACK = 0.01  # by which a picture's and its labels' proportions may differ through rounding


@dataclass(frozen=True, eq=False)
class Labels:
    grid: Grid  # the image's, but for rounding
    mask: Callable[[Sequence[int]], np.ndarray]  # where any of these label values is
    values: Callable[[], list[int]] | None = None  # all that a label map holds, but for 0


def read_labels(case: LabelledScan, scan: Scan) -> Labels:
    """The labels of a case whose image is ``scan``."""
    if case.is_label_map:
        label = read_scan(case.label)
        if label.voxels.dtype.kind == "f" and np.abs(label.voxels - label.voxels.round()).max() > _FRACTION:
            raise InputError(
                f"{case.label.name} holds fractions. Resample labels with nearest-neighbour interpolation."
            )
        voxels = label.voxels.round() if label.voxels.dtype.kind == "f" else label.voxels
        place = _placer(label.grid, scan, case.label)
        own = lay_on(label.grid, scan) if place is np.asarray else scan.grid
        return Labels(own, lambda values: place(np.isin(voxels, values)), lambda: _values(voxels))
    if case.label.is_dir():
        files = mask_files(case.label)

        def read(name: str) -> np.ndarray:
            mask = read_scan(files[name])
            return _placer(mask.grid, scan, files[name])(mask.voxels > 0.5)
    else:
        cropped, segments = read_segments(case.label)
        place = _placer(cropped, scan, case.label, whole=False)

        def read(name: str) -> np.ndarray:
            return place(segments[name])

    def union(values: Sequence[int]) -> np.ndarray:
        inside = np.zeros(scan.grid.shape, bool)
        for name, own in (case.organs or {}).items():
            if own[0] in values:
                inside |= read(name)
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
    labels = Labels(Grid(voxels.shape, np.eye(4)), lambda values: np.isin(voxels, values), lambda: _values(voxels))
    return np.ascontiguousarray(image.transpose(2, 0, 1)[:, None]), labels


def _open(path: Path) -> Image.Image:
    with reading(path, SyntaxError, Image.DecompressionBombError), Image.open(path, formats=["PNG", "JPEG"]) as picture:
        return ImageOps.exif_transpose(picture)


def _values(voxels: np.ndarray) -> list[int]:
    return sorted({int(value) for plane in voxels for value in np.unique(plane[plane != 0])})


def _placer(saved: Grid, scan: Scan, path: Path, whole: bool = True) -> Callable[[np.ndarray], np.ndarray]:
    """How to lay a mask on the image. It must have the image's voxels, in any axis order; if ``whole``, all of them."""
    image = scan.grid
    own = lay_on(saved, scan)
    mapping = np.linalg.solve(image.affine, own.affine)
    exact = Grid(own.shape, image.affine @ mapping.round())
    steps = np.abs(mapping[:3, :3].round())
    apart = np.abs(image.to_index(own.corners()) - image.to_index(exact.corners())).max()
    covered = [side.stop - side.start for side in image.box_round(exact)]
    same = sorted(own.shape) == sorted(image.shape) and tuple(covered) == image.shape
    if apart > _SLACK or not np.array_equal(steps @ steps.T, np.eye(3)) or not (same if whole else all(covered)):
        shift = np.linalg.norm(own.corners().mean(0) - image.corners().mean(0))
        cosines = (own.affine[:3, :3] / own.spacing[::-1]).T @ (image.affine[:3, :3] / image.spacing[::-1])
        turn = np.degrees(np.arccos(min(np.abs(cosines).max(1).min(), 1)))
        raise InputError(
            f"{path.name} lies on another grid than the scan: {_describe(own)} against {_describe(image)}, with "
            f"centres {shift:.1f} mm apart and axes turned by {turn:.1f} degrees. Export the labels on the scan's grid."
        )
    if own.shape == image.shape and np.array_equal(mapping.round(), np.eye(4)):
        return np.asarray
    return lambda mask: resample(Scan(mask, exact.affine), image, smooth=False) > 0.5


def _describe(grid: Grid) -> str:
    return f"{limits.size_text(grid.shape)} voxels of {' x '.join(f'{mm:.4g}' for mm in grid.spacing[::-1])} mm"
