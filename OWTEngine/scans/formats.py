"""Which file is what, going by its name."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from OWTEngine.scans.stored import Stored

NIFTI = (".nii.gz", ".nii", ".nii.bz2", ".hdr", ".hdr.gz")
NRRD = (".nrrd", ".nhdr")
VOLUMES = (*NIFTI, *NRRD, ".mha", ".mhd")
_IMAGE_FILES = (".img", ".img.gz")
# An archive, or one compressed file whose name is that of a scan or of a DICOM slice: "IM0001.gz", "1.2.840.gz".
_PACKED = r"\.(7z|rar|tar|tgz|tbz2?|txz|zipx|iso)$|(^[^.]*|\.(\d+|tar|zip|dcm|ima|nii|nrrd|mha))\.(gz|bz2|xz|zst)$"
_OTHER_VOLUMES = (".mgz", ".mgh", ".mnc", ".mnc.gz", ".par", ".gipl", ".gipl.gz", ".vti", ".mrb", ".brik", ".brik.gz")
# The header of each result holds one of these.
MASK_DESCRIPTION = "OWT model-generated organ mask"
PICTURE_DESCRIPTION = "OWT model-generated reconstruction, not an acquired image; not for diagnosis"
RESULTS = (MASK_DESCRIPTION, PICTURE_DESCRIPTION)


def extension(path: Path, known: Iterable[str] = VOLUMES) -> str | None:
    """The longest of the known extensions that ends the name, in any case."""
    return max((ending for ending in known if path.name.lower().endswith(ending)), key=len, default=None)


def header_of(path: Path) -> Path:
    """The .hdr beside an .img, or else the file itself."""
    stem = path.name[: -len(extension(path, _IMAGE_FILES) or "")]
    headers = [path.with_name(stem + ending) for ending in (".hdr", ".hdr.gz", ".HDR") if stem]
    return next(filter(Path.is_file, headers), path)


def open_volume(path: Path) -> Stored:
    """Read the header of a file with an extension in ``VOLUMES``. Only the library that it needs is imported."""
    if extension(path, NIFTI):
        from OWTEngine.scans.nifti import open_nifti

        return open_nifti(path)
    from OWTEngine.scans.itk import open_metaimage, open_nrrd

    return open_nrrd(path) if extension(path, NRRD) else open_metaimage(path)


def import_nibabel_alone() -> None:
    """Without pydicom, which nibabel takes for header extensions that we never read, and which triples the time.

    For a command's own process, before it starts a thread: a program may want those extensions, or pydicom meanwhile.
    """
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import nibabel  # noqa: F401
        finally:
            del sys.modules["pydicom"]


def unread_reason(path: Path) -> str | None:
    """Why a file cannot be read though its name promises a scan. None if it promises none."""
    name = path.name.lower()
    if re.search(_PACKED, name):
        return f"{path} is packed in a way that cannot be read. Unpack it first."
    if extension(path, _OTHER_VOLUMES):
        return f"{path} is in a format that cannot be read. Convert it to NIfTI or NRRD, for example with 3D Slicer."
    if extension(path, _IMAGE_FILES) and header_of(path) == path:
        return f"{path} has no .hdr file beside it. Copy the two files together."
    if re.search(r"\.(nii|nrrd|mha|zip)\b.*\.(gz|zst|part|crdownload|download)$", name):
        return f"{path} looks like an unfinished or renamed download. Download it again, or correct its extension."
    return None


def walk(folder: Path, unreadable: Callable[[OSError], object] | None = None) -> Iterator[Path]:
    """The files of a tree in name order, without hidden ones. Links are followed, but not round in a circle."""
    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        above = {one.resolve() for one in Path(parent, "child").parents}
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() not in above)
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")
