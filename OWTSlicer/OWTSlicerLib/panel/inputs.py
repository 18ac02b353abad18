"""The volume and the model."""

import json
from pathlib import Path
from typing import Any

import qt

from OWTEngine.inference.folder import bundled_names
from OWTSlicerLib import settings
from OWTSlicerLib.logic import OWTSlicerLogic
from OWTSlicerLib.panel import controls
from OWTSlicerLib.volumes import scans

_ADDED = "OWTSlicer/ModelFolders"


class Inputs:
    def __init__(self, logic: OWTSlicerLogic, act: controls.Act) -> None:
        self._logic = logic
        self._volumes: list[Any] = []
        self._models = ["", *bundled_names(), *self._added()]
        self.volume = controls.combo(lambda index: act(logic.select, self._volumes[index]))
        self.model = controls.combo(lambda index: act(logic.set_model, self._models[index]))
        self.add = controls.button("Add...", lambda: act(self._add))
        self.add.toolTip = "Add the folder of a model that you have trained."
        self.scan_notes = controls.banner("#e8a317")
        self.notes = controls.label()
        self.widget = qt.QWidget()
        layout = qt.QFormLayout(self.widget)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow("Input volume:", self.volume)
        layout.addRow("Model:", controls.row(self.model, self.add))
        layout.addRow(self.scan_notes)
        layout.addRow(self.notes)

    def refresh(self) -> None:
        current = self._logic.current
        chosen = settings.load().model
        self._volumes = scans()
        index = self._volumes.index(current.volume) if current.volume in self._volumes else -1
        controls.fill(self.volume, [node.GetName() for node in self._volumes], index)
        obstacle = "" if self._volumes else "Load a CT or an MRI first."
        controls.offer(self.volume, obstacle, "The CT or MRI to work on. It is never altered.")
        if chosen not in self._models:
            self._models.append(chosen)
        used = f": {current.model.name} ({current.model.modality})" if current.model and not chosen else ""
        texts = [f"By modality{used}", *map(_title, self._models[1:])]
        controls.fill(self.model, texts, self._models.index(chosen))
        self.model.toolTip = controls.tooltip(str(current.model.folder) if current.model else "The model to use.")
        controls.say(self.notes, current.problem or " ".join(current.model_notes))
        rows = self._logic.masks.rows  # they may be a loaded scene's or a batch's
        saved = [note for row in rows for note in row.get("notes", ())]
        for notice in (current.model.notice, current.model.lesion_notice) if current.model else ():
            saved = [note.replace(notice, "").strip() for note in saved]  # these stand elsewhere
        controls.say(self.scan_notes, "\n".join(dict.fromkeys(filter(None, [*current.scan_notes, *saved]))))

    def _add(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.add, "The folder of a trained model"):
            self._logic.set_model(Path(folder))
            qt.QSettings().setValue(_ADDED, json.dumps(list(dict.fromkeys([*self._added(), settings.load().model]))))

    @staticmethod
    def _added() -> list[str]:
        return [folder for folder in json.loads(qt.QSettings().value(_ADDED) or "[]") if Path(folder).is_dir()]


def _title(model: str) -> str:
    path = Path(model)
    return str(Path(*path.parts[-2:])) if path.is_absolute() else f"Bundled {model.upper()}"
