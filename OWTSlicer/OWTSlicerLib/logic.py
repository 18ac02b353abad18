"""All that the panel does, without the panel: its parts, and what keeps them in step with the scene.

``segment`` and ``reconstruct`` block until they have a result. The other methods, here and in the parts, only start
work, which ``poll`` carries on a step at a time and ``wait`` sees to its end.
"""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import slicer

from OWTEngine.errors import InputError
from OWTEngine.inference.folder import bundled_names, describe
from OWTEngine.organs import Organ
from OWTSlicerLib import nodes, segments, settings, table, views
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.edits import Edits
from OWTSlicerLib.follow_up import FollowUp
from OWTSlicerLib.jobs import Jobs
from OWTSlicerLib.masks import Masks
from OWTSlicerLib.match import OpenMatch
from OWTSlicerLib.pictures import Pictures
from OWTSlicerLib.review import Review
from OWTSlicerLib.similar import Similar
from OWTSlicerLib.volumes import check_scan

type Names = str | Sequence[str] | None  # in a list or between commas; None for all


class OWTSlicerLogic:
    def __init__(self) -> None:
        self.jobs = Jobs()
        self.current = CurrentScan(self.jobs)
        self.match = OpenMatch(self.current)
        self.pictures = Pictures(self.current, self.match)
        self.edits = Edits(self.current)
        self.masks = Masks(self.current, self.pictures, self.edits)
        self.similar = Similar(self.current, self.match)
        self.review = Review(self.current, self.select)
        self.follow_up = FollowUp(self.current, self.pictures)
        self.edits.followers += [self.follow_up.renew, self.pictures.renew, self.similar.renew]
        self._observer = slicer.mrmlScene.AddObserver(slicer.mrmlScene.StartCloseEvent, lambda *_: self._forget())
        views.prepare()

    def segment(
        self, volume: Any, organs: Names = None, model: str = "", mask: str = "direct", threshold: float | None = None
    ) -> Any:
        """Return the segmentation node with the named organs. ``measurements`` then has their numbers.

        ``model`` is as for ``set_model``; ``organs``, ``mask`` and ``threshold`` are as for ``OWTEngine.segment``.
        """
        groups = self._choose(volume, organs, model)
        self.masks.choose(mask, threshold)
        self.masks.start_segmenting(groups)
        self.wait()
        return self.masks.segmentation

    def reconstruct(self, volume: Any, groups: Names = None, model: str = "", without: Names = ()) -> Any:
        """Show what the named groups draw, and return that volume node. The next call reuses the node.

        An organ is drawn with its lesions, unless ``without`` names them.
        """
        self._choose(volume, groups, model, without)
        self.pictures.set_view("reconstruction")
        self.wait()
        return nodes.find("picture")

    @property
    def measurements(self) -> list[dict[str, Any]]:
        """A row for each organ of the current scan that has been segmented, and for each lesion, as edited."""
        self.edits.start()
        self.wait("edits")
        return table.flat(self.masks.rows)

    def export(self, path: str | Path) -> None:
        """Write the measurements as CSV, or as JSON if the name ends so."""
        self.masks.start_export(path)
        self.wait("export")

    def select(self, volume: Any, show: bool = True) -> None:
        """Work on this volume from now on. Unless ``show`` is false, the views turn to it."""
        check_scan(volume)
        if volume is self.current.volume:
            return
        settings.parameter_node().SetNodeReferenceID("scan", volume.GetID())
        settings.change(without=[])  # the next patient's lesions are never hidden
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

    def tick(self, names: Sequence[str], without: Sequence[str] = ()) -> None:
        """Make these the ticked groups. An organ's lesions are ticked with it, unless they are among ``without``."""
        before = settings.load()
        settings.change(ticked=list(names), without=list(without))
        if self.follow_up.shown:
            self.follow_up.align_on([name for name in names if name not in before.ticked] or names)
            return
        settings.change(view=before.view or "reconstruction")
        self.pictures.redraw(reach=bool(set(names) - set(before.ticked)))
        self.masks.redraw_preview()

    @property
    def busy(self) -> bool:
        return bool(self.jobs.names or self.review.jobs.names or self.similar.indexing.names)

    def poll(self) -> None:
        """Do a few milliseconds of the work in hand. A failure is raised as an ``InputError``."""
        if slicer.mrmlScene.IsBatchProcessing():
            return
        views.hold_scale()
        self.review.poll()
        self._sync()
        names = self.jobs.names
        try:
            self.jobs.step()
        except InputError:
            self._abandon(names)
            raise
        self.edits.poll()
        self.similar.poll()

    def wait(self, job: str = "") -> None:
        """Block until all work is done, or only the job of that name."""
        self.poll()
        while job in self.jobs.names if job else self.busy:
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
        self.review.jobs.stop()
        self.similar.indexing.stop()
        self.match.close()
        self.follow_up.close()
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
            self.follow_up.close()
            if volume is None or (before and before.node is volume.node):
                self.pictures.clear()
        self.follow_up.poll()
        if volume:
            nodes.put_under(volume.parent, "picture", "preview")
            self.masks.follow(volume)

    def _choose(self, volume: Any, names: Names, model: str, without: Names = ()) -> list[Organ]:
        self.select(volume)
        self.set_model(model)
        description = self.current.require_model()
        left_out = description.select(without or ())
        groups = [group for group in description.select("all" if names is None else names) if group not in left_out]
        before = self.current.ticked
        settings.change(ticked=[group.name for group in groups], without=[group.name for group in left_out])
        if self.current.ticked != before:
            self.pictures.clear()
        return groups

    def _abandon(self, jobs: set[str]) -> None:
        """What these jobs would have redrawn no longer matches the panel."""
        if jobs & {"picture", "match", "blend"}:
            self.pictures.clear()
        segments.end_preview()

    def _forget(self) -> None:
        try:
            self.review.leave()
        except InputError as error:  # nothing can catch it in an observer
            logging.error("The last edit of the reviewed case was not saved.")  # the cause may name a patient's file
            self.review.notes = [f"The last edit was not saved. {error}"]
        self.current.forget()
        self.masks.forget()
