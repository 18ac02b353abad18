"""The library, "Find similar", the matches and the blend slider."""

import base64
from pathlib import Path
from typing import Any

import ctk
import qt

from OWTSlicerLib import settings
from OWTSlicerLib.logic import OWTSlicerLogic
from OWTSlicerLib.panel import controls

_LAST = "OWTSlicer/Library"
_THUMBNAIL = 64
_LISTED = 5  # failures, and notes
_GENERATED = "This case's scan has moved or changed, so its organs are drawn from the stored tokens."


class Searching:
    def __init__(self, logic: OWTSlicerLogic, act: controls.Act) -> None:
        self._logic = logic
        similar = logic.similar
        self._matches: list[dict[str, Any]] | None = None
        self._last = str(qt.QSettings().value(_LAST) or "")
        self._picked = ""
        self.library = qt.QLineEdit()
        self.library.readOnly = True
        self.library.placeholderText = "No library"
        self.choose = controls.button("Choose...", lambda: act(self._choose))
        self.add = controls.button("Add scans...", lambda: act(self._add))
        self.progress = controls.Progress(lambda: act(similar.cancel_indexing))
        self.find = controls.button("Find similar", lambda: act(similar.start_search))
        self.status = controls.label()
        self.table = controls.table(["", "Case", "Distance", "mL", "Note"], lambda row: act(similar.open_match, row))
        self.weight = controls.slider(0, 100, lambda value: act(logic.match.set_weight, value / 100))
        self.close = controls.button("Close match", lambda: act(logic.pictures.arrange))

        self.widget = ctk.ctkCollapsibleButton()
        self.widget.text = "Similar cases"
        layout = qt.QVBoxLayout(self.widget)
        layout.addWidget(controls.row(self.library, self.choose, self.add))
        for widget in (self.progress.widget, self.find, self.status, self.table):
            layout.addWidget(widget)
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
        obstacle = obstacle or unchosen or ("" if logic.current.organs else "Tick at least one organ.")
        controls.offer(self.find, obstacle, "List the cases whose ticked organs look most like this scan's.")
        self.progress.show(similar.indexing.doing, *similar.indexing.worker.progress)
        status = _GENERATED if logic.match.generated else similar.status
        controls.say(
            self.status, "\n".join([status, *_first(list(similar.failures.values())), *_first(similar.notes)]).strip()
        )
        self.status.toolTip = "".join(controls.tooltip(path) for path in list(similar.failures)[:50])
        if similar.matches != self._matches:
            self._list(similar.matches)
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

    def _list(self, matches: list[dict[str, Any]]) -> None:
        self._matches = matches
        controls.set_rows(self.table, [_cells(match) for match in matches])
        for number, match in enumerate(matches):
            png = base64.b64encode(match["thumbnail"]).decode()
            picture = qt.QLabel(f'<img src="data:image/png;base64,{png}" width="{_THUMBNAIL}" height="{_THUMBNAIL}">')
            picture.setAttribute(qt.Qt.WA_TransparentForMouseEvents)
            self.table.setCellWidget(number, 0, picture)
            self.table.item(number, 0).setToolTip("Model-generated. Click to open the case beside the scan.")
            if lacks := ", ".join(match["lacks"]).replace("_", " "):
                self.table.item(number, 2).setToolTip(controls.tooltip(f"Not found in this case: {lacks}."))
        controls.fit(self.table)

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


def _cells(match: dict[str, Any]) -> list[str]:
    name = match["name"].encode(errors="replace").decode()
    case = f"#{match['id']}{' (moved)' * match['missing']}\n{name}"
    volume = f"{match['volume_ml']:.0f}" + "\ncut off" * match["cut_off"]
    lacks = f"\nlacks {len(match['lacks'])}" if match["lacks"] else ""
    return ["", case, f"{match['distance']:.3f}{lacks}", volume, match["note"]]
