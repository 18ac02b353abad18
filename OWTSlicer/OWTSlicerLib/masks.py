"""The ticked organs' masks: as a preview, as segments, and as a table of measurements."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Grid
from OWTEngine.studies.tables import made_by, write_measurements
from OWTSlicerLib import nodes, segments, settings, table, views
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.pictures import Pictures
from OWTSlicerLib.volumes import InputVolume, to_world


class Masks:
    def __init__(self, current: CurrentScan, pictures: Pictures) -> None:
        self._current = current
        self._pictures = pictures
        self._last_seen: dict[str, tuple[object, str | None]] = {}  # by volume's ID: its content and results' parent

    @property
    def segmentation(self) -> Any:
        return segments.find(self._current.volume)

    @property
    def measurements(self) -> list[table.Row]:
        volume = self._current.input
        return table.rows(self.segmentation, volume.growth if volume else 1)

    def choose(self, mask: str, threshold: float | None) -> None:
        """The "direct" or "indirect" mask, at a threshold between 0 and 1, or None for the model's own."""
        self._current.require_model().threshold(mask, threshold)
        settings.change(mask=mask, threshold=threshold)

    def preview(self, mask: str, threshold: float | None) -> None:
        """Choose, and outline the masks that ``start_segmenting`` would now make."""
        self.choose(mask, threshold)
        self._pictures.leave_match()
        segments.start_preview()
        self.redraw_preview()

    def redraw_preview(self) -> None:
        if nodes.find("preview"):
            self._current.jobs.add("preview", self._preview())

    def start_segmenting(self) -> None:
        current = self._current
        current.require_model()
        if not current.organs:
            raise InputError("Tick at least one organ. The background has no segment.")
        chosen = settings.load()
        current.jobs.add("segment", self._segment(current.organs, chosen.mask, chosen.threshold))

    def centre_on(self, organ: str) -> None:
        for row in self.measurements:
            if row["organ"] == organ and row["centre_ras"]:
                views.centre(to_world(self.segmentation, row["centre_ras"]))

    def export(self, path: str | Path) -> None:
        if not self.measurements:
            raise InputError("There are no measurements yet. Segment an organ first.")
        write_measurements(self.measurements, Path(path))

    def follow(self, volume: InputVolume) -> None:
        """Move the volume's segments with it to another transform, or hide them if they no longer fit it."""
        now = (volume.content, volume.parent)
        before = self._last_seen.get(volume.node.GetID())
        self._last_seen[volume.node.GetID()] = now
        if before == now or (node := self.segmentation) is None:
            return
        content, parent = before or now
        # Segments beneath the warp, as a saved scene may hold, were made from the distorted scan.
        if content != volume.content or (volume.warp and node.GetTransformNodeID()):
            segments.release(volume.node)
            self._current.jobs.report = "The scan has changed, so its earlier segments are hidden. Segment it again."
        elif node.GetTransformNodeID() == parent:
            node.SetAndObserveTransformNodeID(volume.parent)

    def forget(self) -> None:
        """The next scene uses the same IDs for other volumes."""
        self._last_seen.clear()

    def _preview(self) -> Steps[None]:
        jobs = self._current.jobs
        volume = yield from self._current.encoded()
        organs = self._current.organs
        chosen = settings.load()
        jobs.doing = "Drawing"
        reply = yield from jobs.worker.call(
            "preview", organs=[organ.name for organ in organs], mask=chosen.mask, threshold=chosen.threshold
        )
        if node := nodes.find("preview"):
            segments.outline(node, organs, reply["masks"], volume.place(reply["affine"]))
            nodes.put_under(volume.parent, "preview")

    def _segment(self, organs: Sequence[Organ], mask: str, threshold: float | None) -> Steps[None]:
        current = self._current
        volume = yield from current.encoded()
        model = current.require_model()
        current.jobs.doing = "Segmenting"
        current.jobs.report = ""
        reply = yield from current.jobs.worker.call(
            "segment", organs=[organ.name for organ in organs], mask=mask, threshold=threshold
        )
        segments.end_preview()
        self._pictures.leave_match()
        grid = Grid(tuple(reply["shape"]), volume.place(reply["affine"]))
        origin = made_by(model, mask, threshold) | {"notes": current.scan_notes}
        edited = []
        for organ, row in zip(organs, reply["rows"], strict=True):
            yield  # one surface at a time
            if row["found"]:
                row["centre_ras"] = volume.place_point(row["centre_ras"]).round(1).tolist()
            if volume.parent:  # the engine's heights are not those that Slicer shows for a transformed scan
                row["stops"] = [stop.partition(" at ")[0] for stop in row["stops"]]
            node = segments.for_results(volume.node, volume.parent, grid)
            edited += segments.put(node, organ, reply["masks"].get(organ.name), grid.affine)
            table.put(node, row | origin)
            if node.GetSegmentation().GetNumberOfSegments():
                node.CreateClosedSurfaceRepresentation()
        views.centre_3d()
        absent = ", ".join(organ.title for organ in organs if organ.name not in reply["masks"])
        sentences = [
            f"Segmented {len(reply['masks'])} of {len(organs)} with {model.name}.",
            absent and f"Not found: {absent}.",
            f"Kept as you edited: {', '.join(edited)}; the new result lies beside it." if edited else "",
        ]
        current.jobs.report = " ".join(filter(None, sentences))
