"""The review of a batch folder, and masks from files."""

from pathlib import Path

import ctk
import qt

from OWTSlicerLib.logic import OWTSlicerLogic
from OWTSlicerLib.panel import controls
from OWTSlicerLib.review import ACCEPTED, REJECTED

_MASKS = "Masks (*.nii.gz *.nii *.nrrd *.mha *.dcm);;All files (*)"
_LIST_HEIGHT = 170
_LISTED = 3  # failures


class Reviewing:
    def __init__(self, logic: OWTSlicerLogic, act: controls.Act) -> None:
        self._logic = logic
        review = logic.review
        self._listed: list[list[str]] = []
        self._selected = -1
        self.open = controls.button("Open batch...", lambda: act(self._open))
        self.open_mask = controls.button("Open mask...", lambda: act(self._open_mask))
        self.close = controls.button("Close batch", lambda: act(review.close))
        self.title = controls.label("", "font-weight: bold")
        self.concerns = controls.label()
        self.warning = controls.banner("#e8a317")
        self.previous = controls.button("Previous", lambda: act(review.go, review.position - 1))
        self.next = controls.button("Next", lambda: act(review.go, review.position + 1))
        self.edit = controls.button("Edit", lambda: act(review.edit))
        self.accept = controls.button("Accept", lambda: act(review.judge, ACCEPTED))
        self.reject = controls.button("Reject", lambda: act(review.judge, REJECTED))
        self.undo = controls.button("No verdict", lambda: act(review.judge, ""))
        self.table = controls.table(["Case", "Verdict", "Why to look"], lambda row: act(review.go, row))
        self.table.wordWrap = False
        self.table.setFixedHeight(_LIST_HEIGHT)
        self.status = controls.label()
        self._batch = controls.column(
            controls.row(self.edit, self.accept, self.reject),
            controls.row(self.previous, self.next, self.undo),
            self.table,
            self.title,  # what changes its height comes last, so that the buttons stay under the mouse
            self.concerns,
            self.warning,
        )

        self.widget = ctk.ctkCollapsibleButton()
        self.widget.text = "Review a batch"
        layout = qt.QVBoxLayout(self.widget)
        for widget in (controls.row(self.open, self.close, self.open_mask), self._batch, self.status):
            layout.addWidget(widget)
        self.widget.collapsed = True

    def refresh(self, lacking: str, obstacle: str) -> None:
        review = self._logic.review
        cases = review.cases
        waiting = "A case is being loaded." if review.moving else ""
        controls.offer(self.open, lacking or waiting, "Go through a folder that OWTEngine segment wrote, worst first.")
        controls.offer(self.close, "" if cases else "Open a batch first.", "Verdicts and edits are saved already.")
        reviewed = "The case has its mask. Close the batch first." if review.on_screen else ""
        controls.offer(self.open_mask, obstacle or reviewed, "Open and measure a mask of the input volume.")
        self._batch.setVisible(bool(cases))
        controls.say(self.status, self._status())
        if not cases:
            return
        case = cases[review.position]
        away = waiting or ("" if review.on_screen else "The case is not on screen. Click it in the list.")
        controls.offer(self.edit, away, "Correct the segments in Segment Editor. Each change is saved at once.")
        controls.offer(self.accept, away, "Keep these segments for the study, and go to the next case.")
        controls.offer(self.reject, waiting, "Leave this case out of the study, and go to the next.")
        controls.offer(self.undo, waiting or ("" if case["verdict"] else "It has none."), "Take the verdict back.")
        first = "" if review.position else "This is the first case."
        last = "" if review.position < len(cases) - 1 else "This is the last case."
        controls.offer(self.previous, waiting or first, "The case above, with no verdict on this one.")
        controls.offer(self.next, waiting or last, "The case below, with no verdict on this one.")
        self.title.text = f"{review.position + 1} of {len(cases)}: {controls.printable(case['name'])}"
        controls.say(self.concerns, "\n".join(case["concerns"]))
        strays = ", ".join(review.strays)
        unsaved = [f"Not saved, since the name is no organ's: {strays}."] if strays else []
        controls.say(self.warning, controls.printable("\n".join([*unsaved, *review.notes])))
        self._list()

    def _list(self) -> None:
        review = self._logic.review
        rows = [
            [
                controls.printable(case["name"]),
                ", ".join(filter(None, [case["verdict"], "edited" * case["edited"]])),
                " ".join(case["concerns"]),
            ]
            for case in review.cases
        ]
        if len(rows) != len(self._listed):
            controls.set_rows(self.table, rows)
            self.table.setColumnWidth(0, 110)
            self.table.setColumnWidth(1, 115)
            self._selected = -1
        else:
            for number, texts in enumerate(rows):
                if texts != self._listed[number]:
                    controls.set_row(self.table, number, texts)
        self._listed = rows
        if self._selected != review.position:
            self._selected = review.position
            self.table.selectRow(review.position)

    def _status(self) -> str:
        review = self._logic.review
        if not review.cases:
            return f"{review.jobs.doing}..." if review.jobs.doing else ""
        verdicts = [case["verdict"] for case in review.cases]
        counts = f"{verdicts.count(ACCEPTED)} accepted, {verdicts.count(REJECTED)} rejected, {verdicts.count('')} to go"
        lines = [f"{Path(review.folder).name}: {counts}."]
        lines += [f"No mask for {name}: {why}" for name, why in list(review.failures.items())[:_LISTED]]
        if len(review.failures) > _LISTED:
            lines.append(f"And {len(review.failures) - _LISTED} more without a mask.")
        return controls.printable("\n".join(lines))

    def _open(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.open, "The folder with a batch's masks"):
            self._logic.review.open(folder)

    def _open_mask(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(self.open_mask, "A mask of the input volume", "", _MASKS):
            self._logic.masks.start_opening(path)
