"""compare."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from OWTEngine.cli.options import SCAN, Commands, add_command, add_model, add_overwrite, import_reader
from OWTEngine.cli.printing import line, print_notes

if TYPE_CHECKING:
    from OWTEngine.studies.follow_up.comparison import Comparison

_NONE = "-"  # for the scan that needs no --series or --frame


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, compare)
    parser.add_argument("before", type=Path, metavar="BEFORE", help=f"the earlier scan: {SCAN}")
    parser.add_argument("after", type=Path, metavar="AFTER", help="the later scan")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="for a page with pictures, and the table")
    add_overwrite(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_model(parser)
    for option, kind, what in (
        ("--series", series, "series of a DICOM folder"),
        ("--frame", frame, "volume of a 4D scan"),
    ):
        text = f"which {what}, for each scan; {_NONE} for one that needs no choice"
        parser.add_argument(option, type=kind, nargs=2, default=(None, None), metavar=("FIRST", "SECOND"), help=text)


def series(text: str) -> str | None:
    return None if text == _NONE else text


def frame(text: str) -> int | None:
    return None if text == _NONE else int(text)


def compare(arguments: Namespace) -> None:
    """Say what changed between two scans of one patient."""
    from OWTEngine.studies.follow_up import api

    import_reader(arguments.before, arguments.after)
    if arguments.output:
        api.check_folder(arguments.output)
    result = api.compare(arguments.before, arguments.after, arguments.model, arguments.series, arguments.frame)
    page = None
    if arguments.output:
        from OWTEngine.studies.follow_up.report import save_comparison

        page = save_comparison(result, arguments.output, arguments.overwrite)
    if arguments.json:
        print(json.dumps(result.as_json(), indent=1))
    else:
        _print_tables(result)
        if page:
            print(line(f"Pictures: {page}"))
        print_notes(result.other_notes)
    if result.warning:
        print(f"WARNING: {result.warning}", file=sys.stderr)


def _print_tables(result: "Comparison") -> None:
    from OWTEngine.studies.follow_up import wording

    print("Research use only. A limit is what two scans of one day differ by.")
    _print_table([wording.ORGAN_TITLES, *map(wording.organ_cells, result.organs)])
    if result.lesions:
        print()
        _print_table([wording.LESION_TITLES, *(wording.lesion_cells(*row) for row in enumerate(result.lesions, 1))])
    for total in wording.totals(result):
        print(line(total))


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """The four columns after the first hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (text.rjust(widths[n]) if 0 < n < 5 else text.ljust(widths[n]) for n, text in enumerate(row))
        print(line("  ".join(cells).rstrip()))
