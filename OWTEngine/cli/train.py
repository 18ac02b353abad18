"""train."""

import ctypes
import os
import platform
import sys
from argparse import Namespace
from pathlib import Path

from OWTEngine.cli.options import Commands, add_command
from OWTEngine.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, train)
    parser.add_argument("data", nargs="+", type=Path, metavar="DATA", help="one or more folders of labelled scans")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RUN", help="the run's folder")
    parser.add_argument("--preset", metavar="NAME|FILE", help="default: compact-ct; with --from, fine-tune")
    parser.add_argument("--from", dest="start", metavar="ct|mr|FOLDER", help="the model to fine-tune")
    parser.add_argument(
        "--validation", action="append", default=[], type=Path, metavar="FOLDER", help="labelled scans to hold out"
    )
    parser.add_argument(
        "--set", action="append", default=[], dest="changes", metavar="KEY=VALUE",
        help="change the preset, as in --set network.tokens=10; may be repeated",
    )  # fmt: skip


def train(arguments: Namespace) -> int:
    """Train a model. The same command carries on a run that was stopped."""
    try:
        from OWTEngine.training.preset import load_preset

        changes = [*arguments.changes, *([f"start='''{arguments.start}'''"] if arguments.start else [])]
        preset = load_preset(arguments.preset or ("fine-tune" if arguments.start else "compact-ct"), changes)
        from OWTEngine.training import loop, processes, run
    except ModuleNotFoundError as error:
        raise InputError(f'Training needs {error.name}. In the OWT checkout, run: pip install ".[train]"') from error
    keep_freed_memory()
    try:
        model = run.train(arguments.data, arguments.output, preset, arguments.validation)
    except loop.Stopped as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal
    processes.disband()
    if os.environ.get("RANK", "0") == "0":
        print(model)
    return 0


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and every step then pays to have the same pages cleared again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
