"""The report as one HTML page that loads nothing and runs nothing."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from OWTEngine.evaluation.score import Row
from OWTEngine.evaluation.summary import PAPER_ORGANS, ranked

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>OWT evaluation</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; max-width: 84rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.2rem 0 .3rem } h3 { margin: 1.4rem 0 .3rem }
p, li, dl { max-width: 56rem; overflow-wrap: anywhere } p { color: #48515c; margin: .3rem 0 .6rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .65rem; text-align: right; border-bottom: 1px solid #d8dde3 }
tbody tr { white-space: nowrap } thead th { vertical-align: bottom; border-bottom: 2px solid #1c2128 }
tr > :first-child { text-align: left; padding-left: 0 } tbody th { font-weight: 500 }
.best { font-weight: 700; background: #e8f3ec }
figure { margin: .6rem 0 } img { max-width: 100%; display: block } figcaption { margin-bottom: .2rem }
summary { cursor: pointer; margin: .6rem 0 }
</style>
<h1>OWT evaluation</h1>
"""
_UP, _DOWN = "\N{NO-BREAK SPACE}\N{UPWARDS ARROW}", "\N{NO-BREAK SPACE}\N{DOWNWARDS ARROW}"
_OTHER_ORGANS = "The models have different organs, and each mean is over its own. Compare organs, or the paper's mean."
_NONE = "\N{EN DASH}"


class Column(NamedTuple):
    title: str  # ends in an arrow where one direction is better
    path: tuple[str, ...]  # the keys that lead to its value
    style: str = "%"  # a format, or "%" for hundredths

    def value(self, row: Any) -> Any:
        for key in self.path:
            row = (row or {}).get(key)
        return row

    def text(self, row: Row) -> str:
        value = self.value(row)
        if isinstance(value, dict | list):
            value = (
                ", ".join(value if isinstance(value, list) else (f"{n} {name}" for name, n in value.items())) or None
            )
        return _NONE if value is None else f"{100 * value:.1f}" if self.style == "%" else format(value, self.style)


def render_page(report: Row, pictures: Mapping[tuple[str, str], bytes]) -> str:
    models, units = report["models"], report["units"]
    named = {model["name"]: model for model in models}
    window = "{:g} to {:g} {}".format(*report["window"], units) if report["window"] else "each scan's own"
    groups = {frozenset(name for name, row in model["organs"].items() if row["counted"]) for model in models}
    notes = report["notes"] + ([_OTHER_ORGANS] if len(groups) > 1 else [])
    parts = [
        _HEAD,
        _text("p", f"{report['case_count']} {report['modality']} cases from {report['data']}. Research use only."),
        "<ul>" + "".join(_text("li", note) for note in notes) + "</ul>",
        _section(
            "Masks",
            f"In percent, on the labels' own grid. Surface Dice allows {report['tolerance']:g} "
            f"{report['tolerance_units']}. Each organ's column is its Dice. The paper's mean is over the liver, both "
            "kidneys as one, the spleen and the pancreas.",
            _table("Model", named, _comparison_columns(models), best=True),
        ),
        _section(
            "Whole reconstruction",
            f"All token groups kept. The window is {window}, for every model. L2, LPIPS and SSIM take it as 0 to 1.",
            _table("Model", named, _whole_columns(units), best=True),
        ),
        _section(
            "One-group reconstruction",
            "Each organ's group alone, against the scan with all else black. A black picture scores well on L2 and "
            "SSIM, so read the error inside the organ, and leakage: the brightness drawn outside it, as a share of its "
            "own.",
            _table("Model", named, _alone_columns(units, "mean"), best=True),
        ),
        *(_details(model, units) for model in models),
        _section("Pictures", "Each model's worst case, and a typical one.", _pictures(models, pictures)),
    ]
    return "\n".join(filter(None, parts)) + "\n</html>\n"


def _comparison_columns(models: Sequence[Row]) -> list[Column]:
    organs = dict.fromkeys(name for model in models for name in model["organs"])
    partial = any(len(model["mean"].get("paper_organs", PAPER_ORGANS)) < len(PAPER_ORGANS) for model in models)
    return [
        *(Column(name.replace("_", " ") + _UP, ("organs", name, "dice")) for name in organs),
        Column("Mean Dice" + _UP, ("mean", "dice")),
        Column("Paper's mean" + _UP, ("mean", "paper_dice")),
        *([Column("which is over", ("mean", "paper_organs"), "")] if partial else []),
        *_mask_columns("mean")[1:],
    ]


def _whole_columns(units: str) -> list[Column]:
    return [
        Column("L2" + _DOWN, ("whole", "l2"), ".2e"),
        Column("LPIPS" + _DOWN, ("whole", "lpips"), ".4f"),
        Column("SSIM" + _UP, ("whole", "ssim"), ".4f"),
        Column(f"RMS in the body, {units}" + _DOWN, ("whole", "rms"), ".3g"),
        Column(f"RMS in the organs, {units}" + _DOWN, ("mean", "rms"), ".3g"),
    ]


def _mask_columns(*at: str) -> list[Column]:
    return [
        Column("Dice" + _UP, (*at, "dice")),
        Column("Surface Dice" + _UP, (*at, "surface_dice")),
        Column("Indirect Dice" + _UP, (*at, "indirect_dice")),
        Column("Indirect surface Dice" + _UP, (*at, "indirect_surface_dice")),
        Column("Volume error, %" + _DOWN, (*at, "volume_error")),
    ]


def _alone_columns(units: str, *at: str) -> list[Column]:
    return [
        Column("L2" + _DOWN, (*at, "alone_l2"), ".2e"),
        Column("LPIPS" + _DOWN, (*at, "alone_lpips"), ".4f"),
        Column("SSIM" + _UP, (*at, "alone_ssim"), ".4f"),
        Column(f"RMS inside, {units}" + _DOWN, (*at, "alone_rms"), ".3g"),
        Column("Leakage, %" + _DOWN, (*at, "leakage")),
        Column("L2 of black", (*at, "black_l2"), ".2e"),
        Column("SSIM of black", (*at, "black_ssim"), ".4f"),
    ]


def _details(model: Row, units: str) -> str:
    organs = {name.replace("_", " "): row for name, row in model["organs"].items()}
    masks = [
        Column("Cases", ("cases",), "d"),
        *_mask_columns(),
        Column("Quality", ("quality",), ".2f"),
        Column("Marks", ("marks",), ""),
        Column("Worst Dice", ("worst_case", "dice")),
        Column("Worst case", ("worst_case", "case"), ""),
        Column(f"RMS with all groups, {units}", ("rms",), ".3g"),
    ]
    cases = [Column(name.replace("_", " "), ("organs", name, "dice")) for name in model["organs"]]
    remarks = [
        _text("p", f"{name.capitalize()}: {words} {', '.join(row[key])}.")
        for name, row in organs.items()
        for key, words in (("missed_in", "not found in"), ("found_unlabelled_in", "found, but not labelled, in"))
        if row.get(key) and row["counted"]
    ]
    alone = _table("One group alone", organs, _alone_columns(units))
    each = _table("Case", {case["case"]: case for case in model["cases"]}, cases + _whole_columns(units)[:4])
    slices = f" LPIPS was measured on {model['lpips_slices']} slices in all." if model["lpips_slices"] else ""
    content = [_table("Organ", organs, masks), *remarks, alone and f"<br>{alone}"]
    content.append(f"<details><summary>Each case's Dice and whole reconstruction</summary>{each}</details>")
    return _section(model["name"], f"Model {model['hash'][:12]}.{slices}", "".join(content))


def _pictures(models: Sequence[Row], pictures: Mapping[tuple[str, str], bytes]) -> str:
    reasons: dict[str, list[str]] = {}
    orders = {model["name"]: order for model in models if (order := ranked(model["cases"]))}
    for name, order in orders.items():
        reasons.setdefault(order[0]["case"], []).append(f"the worst for {name}")
    for order in list(orders.values())[:1]:
        reasons.setdefault(order[len(order) // 2]["case"], ["typical"])
    return "".join(
        _text("h3", f"{case}: {', '.join(why)}")
        + "".join(
            f'<figure>{_text("figcaption", name)}<img alt="A slice of {escape(case)}, as {escape(name)} sees it" '
            f'src="data:image/jpeg;base64,{base64.b64encode(pictures[name, case]).decode()}"></figure>'
            for name in orders
        )
        for case, why in reasons.items()
    )


def _filled(rows: Mapping[str, Row], columns: Sequence[Column]) -> tuple[dict[str, Row], list[Column]]:
    """Without the rows and columns that hold nothing."""
    columns = [column for column in columns if any(column.text(row) != _NONE for row in rows.values())]
    return {name: row for name, row in rows.items() if any(c.text(row) != _NONE for c in columns)}, columns


def _table(corner: str, rows: Mapping[str, Row], columns: Sequence[Column], best: bool = False) -> str:
    rows, columns = _filled(rows, columns)
    if not rows:
        return ""

    def cell(column: Column, row: Row) -> str:
        values = [value for other in rows.values() if (value := column.value(other)) is not None]
        choose = {_UP: max, _DOWN: min}.get(column.title[-2:])
        wins = best and choose and len(values) > 1 and column.value(row) == choose(values)
        return ('<td class="best">' if wins else "<td>") + escape(column.text(row)) + "</td>"

    head = "".join(_text("th", title) for title in (corner, *(column.title for column in columns)))
    body = "\n".join(
        f"<tr>{_text('th', name)}{''.join(cell(c, row) for c in columns)}</tr>" for name, row in rows.items()
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>'


def _section(title: str, introduction: str, content: str) -> str:
    return _text("h2", title) + _text("p", introduction) + content if content else ""


def _text(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
