"""What several commands print."""

import sys
from collections.abc import Iterable, Mapping


def line(text: str) -> str:
    """Names and notes stay on their line, and cannot steer the terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(line(f"Note: {note}"), file=sys.stderr)


def print_failures(failures: Mapping[str, str]) -> int:
    """Returns the exit status."""
    for name, problem in failures.items():
        print(line(problem if name in problem else f"{name}: {problem}"), file=sys.stderr)
    return 2 if failures else 0
