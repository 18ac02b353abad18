"""All that the panel does, without the panel: its parts, and what keeps them in step with the scene.

``segment`` and ``reconstruct`` block until they have a result. The other methods, here and in the parts, only start
work, which ``poll`` carries on a step at a time and ``wait`` sees to its end.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import slicer

from OWTEngine.errors import InputError
from OWTEngine.inference.folder import bundled_names, describe
from OWTSlicerLib import nodes, segments, settings, views
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.jobs import Jobs
from OWTSlicerLib.masks import Masks
from OWTSlicerLib.match import OpenMatch
from OWTSlicerLib.pictures import Pictures
from OWTSlicerLib.similar import Similar
from OWTSlicerLib.volumes import check_scan

type Names = str | Sequence[str] | None  # in a list or between commas; None for all


class OWTSlicerLogic:
    def __init__(self) -> None:
        self.jobs = Jobs()
        self.current = CurrentScan(self.jobs)
        self.match = OpenMatch(self.current)
        self.pictures = Pictures(self.current, self.match)
        self.masks = Masks(self.current, self.pictures)
        self.similar = Similar(self.current, self.match)
        self._observer = slicer.mrmlScene.AddObserver(slicer.mrmlScene.StartCloseEvent, lambda *_: self._forget())
        views.prepare()

    def segment(
        self, volume: Any, organs: Names = None, model: str = "", mask: str = "direct", threshold: float | None = None
    ) -> Any:
        """Return the segmentation node with the named organs. ``measurements`` then has their numbers.

        ``model`` is as for ``set_model``; ``mask`` and ``threshold`` are as for ``OWTEngine.segment``.
        """
        self._choose(volume, organs, model)
        self.masks.choose(mask, threshold)
        self.masks.start_segmenting()
        self.wait()
        return self.masks.segmentation

    def reconstruct(self, volume: Any, groups: Names = None, model: str = "") -> Any:
        """Show what the named groups draw, and return that volume node. The next call reuses the node."""
        self._choose(volume, groups, model)
        self.pictures.set_view("reconstruction")
        self.wait()
        return nodes.find("picture")

    @property
    def measurements(self) -> list[dict[str, Any]]:
        """A row for each organ of the current scan that has been segmented."""
        return self.masks.measurements

    def export(self, path: str | Path) -> None:
        """Write the measurements as CSV, or as JSON if the name ends so."""
        self.masks.export(path)

    def select(self, volume: Any, show: bool = True) -> None:
        """Work on this volume from now on. Unless ``show`` is false, the views turn to it."""
        check_scan(volume)
        if volume is self.current.volume:
            return
        settings.parameter_node().SetNodeReferenceID("scan", volume.GetID())
        if show:
            views.show(volume, fit=views.on_screen() is not volume)
        self.pictures.clear()
        segments.show_only(volume)
        self._sync()

    def set_model(self, model: str | Path) -> None:
        """A bundled model's name, a model folder, or "" to go by the scan's modality."""
        if model and model not in bundled_names():
            model = describe(model).folder.resolve()
        if str(model) != settings.load().model:
            settings.change(model=str(model), threshold=None)
        self._sync()

    def tick(self, names: Sequence[str]) -> None:
        """Make these the ticked groups."""
        before = settings.load()
        settings.change(ticked=list(names), view=before.view or "reconstruction")
        self.pictures.redraw(reach=bool(set(names) - set(before.ticked)))
        self.masks.redraw_preview()

    @property
    def busy(self) -> bool:
        return bool(self.jobs.names or self.similar.indexing.names)

    def poll(self) -> None:
        """Do a few milliseconds of the work in hand. A failure is raised as an ``InputError``."""
        if slicer.mrmlScene.IsBatchProcessing():
            return
        self._sync()
        views.hold_scale()
        names = self.jobs.names
        try:
            self.jobs.step()
        except InputError:
            self._abandon(names)
            raise
        self.similar.poll()

    def wait(self) -> None:
        self.poll()
        while self.busy:
            time.sleep(0.002)
            self.poll()

    def cancel(self) -> None:
        """Stop the work on the scan. Indexing has its own Cancel."""
        names = self.jobs.names
        self.jobs.stop()
        self._abandon(names)
        self.jobs.report = "Cancelled."

    def close(self) -> None:
        """End the workers. Results stay in the scene."""
        self._forget()
        self.similar.indexing.stop()
        self.match.close()
        segments.end_preview()
        slicer.mrmlScene.RemoveObserver(self._observer)

    def _sync(self) -> None:
        """Catch up with the scene. Every step of a job comes after this, so none can land on the wrong volume."""
        before = self.current.input
        changed = self.current.update()
        volume = self.current.input
        if changed:
            self.jobs.report = ""
            self.similar.forget()
            if volume is None or (before and before.node is volume.node):
                self.pictures.clear()
        if volume:
            nodes.put_under(volume.parent, "picture", "preview")
            self.masks.follow(volume)

    def _choose(self, volume: Any, names: Names, model: str) -> None:
        self.select(volume)
        self.set_model(model)
        description = self.current.require_model()
        groups = description.groups if names is None else description.select(names)
        if groups != tuple(self.current.ticked):
            settings.change(ticked=[group.name for group in groups])
            self.pictures.clear()

    def _abandon(self, jobs: set[str]) -> None:
        """What these jobs would have redrawn no longer matches the panel."""
        if jobs & {"picture", "match", "blend"}:
            self.pictures.clear()
        segments.end_preview()

    def _forget(self) -> None:
        self.current.forget()
        self.masks.forget()
