"""The report's files."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from OWTEngine.evaluation.page import render_page
from OWTEngine.evaluation.score import Row
from OWTEngine.files import atomic
from OWTEngine.scans.write import check_not_input
from OWTEngine.studies.tables import write_measurements

FILES = ("report.json", "summary.csv", "cases.csv", "report.html")


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written before the work, not after."""
    for name in FILES:
        check_not_input(folder / name, [])
    with atomic(folder / ".writable") as scratch:
        scratch.touch()
    (folder / ".writable").unlink()


def write_report(report: Row, pictures: Mapping[tuple[str, str], bytes], folder: Path) -> None:
    """``pictures`` holds a JPEG for each model and case."""
    with atomic(folder / "report.json") as scratch:
        scratch.write_text(json.dumps(report, indent=1) + "\n", "utf-8")
    write_measurements([_summary_row(model) for model in report["models"]], folder / "summary.csv")
    write_measurements([row for model in report["models"] for row in _case_rows(model)], folder / "cases.csv")
    with atomic(folder / "report.html") as scratch:
        scratch.write_text(render_page(report, pictures), "utf-8", errors="replace")


def _summary_row(model: Row) -> Row:
    organs = {f"dice_{name}": row["dice"] for name, row in model["organs"].items() if "dice" in row}
    return {"model": model["name"]} | model["mean"] | organs | _whole(model)


def _case_rows(model: Row) -> Iterator[Row]:
    for case in model["cases"]:
        for name, row in case["organs"].items() or [("", {})]:
            yield {"model": model["name"], "case": case["case"], "organ": name} | row | _whole(case)


def _whole(row: Row) -> Row:
    return {f"whole_{name}": value for name, value in row["whole"].items()}
