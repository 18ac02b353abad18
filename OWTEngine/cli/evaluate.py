"""evaluate."""

from argparse import SUPPRESS, Namespace
from pathlib import Path

from OWTEngine.cli.options import Commands, add_command, add_overwrite
from OWTEngine.cli.printing import print_notes
from OWTEngine.files import replacing

_OPTIONS = ("window", "tolerance", "lpips_slices", "lpips_weights")  # left to the function's defaults unless given


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, evaluate)
    add_overwrite(parser)
    parser.argument_default = SUPPRESS
    parser.add_argument("models", nargs="+", metavar="MODEL", help="ct, mr, a model folder or a training run")
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder of labelled scans")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="REPORT_DIR")
    parser.add_argument("--labels", default="", help="what unnamed label values mean, such as liver=6,kidneys=2+3")
    parser.add_argument(
        "--window", nargs=2, type=float, metavar=("LOW", "HIGH"), help="default: what the models' windows share"
    )
    parser.add_argument("--tolerance", type=float, metavar="MM", help="of surface Dice; default: 2")
    parser.add_argument("--lpips-slices", type=int, metavar="N", help="of each picture; 0 skips LPIPS; default: 4")
    parser.add_argument("--lpips-weights", type=Path, metavar="FOLDER", help="holds VGG-16; default: from Hugging Face")


def evaluate(arguments: Namespace) -> None:
    """Score models on labelled scans, and write a report that compares them."""
    from OWTEngine.evaluation import run
    from OWTEngine.evaluation.report import FILES
    from OWTEngine.evaluation.targets import parse_numbering

    labels = parse_numbering(arguments.labels) if arguments.labels else None
    options = {name: value for name, value in vars(arguments).items() if name in _OPTIONS}
    with replacing([arguments.output / name for name in FILES], arguments.overwrite):
        report = run.evaluate(arguments.models, arguments.data, arguments.output, labels, **options)
    for model in report["models"]:
        organs = [f"{name} {100 * row['dice']:.1f}" for name, row in model["organs"].items() if "dice" in row]
        facts = [f"Dice {100 * model['mean']['dice']:.1f} ({', '.join(organs)})"] if organs else []
        if model["whole"]:
            facts.append("L2 {l2:.2e}, SSIM {ssim:.4f}".format(**model["whole"]))
        print(f"{model['name']}: {', '.join(facts) or 'nothing to score'}")
    print(f"Report: {arguments.output / 'report.html'}")
    print_notes(report["notes"])
