"""Measurements as CSV or JSON."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from OWTEngine.files import atomic
from OWTEngine.inference.folder import Description

TABLES = (".csv", ".json")
SHORT_ID = 12  # hexadecimal digits of a digest that stand for it in a table


def made_by(model: Description, method: str, threshold: float | None) -> dict[str, Any]:
    """The columns that say what made a row. Models may share a name, but not an ID."""
    return {
        "model": model.name,
        "model_id": f"m{model.hash[:SHORT_ID]}",  # the letter keeps a spreadsheet from reading it as a number
        "method": method,
        "threshold": model.threshold(method, threshold),
    }


def write_measurements(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    """JSON if the name ends in ``.json``, otherwise CSV that spreadsheets open."""
    with atomic(path) as scratch:
        if path.suffix.lower() == ".json":
            scratch.write_text(json.dumps(rows, indent=1), "utf-8")
            return
        with scratch.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows({key: _cell(key, value) for key, value in row.items()} for row in rows)


def _cell(column: str, value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, list | tuple):
        separator = ", " if column == "stops" else " "
        value = separator.join(value) if all(isinstance(part, str) for part in value) else str(tuple(value))
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
