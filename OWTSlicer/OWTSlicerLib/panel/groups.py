"""A checkbox for each token group, and the choice of view."""

from functools import partial
from typing import Any

import qt

from OWTEngine.organs import Organ
from OWTSlicerLib import settings
from OWTSlicerLib.logic import VIEWS, OWTSlicerLogic
from OWTSlicerLib.panel import controls

_PURPOSES = (
    "The patient's own image.",
    "What the model draws from the ticked groups alone.",
    "The scan and the reconstruction, in views that scroll together.",
    "The scan less the reconstruction: what the ticked groups' tokens missed.",
)


class Groups:
    def __init__(self, logic: OWTSlicerLogic, act: controls.Act) -> None:
        self._logic, self._act = logic, act
        self._groups: tuple[Organ, ...] = ()
        self.boxes: dict[str, Any] = {}
        self.all = controls.button("All", lambda: act(logic.tick, list(self.boxes)))
        self.none = controls.button("None", lambda: act(logic.tick, []))
        self.views = {view: qt.QRadioButton(view.capitalize()) for view in VIEWS}
        ticks, show = qt.QGroupBox("Token groups"), qt.QGroupBox("View")
        stack, self._grid, choices = qt.QVBoxLayout(ticks), qt.QGridLayout(), qt.QGridLayout(show)
        stack.addLayout(self._grid)
        stack.addWidget(controls.row(self.all, self.none))
        for number, (view, widget) in enumerate(self.views.items()):
            widget.connect("clicked()", partial(act, logic.set_view, view))
            choices.addWidget(widget, number // 2, number % 2)
        self.widget = controls.column(ticks, show)

    def refresh(self, obstacle: str) -> None:
        logic, chosen = self._logic, settings.load()
        if (groups := logic.model.groups if logic.model else ()) != self._groups:
            self._build(groups)
        for group in groups:
            box, absent = self.boxes[group.name], logic.found is not None and group.name not in logic.found
            box.text = group.title.replace("&", "&&") + " (not found)" * absent
            box.checked = group.name in chosen.ticked
            controls.offer(box, obstacle, "Draw this group" + ", and include it when segmenting." * bool(group.label))
        controls.offer(self.all, obstacle, "Tick every group.")
        controls.offer(self.none, obstacle, "Clear every tick.")
        for widget, purpose in zip(self.views.values(), _PURPOSES, strict=True):
            controls.offer(widget, obstacle, purpose)
        self.views[chosen.view or "scan"].checked = True

    def _build(self, groups: tuple[Organ, ...]) -> None:
        for box in self.boxes.values():
            self._grid.removeWidget(box)
            box.hide()
            box.deleteLater()
        self._groups, self.boxes = groups, {}
        for number, group in enumerate([*groups[1:], *groups[:1]]):
            box = self.boxes[group.name] = qt.QCheckBox()
            box.setIcon(controls.swatch(group.colour))
            box.connect("clicked()", self._ticked)
            self._grid.addWidget(box, number // 2, number % 2)

    def _ticked(self) -> None:
        self._act(self._logic.tick, [name for name, box in self.boxes.items() if box.checked])
