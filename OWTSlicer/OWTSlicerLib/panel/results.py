"""The table of organs, the list of lesion candidates, and their export."""

from typing import Any

import qt

from OWTEngine.inference.quality import EDITED
from OWTEngine.organs import Organ
from OWTSlicerLib import table
from OWTSlicerLib.logic import OWTSlicerLogic
from OWTSlicerLib.panel import controls

_MEAN = "Mean intensity of the scan within the segment: HU for CT."
_ORGAN_COLUMNS = {
    "Organ": "Click a row to centre the views on the organ.",
    "mL": "Volume of the segment, with its lesions. Every column follows your edits.",
    "Mean": _MEAN,
    "Length": "From head to foot, in millimetres.",
    "Quality": "How sure the model is of the mask. Check every segment against the scan, whatever it says.",
    "Cut off": "Where the organ runs out of the scan, or the model stops following a tube. Its volume and length are "
    "then too small.",
}
_LESION_COLUMNS = {
    "Candidate": "Click a row to go to it. Delete its segment if it is no lesion.",
    "mL": "Volume of the segment.",
    "Diameter": "The longest within an axial slice.",
    "Mean": _MEAN,
    "Centre": "R, A and S, in millimetres.",
}
_MOST_HEIGHT = 190  # pixels, beyond which the list of lesions scrolls
_UNMEASURED = "How many lesions this model misses has not been measured."


class Results:
    def __init__(self, logic: OWTSlicerLogic, act: controls.Act) -> None:
        self._logic = logic
        masks = logic.masks
        self._rows: list[table.Row] | None = None
        self._organs: list[table.Row] = []
        self._lesions: list[table.Row] = []
        self.table = _table(_ORGAN_COLUMNS, lambda number: act(masks.centre_on, self._organs[number]))
        self.total = controls.label("", "font-weight: bold")
        self.lesions = _table(_LESION_COLUMNS, lambda number: act(masks.centre_on, self._lesions[number]))
        self.notice = controls.label()
        self.export = controls.button("Export CSV...", lambda: act(self._export))
        self.widget = controls.column(self.table, self.total, self.lesions, self.notice, self.export)

    def refresh(self) -> None:
        if (rows := self._logic.masks.rows) != self._rows:
            self._rows = rows
            self._list_organs([row for row in rows if "lesions" not in row])
            self._list_lesions([row for row in rows if "lesions" in row])
        controls.offer(self.export, "" if rows else "Segment an organ first.", "Save the table for a spreadsheet.")

    def _list_organs(self, rows: list[table.Row]) -> None:
        self._organs = rows
        organs = [Organ(row["organ"], row["label"]) for row in rows]
        controls.set_rows(
            self.table, [[organ.title, *_organ_cells(row)] for organ, row in zip(organs, rows, strict=True)]
        )
        for number, organ in enumerate(organs):
            self.table.item(number, 0).setIcon(controls.swatch(organ.colour))
        _fit(self.table, rows, "not found")

    def _list_lesions(self, groups: list[table.Row]) -> None:
        self._lesions = rows = [lesion for group in groups for lesion in group["lesions"]]
        controls.set_rows(self.lesions, list(map(_lesion_cells, rows)))
        _fit(self.lesions, rows, "not counted")
        self.lesions.setFixedHeight(min(self.lesions.maximumHeight, _MOST_HEIGHT))
        controls.say(self.total, "\n".join(map(_total, groups)))
        model = self._logic.current.model
        notice = (model and model.lesion_notice) or _UNMEASURED
        controls.say(self.notice, notice if any(row.get("model") for row in groups) else "")

    def _export(self) -> None:
        if path := qt.QFileDialog.getSaveFileName(self.export, "Export measurements", "organs.csv", "CSV (*.csv)"):
            self._logic.masks.start_export(path)


def _table(columns: dict[str, str], slot: Any) -> Any:
    widget = controls.table(list(columns), slot)
    for column, meaning in enumerate(columns.values()):
        widget.horizontalHeaderItem(column).setToolTip(controls.tooltip(meaning))
    return widget


def _fit(widget: Any, rows: list[table.Row], verdict: str) -> None:
    widget.clearSpans()
    controls.fit(widget)
    for number, row in enumerate(rows):  # after the fitting, or a reason would widen the first column of numbers
        if row.get("reason") and not row["found"]:
            widget.setSpan(number, 1, 1, widget.columnCount - 1)
            widget.item(number, 1).setText(f"{verdict}: {row['reason']}")


def _organ_cells(row: table.Row) -> list[str]:
    if not row["found"]:
        return ["", "", "", row["mark"], ""]
    stops = () if row["mark"] == EDITED else row.get("stops") or ()
    ends = [*(row.get("cut_off") or ()), *(f"model's {stop}" for stop in stops)]
    numbers = [
        controls.number(row["volume_ml"]),
        controls.number(row.get("mean_intensity")),
        _length(row.get("length_mm")),
    ]
    return [*numbers, row["mark"], ", ".join(ends)]


def _lesion_cells(row: table.Row) -> list[str]:
    name = row["lesion"] + "\n(edited)" * row["edited"]
    if not row["found"]:
        return [name, "", "", "", ""]
    centre = ", ".join(f"{value:z.0f}" for value in row["centre_ras"]) + "\ncut off" * bool(row["cut_off"])
    volume = controls.number(row["volume_ml"]) if row["volume_ml"] else "< 0.1"
    return [name, volume, _length(row["diameter_mm"]), controls.number(row["mean_intensity"]), centre]


def _length(millimetres: float | None) -> str:
    return "" if millimetres is None else f"{millimetres:.0f} mm"


def _total(row: table.Row) -> str:
    """It never says that there are no lesions."""
    group = Organ(row["organ"], row["label"])
    title = group.title.capitalize() + ", as you edited them" * bool(row.get("edited"))
    if not row["found"]:
        return f"{title}: no candidate{' is left' if row.get('edited') else ''}. That does not rule out a lesion."
    count = sum(lesion["found"] for lesion in row["lesions"])
    facts = [f"{count} candidate{'s' * (count > 1)}"] * bool(count) + [f"{controls.number(row['volume_ml'])} mL"]
    if row["percent_of_organ"]:
        facts.append(f"{controls.number(row['percent_of_organ'])}% of the {group.facts.part_of or 'organ'}")
    return f"{title}: {', '.join(facts)}."
