"""A batch folder, one case at a time. Edits and verdicts go to the folder at once."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from OWTEngine.errors import InputError
from OWTSlicerLib import delivery, drawing, nodes, segments, table, views, volumes
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.jobs import Jobs

ACCEPTED = "accepted"
REJECTED = "rejected"
_CT_WINDOW = (-150, 250)  # for the abdomen
_SAMPLE = 10**5  # voxels


@dataclass
class _Shown:
    """The case whose nodes are in the scene."""

    index: int
    volume: Any
    segmentation: Any
    saved: str  # the digest of the drawing that the folder has
    seen: object  # the segments' state at the last look

    @property
    def in_scene(self) -> bool:
        return slicer.mrmlScene.IsNodePresent(self.segmentation) != 0


class Review:
    """It has a worker of its own, so that nothing that is done to the scan can stop a save."""

    def __init__(self, current: CurrentScan, select: Callable[[Any], None]) -> None:
        self._current = current
        self._select = select
        self.jobs = Jobs()
        self.folder = ""
        self.cases: list[dict[str, Any]] = []  # worst first: name, verdict, edited and concerns
        self.failures: dict[str, str] = {}  # why the batch has no mask for a scan
        self.notes: list[str] = []  # of the last write
        self.position = -1  # in ``cases``, even if that case could not be loaded
        self._shown: _Shown | None = None
        self._leaving = False

    @property
    def on_screen(self) -> bool:
        """Whether the user is looking at the case at ``position``, with the segments that are saved."""
        shown = self._shown
        return bool(
            shown and shown.index == self.position and segments.find(self._current.volume) is shown.segmentation
        )

    @property
    def moving(self) -> bool:
        return "go" in self.jobs.names

    @property
    def strays(self) -> list[str]:
        """Segments that cannot be saved, since their names are no organ's."""
        return drawing.strays(self._shown.segmentation, None) if self._shown and self._shown.in_scene else []

    def open(self, folder: str | Path) -> None:
        """Show the worst case that has no verdict yet."""
        self.jobs.add("go", self._open(str(Path(folder).resolve())))

    def go(self, index: int) -> None:
        if not 0 <= index < len(self.cases):
            raise InputError("There is no such case. Open a batch folder, and choose one from its list.")
        self.jobs.add("go", self._go(index))

    def judge(self, verdict: str) -> None:
        """Keep ``ACCEPTED`` or ``REJECTED`` for the case, and show the next that has no verdict. "" takes one back."""
        if self.moving or self.position < 0 or (verdict == ACCEPTED and not self.on_screen):
            raise InputError("That case is not on screen. Click it in the list first.")
        self.jobs.add("go", self._judge(self.position, verdict))

    def edit(self) -> None:
        if self._shown:
            views.edit(self._shown.volume, self._shown.segmentation)

    def poll(self) -> None:
        shown = self._shown
        if shown and shown.in_scene and shown.seen != (now := segments.state(shown.segmentation)):
            shown.seen = now
            self.jobs.add("save", self._save())
        self.jobs.step()

    def leave(self) -> None:
        """Block until the edits are saved, and let go of the case's nodes."""
        self._leaving = True
        try:
            self.jobs.add("save", self._save())
            while self.jobs.names:
                self.jobs.step()
                time.sleep(0.001)
        finally:
            self._leaving = False
            self._shown = None

    def close(self) -> None:
        """The last case stays in the scene, but later edits of it do not go to the folder."""
        try:
            self.leave()
        finally:
            self.jobs.stop()
            self.folder = ""
            self.cases = []
            self.failures = {}
            self.notes = []
            self.position = -1

    def _open(self, folder: str) -> Steps[None]:
        yield from self._save()
        self.jobs.doing = "Opening the batch"
        reply = yield from self.jobs.worker.call("review.open", folder=folder)
        yield from self._remove()
        self.folder = folder
        self.cases = reply["cases"]
        self.failures = reply["failures"]
        self.notes = reply["notes"]
        yield from self._go(self._unjudged(-1) or 0)

    def _judge(self, index: int, verdict: str) -> Steps[None]:
        yield from self._save()
        yield from self._write("review.judge", index, verdict=verdict)
        if verdict and (following := self._unjudged(index)) is not None:
            yield from self._go(following)

    def _go(self, index: int) -> Steps[None]:
        worker = self.jobs.worker
        yield from self._remove()
        self.position = index
        if self._leaving:
            return
        self.jobs.doing = "Loading the case"
        reply = yield from worker.call("review.load", folder=self.folder, name=self.cases[index]["name"])
        self.cases[index] = reply["case"]
        image = yield from volumes.receive(worker, reply["shape"], reply["dtype"])
        node = volumes.add(reply["case"]["name"], image, reply["affine"], reply["modality"], reply["file"])
        self._select(node)
        model = self._current.model
        window = _CT_WINDOW if model and model.modality == "CT" else _usual_range(node)
        node.GetDisplayNode().SetWindowLevelMinMax(*window)
        yield from delivery.deliver(volumes.InputVolume.of(node), None, reply, solid=False)
        segmentation = segments.find(node)
        table.mark_as_mask(segmentation)
        drawn = yield from drawing.read(segmentation, None)
        self._shown = _Shown(index, node, segmentation, drawn.digest, segments.state(segmentation))
        if found := [row for row in table.rows(segmentation) if row["found"]]:
            views.centre(min(found, key=lambda row: row.get("quality") or 1)["centre_ras"])
        if (following := self._unjudged(index)) is not None:
            yield from worker.call("review.read_ahead", folder=self.folder, name=self.cases[following]["name"])

    def _remove(self) -> Steps[None]:
        """Take the last case out of the scene, once it is safe."""
        while (yield from self._save()):  # it may have been edited again meanwhile
            pass
        if shown := self._shown:
            self._shown = None
            nodes.discard(shown.segmentation, shown.volume)

    def _save(self) -> Steps[Any]:
        """Returns whether there was anything to save."""
        if not ((shown := self._shown) and shown.in_scene):
            return False
        if not (segments.holds_voxels(shown.segmentation) and segments.find(shown.volume) is shown.segmentation):
            self._shown = None
            raise InputError(
                "The case's scan or its segmentation was replaced or transformed, so edits no longer go to the batch. "
                "Click the case in the list to load it again."
            )
        drawn = yield from drawing.read(shown.segmentation, None)
        if drawn.digest == shown.saved or not shown.in_scene:
            return False
        self.jobs.doing = "Saving"
        yield from self._write("review.save", shown.index, drawing=drawn)
        shown.saved = drawn.digest
        return True

    def _write(self, method: str, index: int, **arguments: Any) -> Steps[None]:
        reply = yield from self.jobs.worker.call(
            method, folder=self.folder, name=self.cases[index]["name"], **arguments
        )
        self.cases[index] = reply["case"]
        self.notes = reply["notes"]

    def _unjudged(self, after: int) -> int | None:
        """The next case without a verdict, from the top again if need be."""
        order = [*range(after + 1, len(self.cases)), *range(max(after, 0))]
        return next((index for index in order if not self.cases[index]["verdict"]), None)


def _usual_range(volume: Any) -> np.ndarray:
    values = slicer.util.arrayFromVolume(volume).ravel()
    return np.nanpercentile(values[:: (values.size // _SAMPLE) | 1], (0.1, 99.9))
