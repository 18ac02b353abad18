"""Which file is what, going by its name."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from OWTEngine.scans.stored import Stored

NIFTI = (".nii.gz", ".nii", ".nii.bz2", ".hdr", ".hdr.gz")
NRRD = (".nrrd", ".nhdr")
VOLUMES = (*NIFTI, *NRRD, ".mha", ".mhd")
_ARCHIVES = (".7z", ".rar", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".iso", ".dcm.gz", ".dcm.bz2", ".ima.gz")
_OTHER_VOLUMES = (".mgz", ".mgh", ".mnc", ".mnc.gz", ".par", ".gipl", ".gipl.gz", ".vti", ".mrb", ".brik", ".brik.gz")
# The header of each result holds one of these.
MASK_DESCRIPTION = "OWT model-generated organ mask"
PICTURE_DESCRIPTION = "OWT model-generated reconstruction, not an acquired image; not for diagnosis"


def extension(path: Path, known: Iterable[str] = VOLUMES) -> str | None:
    """The longest of the known extensions that ends the name, in any case."""
    return max((ending for ending in known if path.name.lower().endswith(ending)), key=len, default=None)


def header_of(path: Path) -> Path:
    """The .hdr beside an .img, or else the file itself."""
    return path.with_suffix(".hdr") if path.suffix == ".img" and path.with_suffix(".hdr").is_file() else path


def open_volume(path: Path) -> Stored:
    """Read the header of a file with an extension in ``VOLUMES``. Only the library that it needs is imported."""
    if extension(path, NIFTI):
        from OWTEngine.scans.nifti import open_nifti

        return open_nifti(path)
    from OWTEngine.scans.itk import open_metaimage, open_nrrd

    return open_nrrd(path) if extension(path, NRRD) else open_metaimage(path)


def unread_reason(path: Path) -> str | None:
    """Why a file cannot be read though its name promises a scan. None if it promises none."""
    name = path.name.lower()
    if extension(path, _ARCHIVES):
        return f"{path} is packed in a way that cannot be read. Unpack it first."
    if extension(path, _OTHER_VOLUMES):
        return f"{path} is in a format that cannot be read. Convert it to NIfTI or NRRD, for example with 3D Slicer."
    if re.search(r"\.(nii|nrrd|mha|zip)\b.*\.(gz|zst|part|crdownload|download)$", name):
        return f"{path} looks like an unfinished or renamed download. Download it again, or correct its extension."
    return None


def walk(folder: Path, unreadable: Callable[[OSError], object] | None = None) -> Iterator[Path]:
    """The files of a tree in name order, without hidden ones. Links are followed, but not round in a circle."""
    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        above = {one.resolve() for one in Path(parent, "child").parents}
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() not in above)
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")
