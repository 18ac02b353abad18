"""Options that several commands take, and the file that ``-o`` names."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

from OWTEngine.files import result_file

type Commands = argparse._SubParsersAction
SCAN = "a NIfTI, NRRD or MetaImage file, a DICOM folder, or a .owt file"


def add_command(commands: Commands, run: Callable[[argparse.Namespace], int | None]) -> argparse.ArgumentParser:
    """A command named after the function, with its docstring as help."""
    parser = commands.add_parser(run.__name__.strip("_"), help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="ct|mr|FOLDER", help="default: the bundled model for the scan's modality")


def add_choice_of_volume(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--series", help="which series of a DICOM folder that holds several")
    parser.add_argument("--frame", type=int, help="which volume of a 4D scan, from 0")


def add_output(parser: argparse.ArgumentParser, metavar: str, text: str, default: Path | None = None) -> None:
    """``-o``, which is required unless it has a default, and ``--overwrite``."""
    parser.add_argument("-o", "--output", type=Path, required=not default, default=default, metavar=metavar, help=text)
    add_overwrite(parser)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace a file that you edited, or that OWTEngine did not write"
    )


def write_output(arguments: argparse.Namespace, write: Callable[[Path], object], inputs: Iterable[Path] = ()) -> None:
    """Call ``write`` with a path to fill. ``inputs`` are the files read, which not even --overwrite replaces."""
    from OWTEngine.scans.write import check_not_input

    check_not_input(arguments.output, inputs)
    with result_file(arguments.output, arguments.overwrite) as scratch:
        write(scratch)


def import_reader(*paths: Path) -> None:
    """Import the NIfTI reader in its quick way, if one of these files will need it."""
    from OWTEngine.scans.formats import NIFTI, extension, import_nibabel_alone

    if any(extension(path, NIFTI) for path in paths):
        import_nibabel_alone()
