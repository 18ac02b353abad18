"""Which file is what, going by its name."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from OWTEngine.scans.metaimage import open_metaimage
from OWTEngine.scans.nifti import open_nifti
from OWTEngine.scans.nrrd import open_nrrd
from OWTEngine.scans.stored import Stored

VOLUMES: dict[str, Callable[[Path], Stored]] = {
    ".nii.gz": open_nifti,
    ".nii": open_nifti,
    ".nrrd": open_nrrd,
    ".nhdr": open_nrrd,
    ".mha": open_metaimage,
    ".mhd": open_metaimage,
}
# The header of each result holds one of these.
MASK_DESCRIPTION = "OWT model-generated organ mask"
PICTURE_DESCRIPTION = "OWT model-generated reconstruction, not an acquired image; not for diagnosis"


def extension(path: Path, known: Iterable[str] = VOLUMES) -> str | None:
    """The longest of the known extensions that ends the name, in any case."""
    return max((ending for ending in known if path.name.lower().endswith(ending)), key=len, default=None)


def walk(folder: Path, unreadable: Callable[[OSError], object] | None = None) -> Iterator[Path]:
    """The files of a tree in name order, without hidden ones. Links are followed, but not round in a circle."""
    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        above = {one.resolve() for one in Path(parent, "child").parents}
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() not in above)
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")
