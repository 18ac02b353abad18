"""The DICOM series that a mask lies on, for the objects that reference it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans.dicom.archives import is_zip, members
from OWTEngine.scans.dicom.headers import Slice, read_header
from OWTEngine.scans.dicom.series import Series, sort_into_series
from OWTEngine.scans.formats import extension
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.stored import LPS

OTHERWISE = "Write .seg.nrrd or .nii.gz instead."
KINDS = "A DICOM SEG or RTSTRUCT"
_NO_SOURCE = f"{KINDS} must reference a DICOM series, and this mask was not made directly from one. {OTHERWISE}"


def check_dicom_output(path: Path, inputs: Sequence[Path]) -> None:
    """What can be told before the scan is read."""
    if inputs and all(extension(one, (".owt",)) or (one.is_file() and extension(one)) for one in inputs):
        raise InputError(_NO_SOURCE)
    if (existing := read_header(path.resolve())) and not existing.broken:
        raise InputError(f"{path} is a DICOM image, and images are never overwritten. Choose another name.")


def source_series(scan: Scan) -> Series | None:
    """The series that a scan or its mask was read from, if it still lies on that series' grid."""
    return next((series for series in _all_series(scan) if series.slices and _lies_on(scan, series)), None)


def source_slices(mask: Scan) -> list[tuple[Slice, int]]:
    """Each source slice with the mask's nearest plane: the same one, unless uneven steps were resampled."""
    if series := source_series(mask):
        nearest = np.rint(_indices(mask, series)[:, 0]).astype(int).tolist()
        return sorted(zip(series.slices, nearest, strict=True), key=lambda pair: pair[1])
    if not (found := _all_series(mask)):
        raise InputError(_NO_SOURCE)
    raise found[0].problem or InputError(
        f"The mask does not lie on the grid of its DICOM series, so it cannot reference it. {OTHERWISE}"
    )


def _all_series(scan: Scan) -> list[Series]:
    sources = [source for source in scan.sources if not extension(source)]
    files = [file for source in sources for file in (members(source) if is_zip(source) else [source])]
    return sort_into_series([header for file in files if (header := read_header(file))])


def _indices(scan: Scan, series: Series) -> np.ndarray:
    return scan.grid.to_index(np.array([one.position for one in series.slices]) @ LPS[:3, :3])


def _lies_on(scan: Scan, series: Series) -> bool:
    depth, *shape = scan.voxels.shape
    first = series.slices[0]
    indices = _indices(scan, series)
    nearest = np.rint(indices[:, 0])
    same_plane = tuple(shape) == first.pixels.shape and np.allclose(
        (LPS @ scan.affine)[:3, :2].T, first.axes, atol=0.01
    )
    return same_plane and np.abs(indices[:, 1:]).max() < 1 and (nearest.min(), nearest.max()) == (0, depth - 1)
