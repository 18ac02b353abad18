"""The report's files."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from OWTEngine.evaluation.score import Row
from OWTEngine.evaluation.summary import ranked
from OWTEngine.evaluation.tables import comparison_tables, counted_organs, model_tables
from OWTEngine.files import atomic
from OWTEngine.pages import load_template
from OWTEngine.scans.write import check_not_input
from OWTEngine.studies.tables import write_measurements

FILES = ("report.json", "summary.csv", "cases.csv", "report.html")
_TEMPLATE = Path(__file__).with_name("report.html.j2")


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
        scratch.write_text(_page(report, pictures), "utf-8", errors="replace")


def _summary_row(model: Row) -> Row:
    organs = {f"dice_{name}": row["dice"] for name, row in model["organs"].items() if "dice" in row}
    return {"model": model["name"]} | model["mean"] | organs | _whole(model)


def _case_rows(model: Row) -> Iterator[Row]:
    for case in model["cases"]:
        for name, row in case["organs"].items() or [("", {})]:
            yield {"model": model["name"], "case": case["case"], "organ": name} | row | _whole(case)


def _whole(row: Row) -> Row:
    return {f"whole_{name}": value for name, value in row["whole"].items()}


def _page(report: Row, pictures: Mapping[tuple[str, str], bytes]) -> str:
    """HTML that loads nothing and runs nothing."""
    models = report["models"]
    template = load_template(_TEMPLATE)
    return template.render(
        report,
        organs_differ=len(set(map(counted_organs, models))) > 1,
        comparison=comparison_tables(models, report["units"]),
        details={model["name"]: model_tables(model, report["units"]) for model in models},
        shown=_cases_to_show(models),
        picture=lambda model, case: base64.b64encode(pictures[model, case]).decode(),
    )


def _cases_to_show(models: Sequence[Row]) -> dict[str, list[str]]:
    """Each model's worst case and the first model's median one, with the reasons."""
    orders = {model["name"]: order for model in models if (order := ranked(model["cases"]))}
    reasons: dict[str, list[str]] = {}
    for name, order in orders.items():
        reasons.setdefault(order[0]["case"], []).append(f"the worst for {name}")
    if first := next(iter(orders.values()), None):
        reasons.setdefault(first[len(first) // 2]["case"], ["typical"])
    return reasons
