"""measure and review."""

import json
from argparse import Namespace
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from OWTEngine.cli.options import Commands, add_choice_of_volume, add_command, add_overwrite, write_output
from OWTEngine.cli.printing import line, print_notes
from OWTEngine.errors import InputError

if TYPE_CHECKING:
    from OWTEngine.studies.measuring import Measured

MASK = "a label map, a .seg.nrrd file, a DICOM SEG or RTSTRUCT, a folder with a mask for each organ, or a batch folder"


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, measure)
    parser.add_argument("scan", type=Path, metavar="SCAN", help="a NIfTI, NRRD or MetaImage file, or a DICOM folder")
    parser.add_argument("mask", type=Path, metavar="MASK", help=MASK)
    parser.add_argument("-o", "--output", type=Path, metavar="TABLE", help="also write a .csv or .json file")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_overwrite(parser)
    add_choice_of_volume(parser)

    parser = add_command(commands, review)
    parser.add_argument("folder", type=Path, metavar="BATCH_FOLDER", help="where `segment` wrote many masks")
    add_overwrite(parser)


def measure(arguments: Namespace) -> None:
    """Measure any mask of a scan."""
    from OWTEngine.scans.read import read_scan
    from OWTEngine.studies import measuring
    from OWTEngine.studies.labels import labels_for
    from OWTEngine.studies.naming import name_of
    from OWTEngine.studies.tables import TABLES, scan_columns, write_measurements

    if arguments.output and arguments.output.suffix.lower() not in TABLES:
        raise InputError(f"Cannot write a table as {arguments.output.name}. End the name in {' or '.join(TABLES)}.")
    scan = read_scan(arguments.scan, arguments.series, arguments.frame)
    result = measuring.measure(scan, labels_for(arguments.mask, scan))
    organs = [asdict(row) for row in result.measurements]
    name = {"scan": name_of(arguments.scan, scan.sources, arguments.series, arguments.frame)}
    columns = scan_columns(scan, organs)
    if arguments.output:
        rows = [name | row | {"notes": " ".join(result.notes)} | columns for row in organs]
        write_output(arguments, partial(write_measurements, rows), [*scan.sources, arguments.mask])
    if arguments.json:
        lesions = {} if result.lesions is None else {"lesions": result.lesions, "lesion_percent": result.lesion_percent}
        print(json.dumps({"model": None, "notes": result.notes, "organs": organs} | name | columns | lesions, indent=1))
    else:
        _print_table(result)
        for column, value in columns.items():
            if value is not None:
                print(line(f"{column.replace('_', ' ')}: {value}"))


def review(arguments: Namespace) -> None:
    """Write one page that shows a batch's masks, worst first."""
    from OWTEngine.studies.page import write_review
    from OWTEngine.studies.review import Review

    batch = Review(arguments.folder)
    print(write_review(batch, arguments.overwrite))
    print_notes(batch.notes)


def _print_table(result: "Measured") -> None:
    titles = [line(organ.title) for organ in result.organs]
    width = max(map(len, titles), default=0)
    print(" " * width, *(title.rjust(10) for title in ("mL", "mean", "median", "SD", "parenchyma", "longest mm")))
    for title, row in zip(titles, result.measurements, strict=True):
        numbers = row.mean_intensity, row.median_intensity, row.sd_intensity, row.parenchyma_intensity
        cells = ["" if number is None else f"{number:g}" for number in (row.volume_ml, *numbers, row.longest_axis_mm)]
        cut = [f" cut off: {', '.join(row.cut_off)}"] if row.cut_off else []
        print(title.ljust(width), *(cell.rjust(10) for cell in (cells if row.found else ["not drawn"])), *cut)
    print_notes(result.notes)
