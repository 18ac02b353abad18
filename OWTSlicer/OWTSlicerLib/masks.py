"""The ticked groups' masks: as a preview, as segments, and as a table of measurements."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.inference.quality import EDITED
from OWTEngine.organs import Organ
from OWTEngine.studies.tables import made_by, scan_columns, write_measurements
from OWTSlicerLib import delivery, nodes, segments, settings, table, views
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.edits import Edits
from OWTSlicerLib.pictures import Pictures
from OWTSlicerLib.volumes import InputVolume, to_world, visit_of


class Masks:
    def __init__(self, current: CurrentScan, pictures: Pictures, edits: Edits) -> None:
        self._current = current
        self._pictures = pictures
        self._edits = edits
        self._last_seen: dict[str, tuple[object, str | None]] = {}  # by volume's ID: its content and results' parent

    @property
    def segmentation(self) -> Any:
        return segments.find(self._current.volume)

    @property
    def rows(self) -> list[table.Row]:
        """One for each group, as far as the edits have been followed."""
        return table.rows(self.segmentation)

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

    def start_segmenting(self, groups: Sequence[Organ] | None = None) -> None:
        """Of these groups, or else the ticked ones."""
        current = self._current
        current.require_model()
        if not (masked := [group for group in (current.ticked if groups is None else groups) if group.label]):
            raise InputError("Tick at least one organ. The background has no segment.")
        chosen = settings.load()
        current.jobs.add("segment", self._segment(masked, chosen.mask, chosen.threshold))

    def start_opening(self, path: str | Path) -> None:
        """Make a mask from a file the scan's segmentation, under its organs' names."""
        self._current.require_model()
        self._current.jobs.add("segment", self._open(str(Path(path).resolve())))

    def centre_on(self, row: table.Row) -> None:
        """The row is an organ's or a lesion's."""
        if row.get("centre_ras"):
            views.centre(to_world(self.segmentation, row["centre_ras"]))

    def start_export(self, path: str | Path) -> None:
        self._current.jobs.add("export", self._export(Path(path)))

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
        groups = [group for group in self._current.ticked if group.label]
        chosen = settings.load()
        jobs.doing = "Drawing"
        reply = yield from jobs.worker.call(
            "preview", organs=[group.name for group in groups], mask=chosen.mask, threshold=chosen.threshold
        )
        if node := nodes.find("preview"):
            segments.outline(node, groups, {name: volume.place_outline(one) for name, one in reply.items()})
            nodes.put_under(volume.parent, "preview")

    def _segment(self, groups: Sequence[Organ], mask: str, threshold: float | None) -> Steps[None]:
        current = self._current
        volume = yield from current.encoded()
        model = current.require_model()
        current.jobs.doing = "Segmenting"
        current.jobs.report = ""
        reply = yield from current.jobs.worker.call(
            "segment", organs=[group.name for group in groups], mask=mask, threshold=threshold
        )
        segments.end_preview()
        self._pictures.leave_match()
        for group, row in zip(groups, reply["rows"], strict=True):
            notices = [model.lesion_notice] if group in model.lesions and model.lesion_notice else []
            row |= made_by(model, mask, threshold) | {"notes": [*current.scan_notes, *notices]}
        kept = yield from delivery.deliver(volume, model, reply)
        views.centre_3d()
        organs = [group for group in groups if group not in model.lesions]
        absent = [organ.title for organ in organs if organ.name not in reply["outlines"]]
        sentences = [
            f"Segmented {len(organs) - len(absent)} of {len(organs)} with {model.name}." if organs else "",
            f"Not found: {', '.join(absent)}." if absent else "",
            f"Kept as you edited: {', '.join(kept)}. Your outline counts until you delete it." if kept else "",
        ]
        current.jobs.report = " ".join(filter(None, sentences))

    def _open(self, path: str) -> Steps[None]:
        current = self._current
        volume = yield from current.held()
        model = current.require_model()
        current.jobs.doing = "Opening the mask"
        reply = yield from current.jobs.worker.call("read_mask", path=path, organs=model.groups[1:])
        own = {"mark": EDITED, "edited": True, "notes": [*current.scan_notes, *reply["notes"]]}
        reply["rows"] = [row | own for row in reply["rows"] if row["found"]]  # a liver's mask is no word on the spleen
        if not reply["rows"]:
            raise InputError("That mask is empty. Choose another.")
        replaced = bool(self.segmentation)
        segments.release(volume.node)
        self._pictures.leave_match()
        yield from delivery.deliver(volume, model, reply)
        table.mark_as_mask(self.segmentation)
        views.centre_3d()
        current.jobs.report = "The mask counts as your outline." + " The earlier segments are hidden." * replaced

    def _export(self, path: Path) -> Steps[None]:
        yield from self._edits.measured()
        current = self._current
        if not (current.input and (rows := self.rows)):
            raise InputError("There are no measurements yet. Segment an organ first.")
        scan = replace(current.input.unwarped, visit=visit_of(current.volume))
        columns = scan_columns(scan, rows, current.model.modality if current.model else None)
        write_measurements([{"scan": current.volume.GetName()} | row | columns for row in table.flat(rows)], path)
