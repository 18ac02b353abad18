"""3D Slicer's colour table, with which it opens a NIfTI mask under its organs' names."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.files import result_file
from OWTEngine.organs import Organ
from OWTEngine.scans.formats import NIFTI, extension


def write_colour_table(organs: Sequence[Organ], path: Path) -> None:
    """Slicer reads an underscore in a name as a blank."""
    rows = [f"{one.label} {'_'.join(one.name.split())} {' '.join(map(str, one.colour))} 255" for one in organs]
    path.write_text("\n".join(["# Color table of OWT", "0 background 0 0 0 0", *rows, ""]), "utf-8")


def write_beside(mask: Path, organs: Sequence[Organ]) -> None:
    """NAME.ctbl for NAME.nii.gz. It is a convenience, so a user's file of that name just stays."""
    if ending := extension(mask, NIFTI):
        with suppress(InputError), result_file(mask.with_name(f"{mask.name[: -len(ending)]}.ctbl"), False) as scratch:
            write_colour_table(organs, scratch)
