"""All that the panel does, without the panel.

``segment`` and ``reconstruct`` block until they have a result. The other methods only start work, which ``poll``
carries on a step at a time and ``wait`` sees to its end.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import slicer

from OWTEngine.errors import InputError
from OWTEngine.inference.folder import Description, bundled_names, describe
from OWTEngine.organs import Organ
from OWTEngine.scans.modality import guess_modality
from OWTEngine.studies.tables import write_measurements
from OWTSlicerLib import nodes, segments, settings, views
from OWTSlicerLib.client import Steps
from OWTSlicerLib.jobs import Jobs
from OWTSlicerLib.similar import Similar
from OWTSlicerLib.source import Source, check_scan, is_scan, to_world

VIEWS = ("scan", "reconstruction", "side by side", "residual")
Names = str | Sequence[str] | None


class OWTSlicerLogic:
    def __init__(self) -> None:
        self.jobs = Jobs()
        self.similar = Similar(self)
        self.source: Source | None = None
        self.model: Description | None = None
        self.problem = ""  # why there is no model for the volume
        self.report = ""  # what the last finished work has to say
        self._chosen: str | None = None  # the setting that self.model came from
        self._case: dict[str, Any] | None = None  # what the worker said of the source
        self._holder: object = None  # the process that has the source's tokens
        self._observer = slicer.mrmlScene.AddObserver(slicer.mrmlScene.StartCloseEvent, lambda *_: self._forget())
        views.prepare()

    def segment(
        self, volume: Any, organs: Names = None, model: str = "", mask: str = "direct", threshold: float | None = None
    ) -> Any:
        """Return the segmentation node with the named organs, or all. ``measurements`` then has their numbers."""
        self._choose(volume, organs, model)
        self.require_model().threshold(mask, threshold)
        settings.change(mask=mask, threshold=threshold)
        self.start_segmenting()
        self.wait()
        return self.segmentation

    def reconstruct(self, volume: Any, groups: Names = None, model: str = "") -> Any:
        """Show what the named groups draw, or all, and return that volume node. The next call reuses the node."""
        self._choose(volume, groups, model)
        self.set_view("reconstruction")
        self.wait()
        return nodes.find("picture")

    @property
    def volume(self) -> Any:
        node = settings.parameter_node().GetNodeReference("scan")
        return node if is_scan(node) else None

    @property
    def segmentation(self) -> Any:
        return segments.find(self.volume)

    @property
    def measurements(self) -> list[dict[str, Any]]:
        """A row for each organ that has been segmented: the model's mask, before any editing."""
        return segments.table(self.segmentation)

    @property
    def ticked(self) -> list[Organ]:
        names = settings.load().ticked
        return [group for group in self.model.groups if group.name in names] if self.model else []

    @property
    def organs(self) -> list[Organ]:
        return [group for group in self.ticked if group.label]

    @property
    def found(self) -> set[str] | None:
        """The groups that the scan has; None until it has been encoded."""
        return set(self._case["corners"]) if self._case else None

    @property
    def notes(self) -> list[str]:
        """What the user should know about the scan and the model."""
        if not (self.source and self.model):
            return []
        unmeasured = ", ".join(organ.title for organ in self.model.organs if organ.name in self.model.unmeasured)
        notes = [
            *self.source.notes,
            *(self._case["notes"] if self._case else [self.model.notice]),
            unmeasured and f"This model's accuracy has not been measured for: {unmeasured}.",
        ]
        return list(filter(None, notes))

    @property
    def busy(self) -> bool:
        return bool(self.jobs.names or self.similar.indexing.names)

    def select(self, volume: Any, show: bool = True) -> None:
        """Work on this volume from now on. Unless ``show`` is false, the views turn to it."""
        check_scan(volume)
        if volume is self.volume:
            return
        settings.parameter_node().SetNodeReferenceID("scan", volume.GetID())
        if show:
            views.show(volume, fit=views.on_screen() is not volume)
        self._reset_views()
        segments.show_only(volume)
        self.sync()

    def set_model(self, model: str | Path) -> None:
        """A bundled model's name, a model folder, or "" to go by the scan's modality."""
        if model and model not in bundled_names():
            model = describe(model).folder.resolve()
        if str(model) != settings.load().model:
            settings.change(model=str(model), threshold=None)
            self.sync()

    def tick(self, names: Sequence[str]) -> None:
        """Make these the ticked groups."""
        before = settings.load()
        settings.change(ticked=list(names), view=before.view or "reconstruction")
        self._redraw(reach=bool(set(names) - set(before.ticked)))
        if nodes.find("preview"):
            self.jobs.add("preview", self._preview())

    def set_view(self, view: str) -> None:
        if view not in VIEWS:
            raise InputError(f"There is no {view!r} view. Choose from: {', '.join(VIEWS)}.")
        settings.change(view=view)
        self._redraw()

    def set_mask(self, mask: str, threshold: float | None) -> None:
        """Preview the masks that ``start_segmenting`` would now make."""
        self.require_model().threshold(mask, threshold)
        settings.change(mask=mask, threshold=threshold)
        if self.similar.opened:
            self.arrange()
        segments.start_preview()
        self.jobs.add("preview", self._preview())

    def end_preview(self) -> None:
        nodes.remove("preview")

    def start_segmenting(self) -> None:
        self.require_model()
        if not self.organs:
            raise InputError("Tick at least one organ. The background has no segment.")
        chosen = settings.load()
        self.jobs.add("segment", self._segment(self.organs, chosen.mask, chosen.threshold))

    def centre_on(self, organ: str) -> None:
        for row in self.measurements:
            if row["organ"] == organ and row["found"]:
                views.centre(to_world(self.segmentation, row["centre_ras"]))

    def export(self, path: str | Path) -> None:
        """Write the measurements as CSV, or as JSON if the name ends so."""
        if not self.measurements:
            raise InputError("There are no measurements yet. Segment an organ first.")
        write_measurements(self.measurements, Path(path))

    def poll(self) -> None:
        """Do a few milliseconds of the work in hand. A failure is raised as an ``InputError``."""
        if slicer.mrmlScene.IsBatchProcessing():
            return
        self.sync()
        views.hold_scale()
        names = self.jobs.names
        try:
            self.jobs.step()
        except Exception:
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
        self.report = "Cancelled."

    def close(self) -> None:
        """End the workers. Results stay in the scene."""
        self._forget()
        self.similar.indexing.stop()
        self.similar.close_match()
        self.end_preview()
        slicer.mrmlScene.RemoveObserver(self._observer)

    def sync(self) -> None:
        """Catch up with the scene. Every step of a job comes after this, so none can land on the wrong volume."""
        volume, chosen, before = self.volume, settings.load().model, self.source
        source = Source.of(volume) if volume else None
        if volume:
            nodes.follow(volume, "picture", "preview")
        if (source, chosen) == (before, self._chosen):
            return
        same_node = bool(source and before and source.node is before.node)
        if before and (self.jobs.names or source is None):
            self.jobs.stop()
        self.source, self._chosen, self._case, self.report = source, chosen, None, ""
        self.similar.forget()
        self.model, self.problem = _model_for(source, chosen) if source else (None, "")
        if source is None or same_node:
            self._reset_views()
        if source and before and same_node and source.content != before.content and self.segmentation:
            segments.release(volume)
            self.report = "The scan has changed, so its earlier segments are hidden. Segment it again."

    def require_model(self) -> Description:
        if self.model is None:
            raise InputError(self.problem or "Choose an input volume.")
        return self.model

    def encoded(self) -> Steps[Source]:
        """The first step of any job that needs the tokens."""
        self.require_model()
        source, worker = self.source, self.jobs.worker
        assert source
        if self._case is None or self._holder is not worker.process:
            self.jobs.doing, self._case, scan = "Encoding the scan", None, source.scan
            yield from worker.send(scan.voxels)
            self._case = yield from worker.call(
                "open",
                shape=scan.voxels.shape,
                dtype=scan.voxels.dtype.name,
                affine=scan.affine.tolist(),
                modality=scan.modality,
                model=self._chosen or None,
            )
            self._holder = worker.process
        return source

    def arrange(self) -> None:
        """Put the chosen view on screen."""
        view, volume, picture = settings.load().view, self.volume, nodes.find("picture")
        if picture and view == "side by side":
            views.show_linked({views.SCAN: volume, views.BESIDE: picture})
        elif volume:
            views.show(picture if picture and view in ("reconstruction", "residual") else volume)
        self.similar.close_match()

    def _choose(self, volume: Any, names: Names, model: str) -> None:
        self.select(volume)
        self.set_model(model)
        self.sync()
        description = self.require_model()
        groups = description.groups if names is None else description.select(names)
        if groups != tuple(self.ticked):
            settings.change(ticked=[group.name for group in groups])
            self._reset_views()

    def _redraw(self, reach: bool = False) -> None:
        self.require_model()
        if settings.load().view == "scan":
            self.arrange()
        else:
            self.jobs.add("picture", self._draw(reach))

    def _reset_views(self) -> None:
        """Take away what was drawn from an earlier scan, model or choice."""
        picture, volume = nodes.find("picture"), self.volume
        if volume and picture:
            views.replace(picture, volume)
        self.similar.close_match()
        views.restore()
        nodes.remove("picture", "preview")
        if settings.load().view not in ("", "scan"):
            settings.change(view="")

    def _abandon(self, jobs: set[str]) -> None:
        """What these jobs would have redrawn no longer matches the panel."""
        if jobs & {"picture", "match", "blend"}:
            self._reset_views()
        self.end_preview()

    def _forget(self) -> None:
        self.jobs.stop()
        self.source = self._chosen = None  # so that sync() starts afresh

    def _draw(self, reach: bool) -> Steps[None]:
        source = yield from self.encoded()
        groups, residual = self.ticked, settings.load().view == "residual"
        self.jobs.doing = "Drawing"
        reply = yield from self.jobs.worker.call("picture", groups=[group.name for group in groups], residual=residual)
        kind, titles = "residual" if residual else "reconstruction", ", ".join(group.title for group in groups)
        name, mark = f"{nodes.GENERATED} {kind} ({titles or 'no groups'})", f"{nodes.GENERATED} {kind}"
        mark += "\nnot the patient's image"
        node = nodes.volume("picture", name, mark, source.back @ reply["affine"], reply["window"], saved=True)
        nodes.follow(source.node, "picture")
        slicer.util.updateVolumeFromArray(node, reply["voxels"])
        self.arrange()
        if reach and self._case:
            boxes = [self._case["corners"].get(group.name, ()) for group in groups]
            views.reach([[to_world(source.node, source.to_own(point)) for point in box] for box in boxes if len(box)])

    def _preview(self) -> Steps[None]:
        source = yield from self.encoded()
        organs, chosen = self.organs, settings.load()
        self.jobs.doing = "Drawing"
        reply = yield from self.jobs.worker.call(
            "preview", organs=[organ.name for organ in organs], mask=chosen.mask, threshold=chosen.threshold
        )
        if node := nodes.find("preview"):
            segments.outline(node, organs, reply["masks"], source.back @ reply["affine"])
            nodes.follow(source.node, "preview")

    def _segment(self, organs: Sequence[Organ], mask: str, threshold: float | None) -> Steps[None]:
        source = yield from self.encoded()
        model, self.jobs.doing, self.report = self.require_model(), "Segmenting", ""
        reply = yield from self.jobs.worker.call(
            "segment", organs=[organ.name for organ in organs], mask=mask, threshold=threshold
        )
        self.end_preview()
        if self.similar.opened:
            self.arrange()
        method, edited = {"model": model.name, "mask": mask, "threshold": model.threshold(mask, threshold)}, []
        for organ, row in zip(organs, reply["rows"], strict=True):
            yield  # one surface at a time
            if row["found"]:
                row["centre_ras"] = source.to_own(row["centre_ras"]).round(1).tolist()
            node = segments.for_results(source.node)
            edited += segments.put(node, organ, reply["masks"].get(organ.name), source.affine, row | method)
            if node.GetSegmentation().GetNumberOfSegments():
                node.CreateClosedSurfaceRepresentation()
        views.centre_3d()
        absent = ", ".join(organ.title for organ in organs if organ.name not in reply["masks"])
        sentences = [
            f"Segmented {len(reply['masks'])} of {len(organs)} with {model.name}.",
            absent and f"Not found: {absent}.",
            f"Kept as you edited: {', '.join(edited)}; the new result lies beside it." if edited else "",
        ]
        self.report = " ".join(filter(None, sentences))


def _model_for(source: Source, chosen: str) -> tuple[Description | None, str]:
    try:
        return describe(chosen or guess_modality(source.scan).lower()), ""
    except InputError as error:
        return None, str(error)
