"""The choice of another visit, the table of changes and the slider between the two."""

from typing import Any

import ctk
import qt

from OWTSlicerLib.logic import OWTSlicerLogic
from OWTSlicerLib.panel import controls
from OWTSlicerLib.volumes import scans


class Following:
    def __init__(self, logic: OWTSlicerLogic, act: controls.Act) -> None:
        self._logic = logic
        follow_up = logic.follow_up
        self._others: list[Any] = []
        self._chosen: Any = None
        self._reply: object = None
        self.compare = controls.button("Compare with...", lambda: act(follow_up.start, self._chosen))
        self.other = controls.combo(self._choose)
        self.warning = controls.banner("#d9412f")
        self.order = controls.label()
        self.swap = controls.button("Swap", lambda: act(follow_up.swap))
        self.table = controls.table(["", "Before", "After", "Change"], lambda row: act(follow_up.go_to, row))
        self.totals = controls.label(style="font-weight: bold")
        self.weight = controls.slider(0, 100, lambda value: act(follow_up.set_weight, value / 100))
        self.notes = controls.label()
        self.save = controls.button("Save page...", lambda: act(self._save))
        self.close = controls.button("Close comparison", lambda: act(follow_up.close))
        order = controls.row(self.order, self.swap)
        order.layout().setStretch(0, 1)
        self.results = controls.column(
            self.warning,
            order,
            self.table,
            self.totals,
            controls.row(qt.QLabel("Blend: before"), self.weight, qt.QLabel("after")),
            self.notes,
            controls.row(self.save, self.close),
        )

        self.widget = ctk.ctkCollapsibleButton()
        self.widget.text = "Follow-up"
        layout = qt.QVBoxLayout(self.widget)
        layout.addWidget(controls.row(self.compare, self.other))
        layout.addWidget(controls.column(self.results))  # the section shows and hides its own children
        self.widget.collapsed = True

    def refresh(self, obstacle: str) -> None:
        logic = self._logic
        follow_up = logic.follow_up
        volumes = [node for node in scans() if node is not logic.current.volume]
        matches = logic.similar.matches
        self._others = [*volumes, *matches]
        if not any(other is self._chosen for other in self._others):
            self._chosen = next(iter(self._others), None)
        names = [node.GetName() for node in volumes] + [f"Match #{one['id']}: {one['name']}" for one in matches]
        index = next((number for number, other in enumerate(self._others) if other is self._chosen), -1)
        controls.fill(self.other, list(map(controls.printable, names)), index)
        obstacle = obstacle or ("" if self._others else "Load another scan of this patient, or find one in a library.")
        controls.offer(self.compare, obstacle, "Show what changed between this scan and the other visit.")
        controls.offer(self.other, obstacle, "The other visit: a loaded volume, or a match from the library.")

        reply = follow_up.reply
        self.results.setVisible(bool(reply))
        if reply and reply is not self._reply:
            self._list(reply)
        self._reply = reply
        if reply and self.table.currentRow() != follow_up.row and not logic.jobs.names:
            self.table.selectRow(follow_up.row)
        controls.move(self.weight, round(100 * follow_up.weight))
        unmixed = "" if follow_up.blends else "A blend needs this organ in both visits, and one model for both."
        controls.offer(self.weight, unmixed, "Move the organ from one visit to the other.")

    def _list(self, reply: dict[str, Any]) -> None:
        names = (self._logic.current.volume.GetName(), self._logic.follow_up.other_name)
        visits = zip(("Before", "After"), names[:: 1 if reply["own_first"] else -1], reply["dates"], strict=True)
        self.order.text = "\n".join(f"{which}: {name}" + f", {date}" * bool(date) for which, name, date in visits)
        controls.say(self.warning, reply["warning"] or "")
        controls.set_rows(self.table, [row["cells"] for row in reply["rows"]])
        bold = qt.QFont(self.table.font)
        bold.setBold(True)
        for number, row in enumerate(reply["rows"]):
            for column in range(self.table.columnCount if row["flagged"] else 0):
                self.table.item(number, column).setFont(bold)
        controls.fit(self.table)
        controls.say(self.totals, "\n".join(reply["totals"]))
        controls.say(self.notes, "\n".join(reply["other_notes"]))

    def _choose(self, index: int) -> None:
        self._chosen = self._others[index]

    def _save(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.save, "A folder for the page and the table"):
            self._logic.follow_up.save(folder)
