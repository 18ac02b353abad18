"""The threshold, the button that makes segments, and the table of measurements."""

import ctk
import qt

from OWTEngine.organs import Organ
from OWTSlicerLib import settings, table
from OWTSlicerLib.logic import OWTSlicerLogic
from OWTSlicerLib.panel import controls

_MASKS = {
    "direct": "Direct: from the organ's own tokens",
    "indirect": "Indirect: the scan less all other groups",
}
_COLUMNS = {
    "Organ": "Click a row to centre the views on the organ.",
    "mL": "Volume of the segment. It follows your edits. For an edited segment's mean, use Segment Statistics.",
    "Mean": "Mean intensity of the scan within the mask: HU for CT.",
    "Length": "From head to foot, in millimetres.",
    "Quality": "How sure the model is of the mask. Check every segment against the scan, whatever it says.",
    "Cut off": "Where the organ runs out of the scan, or the model stops following a tube. Its volume and length are "
    "then too small.",
}


class Segmenting:
    def __init__(self, logic: OWTSlicerLogic, act: controls.Act) -> None:
        self._logic = logic
        masks = logic.masks
        self._rows: list[table.Row] | None = None
        self.threshold = controls.slider(1, 99, lambda value: act(masks.preview, settings.load().mask, value / 100))
        self.value = controls.label()
        self.reset = controls.button("Default", lambda: act(masks.preview, settings.load().mask, None))
        self.mask = controls.combo(lambda index: act(masks.preview, list(_MASKS)[index], None))
        self.advanced = ctk.ctkCollapsibleButton()
        self.advanced.text = "Advanced"
        self.advanced.collapsed = True
        qt.QFormLayout(self.advanced).addRow("Mask:", self.mask)
        self.segment = controls.button("Segment from token group", lambda: act(masks.start_segmenting))
        self.segment.minimumHeight = 32
        slider = controls.row(qt.QLabel("Threshold:"), self.threshold, self.value, self.reset)
        self.widget = controls.column(slider, self.advanced, self.segment)

        self.table = controls.table(list(_COLUMNS), lambda row: act(masks.centre_on, logic.measurements[row]["organ"]))
        for column, meaning in enumerate(_COLUMNS.values()):
            self.table.horizontalHeaderItem(column).setToolTip(controls.tooltip(meaning))
        self.export = controls.button("Export CSV...", lambda: act(self._export))
        self.results = controls.column(self.table, self.export)

    def refresh(self, obstacle: str) -> None:
        logic = self._logic
        model = logic.current.model
        chosen = settings.load()
        obstacle = obstacle or ("" if logic.current.organs else "Tick at least one organ.")
        threshold = model.threshold(chosen.mask, chosen.threshold) if model else 0.5
        controls.move(self.threshold, round(100 * threshold))
        self.value.text = f"{threshold:.2f}"
        controls.fill(self.mask, list(_MASKS.values()), list(_MASKS).index(chosen.mask))
        controls.offer(self.threshold, obstacle, "Higher makes the masks smaller. The views preview their outlines.")
        controls.offer(self.reset, obstacle, "Return to the model's own threshold.")
        controls.offer(
            self.mask, obstacle, "The direct mask is the usual choice, and the one that the model card rates."
        )
        running = "Segmenting is under way." if "segment" in logic.jobs.names else ""
        controls.offer(self.segment, obstacle or running, "Make a segment of each ticked organ. Edited segments stay.")
        if (rows := logic.measurements) != self._rows:
            self._list(rows)
        controls.offer(self.export, "" if rows else "Segment an organ first.", "Save the table for a spreadsheet.")

    def _list(self, rows: list[table.Row]) -> None:
        self._rows = rows
        organs = [Organ(row["organ"], row["label"]) for row in rows]
        self.table.clearSpans()
        controls.set_rows(self.table, [[organ.title, *_cells(row)] for organ, row in zip(organs, rows, strict=True)])
        for number, organ in enumerate(organs):
            self.table.item(number, 0).setIcon(controls.swatch(organ.colour))
        controls.fit(self.table)
        for number, row in enumerate(rows):  # after the fitting, or a reason would widen the first column of numbers
            if row.get("reason") and not row["found"]:
                self.table.setSpan(number, 1, 1, len(_COLUMNS) - 1)
                self.table.item(number, 1).setText(f"not found: {row['reason']}")

    def _export(self) -> None:
        if path := qt.QFileDialog.getSaveFileName(self.export, "Export measurements", "organs.csv", "CSV (*.csv)"):
            self._logic.export(path)


def _cells(row: table.Row) -> list[str]:
    if not row["found"]:
        return ["", "", "", row["mark"], ""]
    numbers = [_number(row["volume_ml"]), "", ""]
    if row["mark"] != table.EDITED:
        numbers[1:] = [_number(row["mean_intensity"]), f"{row['length_mm']:.0f} mm"]
    stops = [f"model's {stop}" for stop in row.get("stops") or ()]
    return [*numbers, row["mark"], ", ".join([*row["cut_off"], *stops])]


def _number(value: float) -> str:
    """With at least two figures, since an adrenal holds about 4 mL."""
    return f"{value:.0f}" if abs(value) >= 10 else f"{value:.2g}"
