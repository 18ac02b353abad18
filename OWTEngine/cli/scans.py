"""demo, segment, reconstruct and encode."""

import json
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict, replace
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
    import_reader,
    write_output,
)
from OWTEngine.cli.printing import print_failures, print_notes
from OWTEngine.cli.studies import MASK
from OWTEngine.errors import InputError
from OWTEngine.files import replacing

if TYPE_CHECKING:
    from OWTEngine.inference.api import Segmentation
    from OWTEngine.inference.case import Case
    from OWTEngine.inference.lesions import Lesion
    from OWTEngine.studies.tables import Row


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, demo)
    parser.add_argument("scan", nargs="?", type=Path, metavar="SCAN", help="default: a chest CT that is installed")
    add_output(parser, "DIR", "default: owt-demo", Path("owt-demo"))

    parser = add_command(commands, segment)
    parser.add_argument("scans", nargs="+", type=Path, metavar="SCAN", help=f"{SCAN}; or many, or a folder tree")
    add_output(
        parser,
        "OUT",
        ".nii.gz, .nii, .nrrd, .mha, .seg.nrrd, .dcm, .rtstruct.dcm, .stl, .csv or .json; for many scans, a folder",
    )
    parser.add_argument("--organs", help="such as liver,kidneys or all,liver_lesions; default: all")
    parser.add_argument("--mask", choices=["direct", "indirect"], default="direct", help="default: direct")
    parser.add_argument("--threshold", type=float, metavar="T", help="between 0 and 1; default: the model's")
    parser.add_argument("--format", default=".nii.gz", metavar="EXT", help="of the masks in a folder; default: .nii.gz")
    parser.add_argument("--probabilities", type=Path, metavar="FILE", help="also write these, as a 4D .nii.gz")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_model(parser)
    add_choice_of_volume(parser)

    for command, output in ((reconstruct, ".nii.gz, .nii, .nrrd or .mha"), (encode, "a .owt file")):
        parser = add_command(commands, command)
        parser.add_argument("scan", type=Path, metavar="SCAN", help=SCAN)
        add_output(parser, "OUT", output)
        if command is reconstruct:
            parser.add_argument("--organs", help="such as liver,background; default: all groups")
            parser.add_argument("--without", metavar="GROUPS", help="leave these out, such as liver_lesions")
        else:
            parser.add_argument("--labels", type=Path, metavar="MASK", help=f"make tokens from your outlines: {MASK}")
        add_model(parser)
        add_choice_of_volume(parser)


def demo(arguments: Namespace) -> None:
    """Segment a real CT, or your scan, and draw the result."""
    from OWTEngine.inference.demo import run_demo

    files = [arguments.output / name for name in ("masks.seg.nrrd", "masks.nii.gz", "overview.png")]
    with replacing(files, arguments.overwrite):
        _print_table(run_demo(arguments.output, arguments.scan))
    print(f"Masks and picture: {arguments.output}")


def segment(arguments: Namespace) -> int:
    """Write organ masks and print each organ's volume."""
    from OWTEngine.inference import api
    from OWTEngine.inference.probabilities import check_has_probabilities, check_probabilities_path, save_probabilities
    from OWTEngine.scans.colour_table import write_beside
    from OWTEngine.scans.formats import extension
    from OWTEngine.scans.write import EXTENSIONS, check_output, format_notes
    from OWTEngine.studies.tables import TABLES, made_by, write_measurements

    output = arguments.output
    scans = arguments.scans
    if len(scans) > 1 and extension(output, (*EXTENSIONS["mask"], *TABLES)) and not output.is_dir():
        raise InputError(
            f"{output} names one file, but {len(scans)} scans were given. Give a folder as the output, "
            "or for one DICOM series, give its folder as the scan."
        )
    if len(scans) > 1 or output.is_dir() or not output.suffix:
        return _segment_many(arguments)
    as_table = output.suffix.lower() in TABLES
    if not as_table:
        check_output(output, scans, "mask")
    if arguments.probabilities:
        check_probabilities_path(arguments.probabilities, scans)
        if arguments.probabilities.resolve() == output.resolve():
            raise InputError(f"{output} is named for both the mask and the probabilities. Give two names.")
    import_reader(scans[0], output)
    case = api.open_to_segment(
        scans[0], arguments.organs, arguments.model, arguments.mask, arguments.series, arguments.frame
    )
    result = api.segment(case, arguments.organs, mask=arguments.mask, threshold=arguments.threshold)
    result = replace(result, notes=(*result.notes, *format_notes(result.mask.grid, output)))
    organs, about = _rows(case, result, arguments) if as_table or arguments.json else ([], {})
    origin = made_by(case.model.description, arguments.mask, arguments.threshold) | {"notes": " ".join(result.notes)}
    write_table = partial(write_measurements, [{"scan": about["scan"]} | row | origin | about for row in organs])
    with ExitStack() as both:  # neither file is replaced unless both can be
        if arguments.probabilities:
            check_has_probabilities(case)
            check_probabilities_path(arguments.probabilities, result.mask.sources)
            both.enter_context(replacing([arguments.probabilities], arguments.overwrite))
        write_output(arguments, write_table if as_table else result.save, result.mask.sources)
        write_beside(output, result.organs)
        if arguments.probabilities:
            save_probabilities(case, arguments.probabilities, arguments.organs)
    if arguments.json:
        print(
            json.dumps(
                {"model": result.model, "notes": result.notes, "organs": organs} | about | _lesions(result), indent=1
            )
        )
    else:
        _print_table(result)
    return 0


def _rows(case: "Case", result: "Segmentation", arguments: Namespace) -> "tuple[list[Row], Row]":
    """Each organ's row with its details, and what there is to say of the scan. Only tables and JSON show these."""
    from OWTEngine.inference.measure import with_details
    from OWTEngine.studies.naming import name_of
    from OWTEngine.studies.tables import scan_columns

    organs = [asdict(row) for row in with_details(result.measurements, result.results, case.scan)]
    name = name_of(arguments.scans[0], result.mask.sources, arguments.series, arguments.frame)
    about = scan_columns(case.scan, organs, case.model.description.modality)
    return organs, {"scan": name} | about | {"contrast_phase": result.contrast_phase}  # whichever organs are named


def _segment_many(arguments: Namespace) -> int:
    from OWTEngine.studies.batch import segment_many

    if arguments.series is not None or arguments.frame is not None:
        raise InputError("--series and --frame choose within one scan. Give one scan, and a file as the output.")
    if arguments.probabilities:
        raise InputError("--probabilities names one file. Give one scan, and a file as the output.")
    batch = segment_many(
        arguments.scans,
        arguments.output,
        arguments.organs,
        arguments.model,
        arguments.mask,
        arguments.threshold,
        arguments.format,
        arguments.overwrite,
    )
    if arguments.json:
        lesions = {} if batch.lesions is None else {"lesions": batch.lesions}
        print(json.dumps({"organs": batch.rows, "failures": batch.failures, "notes": batch.notes} | lesions, indent=1))
    else:
        table = f": {batch.table}" if batch.rows else "."
        print(f"{batch.segmented} segmented, {batch.skipped} already done, {len(batch.failures)} failed{table}")
    print_notes(batch.notes)
    return print_failures(batch.failures)


def reconstruct(arguments: Namespace) -> None:
    """Write the picture that the chosen token groups draw."""
    from OWTEngine.inference import api
    from OWTEngine.scans.write import check_output, format_notes, write_picture

    check_output(arguments.output, [arguments.scan], "picture")
    case = _open(arguments.scan, arguments)
    picture = api.reconstruct(case, arguments.organs, without=arguments.without)
    write_output(arguments, partial(write_picture, picture), case.tokens.sources)
    _print_summary(case, arguments.output)
    description = case.model.description
    for group in set(description.lesions) & set(description.select(arguments.without or [])):
        print_notes([f"The {group.title} are left out. What is drawn in their place is the model's guess."])
    print_notes(format_notes(case.tokens.scan_grid, arguments.output))


def encode(arguments: Namespace) -> None:
    """Store a scan's token groups."""
    from OWTEngine.tokens.file import check_token_path, save_tokens

    check_token_path(arguments.output)
    if arguments.labels:
        from OWTEngine.studies.labels import open_labelled

        case = open_labelled(arguments.scan, arguments.labels, arguments.model, arguments.series, arguments.frame)
    else:
        case = _open(arguments.scan, arguments)
    write_output(arguments, partial(save_tokens, case.tokens), [arguments.scan])
    _print_summary(case, arguments.output)


def _open(scan: Path, arguments: Namespace) -> "Case":
    from OWTEngine.inference.case import open_case

    import_reader(scan, arguments.output)
    return open_case(scan, arguments.model, arguments.series, arguments.frame)


def _lesions(result: "Segmentation") -> dict[str, object]:
    if result.lesions is None:
        return {}
    return {
        "lesions": [lesion.row() for lesion in result.lesions],
        "lesion_percent": result.lesion_percent,
        "lesion_notice": result.lesion_notice,
    }


def _print_summary(case: "Case", output: Path) -> None:
    print(f"Model: {case.model.description.name}. Found: {', '.join(case.tokens.groups)}. Wrote {output}")
    print_notes(case.notes)


def _print_table(result: "Segmentation") -> None:
    from OWTEngine.inference.finding import NO_CANDIDATES

    phase = f" Contrast phase: {result.contrast_phase}." if result.contrast_phase else ""
    print(f"Model: {result.model}.{phase} Research use only.")
    width = max(len(organ.title) for organ in result.organs)
    for organ, row in zip(result.organs, result.measurements, strict=True):
        if organ.name in result.lesion_percent:
            facts = [f"{row.volume_ml:7.1f} mL", f"{result.lesion_percent[organ.name]:g}% of the organ"]
        elif row.found:
            score = "" if row.quality is None else f" ({f'{row.quality:.3f}'[:-1]})"  # 0.897 is not yet good
            facts = [f"{row.volume_ml:7.1f} mL", f"quality: {row.mark}{score}"]
            if row.cut_off:
                facts.append(f"cut off: {', '.join(row.cut_off)}")
            if row.stops:
                facts.append(f"the model stops: {', '.join(row.stops)}")
        elif row.reason == NO_CANDIDATES:
            facts = [f" {row.reason}, which does not rule out a lesion"]
        else:
            facts = [f" not found: {row.reason}" if row.reason else " not found"]
        print(organ.title.ljust(width), *facts, sep="  ")
        _print_candidates([one for one in result.lesions or () if one.result.organ == organ], result.mask.modality)
    print_notes(result.notes)


def _print_candidates(lesions: "list[Lesion]", modality: str | None) -> None:
    for number, lesion in enumerate(lesions, 1):
        result = lesion.result
        facts = [f"{result.volume_ml:7.1f} mL", f"{lesion.diameter_mm:3.0f} mm across"]
        if lesion.mean_intensity is not None:
            facts.append(f"mean {lesion.mean_intensity:z.0f}{' HU' if modality == 'CT' else ''}")
        facts.append("at R {}, A {}, S {} mm".format(*map(round, result.centre_ras)))
        if result.cuts:
            facts.append(f"cut off: {', '.join(result.cuts)}")
        print(f"  candidate {number:<2}", *facts, sep="  ")
