"""The panel: its sections from top to bottom, and the timer that keeps the logic going."""

import time
from collections.abc import Callable
from typing import Any

import qt
import slicer

from OWTEngine.errors import InputError
from OWTSlicerLib import packages, segments, views
from OWTSlicerLib.logic import OWTSlicerLogic
from OWTSlicerLib.panel import controls
from OWTSlicerLib.panel.following import Following
from OWTSlicerLib.panel.groups import Groups
from OWTSlicerLib.panel.inputs import Inputs
from OWTSlicerLib.panel.results import Results
from OWTSlicerLib.panel.reviewing import Reviewing
from OWTSlicerLib.panel.searching import Searching
from OWTSlicerLib.panel.segmenting import Segmenting
from OWTSlicerLib.volumes import is_scan, scans

_QUICK_MS = 3  # between polls, while an answer is about to come
_SLOW_MS = 15  # during slow work, when the engine needs the processor
_IDLE_MS = 200
_REFRESH_S = 0.1  # between refreshes of the widgets during work
_PATIENCE_S = 0.25  # quicker work shows no progress, so that the panel does not jump at every tick


class Panel:
    def __init__(self, logic: OWTSlicerLogic) -> None:
        self.logic = logic
        self._entered = False
        self._failed_on: object = None  # the volume that the error is about
        self._missing = packages.missing()
        self._refreshed = time.monotonic()
        self.notice = controls.label("Research use only. Not for diagnosis or treatment.", "font-weight: bold")
        self.install = controls.button("Install the missing packages (about 100 MB)", lambda: self._act(self._install))
        self.inputs = Inputs(logic, self._act)
        self.groups = Groups(logic, self._act)
        self.segmenting = Segmenting(logic, self._act)
        self.results = Results(logic, self._act)
        self.searching = Searching(logic, self._act)
        self.following = Following(logic, self._act)
        self.reviewing = Reviewing(logic, self._act)
        self.progress = controls.Progress(lambda: self._act(logic.cancel))
        self.report = controls.label()
        self.error = controls.banner("#d9412f")

        self.widget = controls.column(
            self.notice,
            self.install,
            self.inputs.widget,
            self.groups.widget,
            self.segmenting.widget,
            self.progress.widget,
            self.error,
            self.report,
            self.results.widget,
            self.searching.widget,
            self.following.widget,
            self.reviewing.widget,
        )
        self.widget.layout().addStretch(1)

        self._timer = qt.QTimer()
        self._timer.connect("timeout()", self._poll)
        self._timer.start(_IDLE_MS)
        self._poll()

    def enter(self) -> None:
        self._entered = True
        self._poll()

    def exit(self) -> None:
        self._entered = False
        segments.end_preview()

    def close(self) -> None:
        self._timer.stop()

    @property
    def _working(self) -> bool:
        return bool(self.logic.jobs.names or self.logic.review.jobs.names)

    def _act(self, action: Callable[..., object], *arguments: Any) -> None:
        controls.say(self.error, "")
        self.logic.jobs.report = ""
        self._attempt(action, *arguments)
        self._attempt(self.logic.poll)
        self._attempt(self._refresh)

    def _attempt(self, action: Callable[..., object], *arguments: Any) -> None:
        try:
            action(*arguments)
        except InputError as error:
            controls.say(self.error, str(error))
            self._failed_on = self.logic.current.volume

    def _poll(self) -> None:
        if slicer.mrmlScene.IsBatchProcessing():
            return
        if self._failed_on is not self.logic.current.volume:
            controls.say(self.error, "")
        if self._entered or self.logic.jobs.names:
            self._attempt(self._follow_screen)
        self._attempt(self.logic.poll)
        if not self._working or time.monotonic() - self._refreshed > _REFRESH_S:
            self._attempt(self._refresh)

    def _follow_screen(self) -> None:
        """Ticks must never put one patient's organs in place of another's scan that the user has just opened."""
        if is_scan(shown := views.on_screen()):
            self.logic.select(shown, show=False)
        elif self.logic.current.volume is None and len(volumes := scans()) == 1:
            self.logic.select(volumes[0], show=False)

    def _refresh(self) -> None:
        logic = self.logic
        self._refreshed = time.monotonic()
        working = self._working
        slow = bool(logic.jobs.names) and self._refreshed - logic.jobs.since > _PATIENCE_S
        if self._timer.interval != (interval := _SLOW_MS if slow else _QUICK_MS if working else _IDLE_MS):
            self._timer.start(interval)
        if not (self._entered or self.widget.visible):  # Segment Editor's strokes need not wait for our table
            return
        self.progress.show((logic.jobs.doing or "Working") if slow else "")
        self.install.setVisible(bool(self._missing))
        self.install.toolTip = controls.tooltip(f"{', '.join(self._missing)}. Slicer's own packages stay as they are.")
        controls.say(self.report, logic.jobs.report)
        lacking = "Install the missing packages first." if self._missing else ""
        obstacle = lacking or ("" if logic.current.model else logic.current.problem or "Choose an input volume first.")
        self.inputs.refresh()
        self.groups.refresh(obstacle)
        self.segmenting.refresh(obstacle)
        self.results.refresh()
        self.searching.refresh(lacking, obstacle)
        self.following.refresh(obstacle)
        self.reviewing.refresh(lacking, obstacle)
        self._raise_review(bool(logic.review.cases))

    def _raise_review(self, raised: bool) -> None:
        """While a batch is open its section comes first, so that Accept is in sight and stays under the mouse."""
        layout = self.widget.layout()
        if raised == (layout.indexOf(self.reviewing.widget) < layout.indexOf(self.inputs.widget)):
            return
        for widget, usually_after in ((self.reviewing.widget, self.following), (self.error, self.progress)):
            layout.removeWidget(widget)
            index = layout.indexOf(self.inputs.widget) if raised else layout.indexOf(usually_after.widget) + 1
            layout.insertWidget(index, widget)

    def _install(self) -> None:
        packages.install()
        self._missing = packages.missing()
