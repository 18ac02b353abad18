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
    import_reader,
    write_output,
)
from OWTEngine.cli.printing import line, print_failures, print_notes
from OWTEngine.errors import InputError

if TYPE_CHECKING:
    from OWTEngine.search.results import Answer, Entry

_ORGANS = "such as liver, liver,spleen, kidneys or all"
_ASPECTS = "shape, tissue, lesions, several of them between commas, or all (the default)"
_LABELS = "a mask, or a batch folder, whose outlines replace the model's"


def add_commands(commands: Commands) -> None:
    parsers = {command: add_command(commands, command) for command in (index, cases, search, blend, _map)}
    for command in (index, cases, search, _map):
        parsers[command].add_argument("library", type=Path, metavar="LIBRARY", help="the library's folder")

    parser = parsers[index]
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="scans, or folder trees of them")
    parser.add_argument("--rebuild", action="store_true", help="encode all cases again, with --model or the bundled")
    parser.add_argument("--labels", type=Path, metavar="MASK_OR_BATCH_FOLDER", help=_LABELS)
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
    parser.add_argument("--by", action="append", metavar="ASPECTS", help=_ASPECTS)
    parser.add_argument("--where", default="", metavar="TEXT", help="only cases whose note has all these words")
    parser.add_argument("--phase", help="only cases that are unenhanced, arterial, portal, late, or the same as SCAN")
    parser.add_argument("--whole", action="store_true", help="only cases that have lost at most the tip of an organ")
    parser.add_argument("--labels", type=Path, metavar="MASK_OR_BATCH_FOLDER", help=_LABELS)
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
    parser.add_argument("--by", action="append", metavar="ASPECTS", help=_ASPECTS)
    parser.add_argument("--json", action="store_true", help="print each point's case, place and score")
    add_output(parser, "MAP.png", "default: map.png", Path("map.png"))


def index(arguments: Namespace) -> int:
    """Add scans to a library, for search."""
    from tqdm import tqdm

    from OWTEngine.search import indexing

    if not (arguments.paths or arguments.rebuild):
        raise InputError("There is nothing to index. Give the library, then one or more scans or folders.")
    if arguments.paths and arguments.rebuild:
        raise InputError("--rebuild works on the cases that the library holds. Run it without paths, then add them.")
    if arguments.labels and arguments.rebuild:
        raise InputError("--rebuild keeps the corrections that the library holds. Run it without --labels.")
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
            paths = arguments.paths
            report = indexing.index(arguments.library, paths, arguments.model, progress, labels=arguments.labels)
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
    from OWTEngine.search.aspects import parse_aspects
    from OWTEngine.search.library import Library

    if arguments.output:
        _check_picture(arguments.output)
    by = _aspects(arguments)
    parse_aspects(by)  # refuses a wrong name before the scan is read
    library = Library(arguments.library)
    import_reader(arguments.scan)
    query = library.encode(arguments.scan, arguments.series, arguments.frame, arguments.model, arguments.labels)
    filters = {"where": arguments.where, "phase": arguments.phase, "whole": arguments.whole}
    answer = library.answer(query, _organs(arguments), arguments.top, arguments.farthest, by=by, **filters)
    if arguments.output:
        from OWTEngine.search.pictures import contact_sheet

        write_output(arguments, contact_sheet(query, answer).save)
    if arguments.json:
        print(json.dumps(answer.as_json(), indent=1))
    else:
        _print_answer(answer, filtered=any(filters.values()))
    print_notes((*answer.notes, *([str(answer.outdated)] if answer.outdated else []), *query.notes))


def _print_answer(answer: "Answer", filtered: bool) -> None:
    phase = f", {answer.phase}" if answer.phase else ""
    print(f"Query{phase}, compared by {', '.join(answer.aspects)}:")
    for own in answer.query:
        print(f"  {own.title} {own.why}" + (f". Percentiles: {own.percentiles}" if own.percentiles else ""))
    others = [match for match in answer.matches if not match.same_patient]
    if not others:
        print("No other case passes the filters." if filtered else "No other case shows the same organs.")
    width = max((len(match.why) for match in answer.matches), default=0)
    for number, match in enumerate(answer.matches):
        if number == len(others):
            print("Other scans of this patient:")
        if number == 0:
            print(f"distance  percentile  {'why':{width}}  case")
        lacks = f"  (lacks: {', '.join(match.lacks).replace('_', ' ')})" if match.lacks else ""
        place = ("" if match.near else "far ") + ("" if match.percentile is None else str(match.percentile))
        print(f"{match.distance:8.3f}  {place:>10}  {match.why:{width}}  {_describe(match.entry)}{lacks}")


def blend(arguments: Namespace) -> None:
    """Write a mix of two cases' organs."""
    from OWTEngine.scans.write import check_output, format_notes, write_picture
    from OWTEngine.search import blending

    check_output(arguments.output, [arguments.first, arguments.second], "picture")
    import_reader(arguments.first, arguments.second, arguments.output)
    picture = blending.blend(
        arguments.first, arguments.second, _organs(arguments), arguments.weight, arguments.model, arguments.plain
    )
    write_output(arguments, partial(write_picture, picture), picture.sources)
    print(f"Wrote {arguments.output}")
    print_notes(format_notes(picture.grid, arguments.output))


def _map(arguments: Namespace) -> None:
    """Draw a t-SNE map of a library's organs."""
    from OWTEngine.search.library import Library
    from OWTEngine.search.map import draw_maps, make_maps

    _check_picture(arguments.output)
    library = Library(arguments.library)
    maps = make_maps(library, _organs(arguments), _aspects(arguments))
    write_output(arguments, draw_maps(maps).save)
    if arguments.json:
        entries = {entry.id: entry for entry in library.entries()}
        print(json.dumps([row for one in maps for row in one.as_json(entries)], indent=1))
        return
    for one in maps:
        if one.scores is not None:
            for point, entry in one.outliers.items():
                print(f"Outlier ({one.modality}): {_describe(entry)}  (score {one.scores[point]:.2f})")
            if not one.outliers:
                print(f"No outlier ({one.modality}): the highest score is {one.scores.max():.2f}, and 1 is the limit.")
    print(f"Wrote {arguments.output}")


def _aspects(arguments: Namespace) -> str:
    return ",".join(arguments.by or ["all"])


def _organs(arguments: Namespace) -> str:
    return ",".join(arguments.organ or ["all"])


def _describe(entry: "Entry") -> str:
    series = f" (series {entry.series})" if entry.series else ""
    missing = " (file missing)" if entry.missing else ""
    return line(f"#{entry.id:<4} {entry.path or ''}{series}{missing}  {entry.note}").rstrip()


def _check_picture(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"Cannot write a picture as {path.name}. End the name in .png or .jpg.")
