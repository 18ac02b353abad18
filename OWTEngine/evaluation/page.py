"""The report as one HTML page that loads nothing and runs nothing."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from OWTEngine.evaluation.score import Row
from OWTEngine.evaluation.summary import ranked
from OWTEngine.evaluation.tables import comparison_tables, counted_organs, model_tables

_TEMPLATE = Path(__file__).with_name("report.html.j2")


def render_page(report: Row, pictures: Mapping[tuple[str, str], bytes]) -> str:
    """``report`` is the content of ``report.json``, and ``pictures`` holds a JPEG for each model and case."""
    models = report["models"]
    template = jinja2.Template(
        _TEMPLATE.read_text("utf-8"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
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
