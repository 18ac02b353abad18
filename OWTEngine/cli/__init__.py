"""The ``OWTEngine`` command: parse, call, print. Each command imports what it needs when it runs."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from OWTEngine.cli import compare, evaluate, scans, search, studies, train
from OWTEngine.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="OWTEngine", description="Organ-wise tokenization of CT and MRI. Research use only.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    scans.add_commands(commands)
    studies.add_commands(commands)
    search.add_commands(commands)
    compare.add_commands(commands)
    train.add_commands(commands)
    evaluate.add_commands(commands)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin on the cores that the model needs
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the console cannot show is no reason to fail
    try:
        arguments = parser.parse_args(argv)
        return arguments.run(arguments) or 0
    except InputError as error:
        print("OWTEngine:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except OSError as error:
        if not error.filename:
            raise
        print(f"OWTEngine: Cannot use {error.filename}: {error.strerror}. Check the path.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def run() -> NoReturn:
    """``main`` as a whole process. Imports make many objects and no garbage, and the search for it takes a while."""
    gc.set_threshold(50_000)
    status = main()
    if "torch" not in sys.modules:  # whose compiler would report all that was not collected as leaked
        gc.freeze()  # or the exit would search it all once more
    sys.exit(status)
