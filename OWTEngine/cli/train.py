"""train."""

from argparse import Namespace
from pathlib import Path

from OWTEngine.cli.options import Commands, add_command


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, train)
    parser.add_argument("data", nargs="+", type=Path, metavar="DATA", help="one or more folders of labelled scans")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RUN", help="the run's folder")
    parser.add_argument("--preset", default="compact-ct", metavar="NAME|FILE", help="default: compact-ct")


def train(arguments: Namespace) -> None:
    """Train a model. The same command carries on a run that was stopped."""
    from OWTEngine.training import loop
    from OWTEngine.training.preset import load_preset

    print(loop.train(arguments.data, arguments.output, load_preset(arguments.preset)))
