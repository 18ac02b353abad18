"""The tables of the report's page: their columns, and how each figure is written."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from OWTEngine.evaluation.score import Row

_UP = "\N{NO-BREAK SPACE}\N{UPWARDS ARROW}"
_DOWN = "\N{NO-BREAK SPACE}\N{DOWNWARDS ARROW}"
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
        if isinstance(value, dict):
            value = [f"{count} {name}" for name, count in value.items()]
        if isinstance(value, list):
            return ", ".join(value) or _NONE
        if value is None:
            return _NONE
        return f"{100 * value:.1f}" if self.style == "%" else format(value, self.style)


class Cell(NamedTuple):
    text: str
    best: bool


class Table(NamedTuple):
    titles: list[str]
    rows: dict[str, list[Cell]]


def comparison_tables(models: Sequence[Row], units: str) -> dict[str, Table]:
    """One row for each model, with the best figure of each column marked."""
    organs = dict.fromkeys(name for model in models for name in model["organs"])
    columns = {
        "masks": [
            Column("Mean Dice" + _UP, ("mean", "dice")),
            *_mask_columns("mean"),
            Column("Paper's mean" + _UP, ("mean", "paper_dice")),
            Column("which is over", ("mean", "paper_organs"), ""),
        ],
        "dice": [Column(_title(name) + _UP, ("organs", name, "dice")) for name in organs],
        "whole": [*_whole_columns(units), Column(f"RMS in the organs, {units}" + _DOWN, ("mean", "rms"), ".3g")],
        "alone": _alone_columns(units, "mean"),
    }
    rows = {model["name"]: model for model in models}
    return {name: _table("Model", rows, own, compared=True) for name, own in columns.items()}


def model_tables(model: Row, units: str) -> dict[str, Table]:
    """One model's figures for each organ and for each case."""
    organs = {_title(name): row for name, row in model["organs"].items()}
    masks = [
        Column("Cases", ("cases",), "d"),
        Column("Dice" + _UP, ("dice",)),
        *_mask_columns(),
        Column("Quality", ("quality",), ".2f"),
        Column("Marks", ("marks",), ""),
        Column("Worst Dice", ("worst_case", "dice")),
        Column("Worst case", ("worst_case", "case"), ""),
        Column(f"RMS with all groups, {units}", ("rms",), ".3g"),
    ]
    cases = {case["case"]: case for case in model["cases"]}
    dice = [Column(_title(name), ("organs", name, "dice")) for name in model["organs"]]
    return {
        "masks": _table("Organ", organs, masks),
        "alone": _table("One group alone", organs, _alone_columns(units)),
        "cases": _table("Case", cases, dice + _whole_columns(units)),
    }


def counted_organs(model: Row) -> frozenset[str]:
    """The organs that a model's means are over."""
    return frozenset(name for name, row in model["organs"].items() if row["counted"])


def _whole_columns(units: str) -> list[Column]:
    return [
        Column("L2" + _DOWN, ("whole", "l2"), ".2e"),
        Column("LPIPS" + _DOWN, ("whole", "lpips"), ".4f"),
        Column("SSIM" + _UP, ("whole", "ssim"), ".4f"),
        Column(f"RMS in the body, {units}" + _DOWN, ("whole", "rms"), ".3g"),
    ]


def _mask_columns(*at: str) -> list[Column]:
    return [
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


def _title(name: str) -> str:
    return name.replace("_", " ")


def _table(corner: str, rows: Mapping[str, Row], columns: Sequence[Column], compared: bool = False) -> Table:
    """Without the rows and columns that hold nothing."""
    columns = [column for column in columns if any(column.text(row) != _NONE for row in rows.values())]
    cells = {
        name: [Cell(column.text(row), compared and _is_best(column, row, list(rows.values()))) for column in columns]
        for name, row in rows.items()
    }
    filled = {name: own for name, own in cells.items() if any(cell.text != _NONE for cell in own)}
    return Table([corner, *(column.title for column in columns)], filled)


def _is_best(column: Column, model: Row, models: Sequence[Row]) -> bool:
    """Means over different organs have no best: the model with the easier organs would win."""
    rivals = [rival for rival in models if column.value(rival) is not None]
    choose = {_UP: max, _DOWN: min}.get(column.title[-2:])
    if choose is None or len(rivals) < 2:
        return False
    if column.path == ("mean", "paper_dice"):
        comparable = len({tuple(rival["mean"]["paper_organs"]) for rival in rivals}) == 1
    else:
        comparable = column.path[0] != "mean" or len(set(map(counted_organs, rivals))) == 1
    return comparable and column.value(model) == choose(map(column.value, rivals))
