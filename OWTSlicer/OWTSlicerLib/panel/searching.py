"""The library, "Find similar", the matches and the blend slider."""

from pathlib import Path
from typing import Any

import ctk
import qt

from OWTSlicerLib import settings
from OWTSlicerLib.logic import OWTSlicerLogic
from OWTSlicerLib.panel import controls
from OWTSlicerLib.panel.matches import Matches
from OWTSlicerLib.similar import ASPECTS, Question

_LAST = "OWTSlicer/Library"
_LISTED = 5  # failures, and notes
_GENERATED = "This case's scan has moved or changed, so its organs are drawn from the stored tokens."
_PURPOSES = {
    "shape": "Compare shape and size.",
    "tissue": "Compare attenuation, against the spleen and the blood, and texture.",
    "lesions": "Compare the number, size, burden, contrast and pattern of lesions.",
}


class Searching:
    def __init__(self, logic: OWTSlicerLogic, act: controls.Act) -> None:
        self._logic = logic
        self._act = act
        similar = logic.similar
        self._noted: object = None  # the match whose note is in the editor
        self._last = str(qt.QSettings().value(_LAST) or "")
        self._picked = ""
        self.library = qt.QLineEdit()
        self.library.readOnly = True
        self.library.placeholderText = "No library"
        self.choose = controls.button("Choose...", lambda: act(self._choose))
        self.add = controls.button("Add scans...", lambda: act(self._add))
        self.keep = controls.button("Add to library", lambda: act(similar.start_keeping))
        self.progress = controls.Progress(lambda: act(similar.cancel_indexing))
        self.aspects = {aspect: self._box(aspect.capitalize(), checked=True) for aspect in ASPECTS}
        self.where = qt.QLineEdit()
        self.where.placeholderText = "Note contains..."
        self.where.connect("textChanged(QString)", self._ask)
        self.where.connect("returnPressed()", lambda: act(similar.start_search))
        self.same_phase = self._box("Same phase")
        self.whole = self._box("Whole only")
        self.find = controls.button("Find similar", lambda: act(similar.start_search))
        self.status = controls.label()
        self.outdated = controls.banner("orange")
        self.rebuild = controls.button("Rebuild the library", lambda: act(similar.start_rebuilding))
        self.found = Matches(lambda index: act(similar.open_match, index))
        self.table = self.found.table
        self.note = qt.QLineEdit()
        self.note.placeholderText = "Note on the open match"
        self.note.connect("returnPressed()", lambda: act(similar.set_note, self.note.text))
        self.save_note = controls.button("Save note", lambda: act(similar.set_note, self.note.text))
        self.weight = controls.slider(0, 100, lambda value: act(logic.match.set_weight, value / 100))
        self.close = controls.button("Close match", lambda: act(logic.pictures.arrange))

        self.widget = ctk.ctkCollapsibleButton()
        self.widget.text = "Similar cases"
        layout = qt.QVBoxLayout(self.widget)
        layout.addWidget(controls.row(self.library, self.choose))
        layout.addWidget(controls.row(self.keep, self.add))
        layout.addWidget(self.progress.widget)
        layout.addWidget(controls.row(*self.aspects.values(), self.find))
        layout.addWidget(controls.row(self.where, self.same_phase, self.whole))
        for widget in (self.status, self.outdated, self.rebuild, self.found.widget):
            layout.addWidget(widget)
        self._of_the_note = controls.row(self.note, self.save_note)
        layout.addWidget(self._of_the_note)
        layout.addWidget(controls.row(qt.QLabel("Blend: scan"), self.weight, qt.QLabel("match"), self.close))

    def refresh(self, lacking: str, obstacle: str) -> None:
        logic = self._logic
        similar = logic.similar
        library = self._library()
        if self.library.text != Path(library).name:
            self.library.text = Path(library).name
        self.library.toolTip = controls.tooltip(library or "A library holds the tokens of your cases.")
        indexing = "Scans are being added." if similar.indexing.names else ""
        unchosen = "" if library else "Choose a library first."
        controls.offer(self.choose, lacking or indexing, "Open a library, or start one in an empty folder.")
        controls.offer(self.add, lacking or unchosen or indexing, "Add a folder of NIfTI, NRRD or DICOM scans.")
        controls.offer(self.keep, obstacle or unchosen or indexing, "Store this scan's tokens, with your corrections.")
        obstacle = obstacle or unchosen or ("" if similar.organs else "Tick at least one organ.")
        self._show_question()
        obstacle = obstacle or ("" if similar.aspects else "Tick shape, tissue or lesions.")
        controls.offer(self.find, obstacle, "List the cases whose ticked organs look most like this scan's.")
        self.progress.show(similar.indexing.doing, *similar.indexing.worker.progress)
        status = _GENERATED if logic.match.generated else similar.status
        controls.say(
            self.status, "\n".join([status, *_first(list(similar.failures.values())), *_first(similar.notes)]).strip()
        )
        self.status.toolTip = "".join(controls.tooltip(path) for path in list(similar.failures)[:50])
        controls.say(self.outdated, similar.outdated)
        self.rebuild.setVisible(bool(similar.outdated))
        controls.offer(self.rebuild, lacking or indexing, "Encode every case again with today's model. Notes are kept.")
        self.found.show(similar.matches, similar.query, similar.remarks)
        self._of_the_note.setVisible(bool(logic.match.opened))
        if logic.match.opened is not self._noted:
            self._noted = logic.match.opened
            self.note.text = logic.match.opened["note"] if logic.match.opened else ""
        closed = "" if logic.match.opened else "Click a match first."
        controls.move(self.weight, round(100 * logic.match.weight))
        controls.offer(self.weight, closed, "Mix this scan's organ with the match's.")
        controls.offer(self.close, closed, "Return to the earlier views.")

    def _library(self) -> str:
        """The scene's library, or else the last one that the user chose."""
        chosen = settings.load().library
        if chosen and chosen == self._picked:
            qt.QSettings().setValue(_LAST, chosen)
            self._last = chosen
            self._picked = ""
        if self._last and not chosen:
            settings.change(library=self._last)
        return chosen or self._last

    def _box(self, text: str, checked: bool = False) -> Any:
        box = qt.QCheckBox(text)
        box.checked = checked
        box.connect("clicked()", lambda: self._act(self._ask))
        return box

    def _ask(self) -> None:
        by = [aspect for aspect, box in self.aspects.items() if box.checked]
        self._logic.similar.question = Question(by, self.where.text, self.same_phase.checked, self.whole.checked)

    def _show_question(self) -> None:
        similar = self._logic.similar
        for aspect, box in self.aspects.items():
            box.checked = aspect in similar.question.by
            lacking = "" if aspect in similar.possible_aspects else "Tick an organ that has a lesion group first."
            controls.offer(box, lacking, _PURPOSES[aspect])
        model = self._logic.current.model
        no_phase = "The contrast phase is told only for CT." if model and model.modality != "CT" else ""
        controls.offer(self.same_phase, no_phase, "List only cases in this scan's contrast phase.")
        controls.offer(self.whole, "", "List only cases whose organs are in view, or have lost no more than a tip.")

    def _choose(self) -> None:
        title = "A library, or an empty folder for a new one"
        if folder := qt.QFileDialog.getExistingDirectory(self.choose, title, self._last):
            self._picked = str(Path(folder).resolve())  # remembered once the logic has accepted it
            self._logic.similar.use_library(folder)

    def _add(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.add, "A folder of scans to add"):
            self._logic.similar.start_indexing(folder)


def _first(sentences: list[str]) -> list[str]:
    return sentences if len(sentences) <= _LISTED else [*sentences[:_LISTED], f"And {len(sentences) - _LISTED} more."]
