"""Open a scan."""

from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.scans import limits
from OWTEngine.scans.formats import extension, header_of, open_volume
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.values import stack


def read_scan(path: str | Path, series: str | None = None, frame: int | None = None) -> Scan:
    """Read a NIfTI, NRRD or MetaImage file, a DICOM folder or zip, or the series of a DICOM file.

    ``series`` picks one of several DICOM series, and ``frame`` one volume of a 4D scan, counted from 0.
    The voxels are finite, in real units, and uint8, int16 or float32.
    """
    path = header_of(Path(path))
    if extension(path) and not path.is_dir():
        if series is not None:
            raise InputError(f"{path} is not DICOM, so it has no series. Leave out --series.")
        return _read_volume(path, frame)
    from OWTEngine.scans.dicom.choose import choose_series
    from OWTEngine.scans.dicom.volume import read_series

    return read_series(choose_series(path, series, frame))


def _read_volume(path: Path, frame: int | None) -> Scan:
    stored = open_volume(path)
    if stored.coloured and frame is None:
        raise limits.coloured(path)
    limits.check_grid(stored.grid, path)
    voxels = stack(stored.planes(limits.check_frame(frame, stored.frames, path)), stored.grid.shape)
    return Scan(voxels, stored.grid.affine, sources=tuple(dict.fromkeys((path, stored.data_file))), notes=stored.notes)
