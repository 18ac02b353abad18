"""Measurements as CSV or JSON."""

import csv
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.files import atomic
from OWTEngine.inference.folder import Description
from OWTEngine.inference.phase import contrast_phase
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.scan import Scan

type Row = dict[str, Any]

TABLES = (".csv", ".json")
SHORT_ID = 12  # hexadecimal digits of a digest that stand for it in a table
_OF_SCAN = ("scan", "scan_id", "date", "series_description", "contrast_phase", "verdict", "mask_edited", "model_id")
_OF_ORGAN = (
    *("volume_ml", "mean_intensity", "median_intensity", "sd_intensity", "parenchyma_intensity"),
    *("length_mm", "longest_axis_mm", "cut_off", "quality"),
)


def made_by(model: Description, method: str, threshold: float | None) -> dict[str, Any]:
    """The columns that say what made a row. Models may share a name, but not an ID."""
    return {
        "model": model.name,
        "model_id": f"m{model.hash[:SHORT_ID]}",  # the letter keeps a spreadsheet from reading it as a number
        "method": method,
        "threshold": model.threshold(method, threshold),
    }


def scan_columns(scan: Scan | None, rows: Sequence[Mapping[str, Any]], modality: str | None = None) -> Row:
    """The columns that are about the scan as a whole, given its organs' rows. Phase and difference are for CT."""
    if scan and not modality:
        with suppress(InputError):
            modality = guess_modality(scan)
    organs = {row["organ"]: row for row in rows if modality == "CT"}
    liver, spleen = (organs.get(name, {}).get("parenchyma_intensity") for name in ("liver", "spleen"))
    return {
        "date": scan.visit.date.isoformat() if scan and scan.visit.date else None,
        "series_description": scan.visit.description if scan else None,
        "contrast_phase": contrast_phase({name: row["mean_intensity"] for name, row in organs.items()}),
        "liver_less_spleen": None if liver is None or spleen is None else round(liver - spleen, 1),
    }


def one_row_each(rows: Sequence[Row]) -> list[Row]:
    """One row for each scan, with columns such as ``liver_volume_ml``.

    It is for statistics, so an organ that was not found has empty cells and not 0, and so has a rejected scan.
    """
    scans: dict[str, Row] = {}
    for row in rows:
        counts = row.get("verdict") != "rejected"
        wide = scans.setdefault(row["scan"], {column: row.get(column) for column in _OF_SCAN})
        wide["liver_less_spleen"] = row.get("liver_less_spleen") if counts else None
        for column in _OF_ORGAN:
            if column != "parenchyma_intensity" or row["organ"] in ("liver", "spleen"):
                wide[f"{row['organ']}_{column}"] = row.get(column) if counts and row["found"] else None
    return list(scans.values())


def write_measurements(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    """JSON if the name ends in ``.json``, otherwise CSV that spreadsheets open."""
    with atomic(path) as scratch:
        if path.suffix.lower() == ".json":
            scratch.write_text(json.dumps(rows, indent=1), "utf-8")
            return
        with scratch.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)) or ["scan"])
            writer.writeheader()
            writer.writerows({key: _cell(key, value) for key, value in row.items()} for row in rows)


def _cell(column: str, value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, list | tuple):
        separator = ", " if column == "stops" else " "
        value = separator.join(value) if all(isinstance(part, str) for part in value) else str(tuple(value))
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
