"""index, cases, search, blend and map."""

import json
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from OWTEngine.cli.options import (
    SCAN,
    Commands,
    add_choice_of_volume,
    add_command,
    add_model,
    add_output,
    add_overwrite,
    write_output,
)
from OWTEngine.cli.printing import line, print_failures, print_notes
from OWTEngine.errors import InputError

if TYPE_CHECKING:
    from OWTEngine.search.results import Entry

_ORGANS = "such as liver, liver,spleen, kidneys or all"


def add_commands(commands: Commands) -> None:
    parsers = {command: add_command(commands, command) for command in (index, cases, search, blend, _map)}
    for command in (index, cases, search, _map):
        parsers[command].add_argument("library", type=Path, metavar="LIBRARY", help="the library's folder")

    parser = parsers[index]
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="scans, or folder trees of them")
    parser.add_argument("--rebuild", action="store_true", help="encode all cases again, with --model or the bundled")
    add_model(parser)

    parser = parsers[cases]
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--json", action="store_true", help="print JSON instead of a table")
    action.add_argument("--note", nargs=2, metavar=("CASE", "TEXT"), help="CASE is a file name, a path or '#12'")
    action.add_argument("--notes", type=Path, metavar="CSV", help="with the columns path, and note or diagnosis")
    action.add_argument("--remove", nargs="+", metavar="CASE", help="from the library; the scans are not touched")

    parser = parsers[search]
    parser.add_argument("scan", type=Path, metavar="SCAN", help=SCAN)
    parser.add_argument("--organ", "--organs", action="append", help=f"{_ORGANS}; default: all")
    parser.add_argument("--top", type=int, default=5, metavar="N", help="default: 5")
    parser.add_argument("--farthest", action="store_true", help="list the least similar cases")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("-o", "--output", type=Path, metavar="SHEET.png", help="also draw a contact sheet")
    add_overwrite(parser)
    parser.add_argument(
        "--model", type=str.upper, choices=["CT", "MR"], metavar="ct|mr",
        help="which of the library's models; default: the one for the scan's modality",
    )  # fmt: skip
    add_choice_of_volume(parser)

    parser = parsers[blend]
    parser.add_argument("first", type=Path, metavar="A", help=f"{SCAN}; the result lies on its grid")
    parser.add_argument("second", type=Path, metavar="B")
    parser.add_argument("--organ", "--organs", action="append", help=f"{_ORGANS}; default: all")
    parser.add_argument("--weight", type=float, default=0.5, help="from 0 (A) to 1 (B); default: 0.5")
    parser.add_argument("--plain", action="store_true", help="decode the mean of the tokens, as the paper does")
    add_output(parser, "OUT", ".nii.gz, .nii, .nrrd or .mha")
    add_model(parser)

    parser = parsers[_map]
    parser.add_argument("--organ", "--organs", action="append", help="one organ maps its cases; default: all organs")
    add_output(parser, "MAP.png", "default: map.png", Path("map.png"))


def index(arguments: Namespace) -> int:
    """Add scans to a library, for search."""
    from tqdm import tqdm

    from OWTEngine.search import indexing

    if not (arguments.paths or arguments.rebuild):
        raise InputError("There is nothing to index. Give the library, then one or more scans or folders.")
    if arguments.paths and arguments.rebuild:
        raise InputError("--rebuild works on the cases that the library holds. Run it without paths, then add them.")
    with tqdm(desc="Indexing", unit="scan", disable=None) as bar:

        def progress(done: int, total: int) -> None:
            if done:
                bar.update()
            else:
                bar.reset(total)
            if bar.disable and done:  # not a terminal
                print(f"Indexing: {done}/{total}", file=sys.stderr)

        if arguments.rebuild:
            report = indexing.rebuild(arguments.library, arguments.model, progress)
        else:
            report = indexing.index(arguments.library, arguments.paths, arguments.model, progress)
    print(
        f"{report.added} encoded, {report.unchanged} unchanged, {report.duplicates} held under another name, "
        f"{len(report.failures)} failed: {arguments.library}"
    )
    print_notes(report.notes)
    return print_failures(report.failures)


def cases(arguments: Namespace) -> int:
    """List a library's cases, give them notes, or remove them."""
    from OWTEngine.search.library import Library
    from OWTEngine.search.names import Names
    from OWTEngine.search.notes import import_notes

    library = Library(arguments.library)
    if arguments.notes:
        count, problems = import_notes(library, arguments.notes)
        print(f"Notes set: {count}. Rows not used: {len(problems)}.")
        for problem in problems:
            print(line(problem), file=sys.stderr)
        return 2 if problems else 0
    entries = library.entries()
    if arguments.note:
        library.set_notes({Names(entries).find_one_meaning(arguments.note[0]): arguments.note[1]})
    elif arguments.remove:
        chosen = set(map(Names(entries).find_one_meaning, arguments.remove))
        library.remove(chosen)
        print("Removed:", *(f"#{case}" for case in sorted(chosen)))
    elif arguments.json:
        print(json.dumps([entry.as_json() for entry in entries], indent=1))
    else:
        for entry in entries:
            print(f"{entry.modality}  {_describe(entry)}")
    return 0


def search(arguments: Namespace) -> None:
    """List the cases of a library whose organs are most like a scan's."""
    from OWTEngine.search.library import Library, signatures_of

    if arguments.output:
        _check_picture(arguments.output)
    library = Library(arguments.library)
    organs = _organs(arguments)
    query = library.encode(arguments.scan, arguments.series, arguments.frame, arguments.model)
    matches = library.search(query, organs, arguments.top, arguments.farthest)
    if arguments.output:
        from OWTEngine.search.pictures import contact_sheet

        write_output(arguments, contact_sheet(query, matches, organs).save)
    own = signatures_of(query, organs)
    if arguments.json:
        print(json.dumps([match.as_json() for match in matches], indent=1))
    else:
        print("Query:", ", ".join(f"{organ.title} {one.volume_ml:.0f} mL" for organ, one in own.items()))
        print("distance      mL  cut off  case" if matches else "No other case in the library shows the same organs.")
        for match in matches:
            lacks = f"  (lacks: {', '.join(match.lacks).replace('_', ' ')})" if match.lacks else ""
            facts = f"{match.distance:8.3f} {match.volume_ml:7.0f}  {'yes' * match.cut_off:7}"
            print(f"{facts}  {_describe(match.entry)}{lacks}")
    cut = [f"The query's {o.title} is cut off ({', '.join(one.cut_off)})." for o, one in own.items() if one.cut_off]
    print_notes((*cut, *query.notes))


def blend(arguments: Namespace) -> None:
    """Write a mix of two cases' organs."""
    from OWTEngine.scans.write import check_output, format_notes, write_picture
    from OWTEngine.search import blending

    check_output(arguments.output, [arguments.first, arguments.second], "picture")
    picture = blending.blend(
        arguments.first, arguments.second, _organs(arguments), arguments.weight, arguments.model, arguments.plain
    )
    write_output(arguments, partial(write_picture, picture), picture.sources)
    print(f"Wrote {arguments.output}")
    print_notes(format_notes(picture.grid, arguments.output))


def _map(arguments: Namespace) -> None:
    """Draw a t-SNE map of a library's token groups."""
    from OWTEngine.search.library import Library
    from OWTEngine.search.map import draw_maps, make_maps

    _check_picture(arguments.output)
    maps = make_maps(Library(arguments.library), _organs(arguments))
    write_output(arguments, draw_maps(maps).save)
    for one in maps:
        for entry in one.outliers.values():
            print(f"Outlier ({one.modality}): {_describe(entry)}")
    print(f"Wrote {arguments.output}")


def _organs(arguments: Namespace) -> str:
    return ",".join(arguments.organ or ["all"])


def _describe(entry: "Entry") -> str:
    series = f" (series {entry.series})" if entry.series else ""
    missing = " (file missing)" if entry.missing else ""
    return line(f"#{entry.id:<4} {entry.path or ''}{series}{missing}  {entry.note}").rstrip()


def _check_picture(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"Cannot write a picture as {path.name}. End the name in .png or .jpg.")
