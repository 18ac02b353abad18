"""Options that several commands take."""

import argparse
from collections.abc import Callable
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction"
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
