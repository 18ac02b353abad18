"""Another visit beside the scan, aligned on one organ, with a blend of both between them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from OWTEngine.errors import InputError
from OWTSlicerLib import nodes, segments, views, volumes
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.match import Found
from OWTSlicerLib.pictures import Pictures
from OWTSlicerLib.volumes import InputVolume

_OTHER = "visit"
_OUTLINES = ("own outlines", "visit outlines")
_ROLES = (_OTHER, "visit blend", *_OUTLINES, "visit alignment")


class FollowUp:
    """No scene saves its nodes, and the user's volumes and their transforms stay as they are."""

    def __init__(self, current: CurrentScan, pictures: Pictures) -> None:
        self._current = current
        self._pictures = pictures
        self.reply: dict[str, Any] | None = None  # the worker's, while a comparison is open
        self.row = 0  # of the reply: the one that the visits are aligned on
        self.weight = 0.5
        self._other: InputVolume | Found | None = None

    @property
    def result(self) -> dict[str, Any] | None:
        """As ``OWTEngine compare --json`` prints it."""
        return self.reply and self.reply["result"]

    @property
    def shown(self) -> bool:
        return bool(self.reply) and views.in_layout(views.BEFORE)

    @property
    def other_name(self) -> str:
        other = self._other
        return other.node.GetName() if isinstance(other, InputVolume) else f"case #{other['id']}" if other else ""

    @property
    def blends(self) -> bool:
        return bool(self.reply and self.reply["blends"] and self.reply["rows"][self.row]["in_both"])

    def start(self, other: Any) -> None:
        """Compare the scan with a volume node, or with one of a search's matches."""
        self._current.require_model()
        if not isinstance(other, dict):
            volumes.check_scan(other)
            if other is self._current.volume:
                raise InputError("That is the input volume itself. Choose another visit.")
            other = InputVolume.of(other)
        self._current.jobs.add("compare", self._open(other))

    def swap(self) -> None:
        """The earlier visit becomes the later."""
        if self.reply:
            self._current.jobs.add("compare", self._again(not self.reply["own_first"], show=True))

    def renew(self) -> None:
        """After a correction of the scan's segments."""
        if self.reply and "compare" not in self._current.jobs.names:
            self._current.jobs.add("compare", self._again(self.reply["own_first"], show=False))

    def go_to(self, row: int) -> None:
        """Align on that row's organ or lesion, and centre both visits on it."""
        self._current.jobs.add("visit", self._show(row))

    def align_on(self, organs: Sequence[str]) -> None:
        """On the first of them that both visits show, if any."""
        if (row := self._row_of(organs)) is not None:
            self.go_to(row)

    def set_weight(self, weight: float) -> None:
        """From the earlier visit at 0 to the later at 1."""
        self.weight = weight
        self._current.jobs.add("visit blend", self._blend())

    def save(self, folder: str | Path) -> None:
        """Write the page and the table, as the command's ``-o`` does."""
        self._current.jobs.add("visit page", self._save(str(Path(folder).resolve())))

    def poll(self) -> None:
        """Numbers must not outlive the volume that they are of."""
        other = self._other
        if isinstance(other, InputVolume):
            node = other.node
            if not (node.GetScene() and volumes.is_scan(node) and InputVolume.of(node).content == other.content):
                self.close()

    def close(self) -> None:
        if views.in_layout(views.BEFORE):
            views.restore()
        self.reply = self._other = None
        nodes.remove(*_ROLES)

    def _row_of(self, organs: Sequence[str]) -> int | None:
        rows = self.reply["rows"] if self.reply else []
        return next(
            (n for name in organs for n, row in enumerate(rows) if row["organ"] == name and row["in_both"]), None
        )

    def _open(self, other: InputVolume | Found) -> Steps[None]:
        self.close()
        self._other = other
        self._current.jobs.worker.holds.discard("visit")
        yield from self._again(None, show=False)
        if self.reply:
            organs = [*self._current.organs, *self._current.require_model().organs]
            yield from self._show(self._row_of([organ.name for organ in organs]) or 0)

    def _again(self, own_first: bool | None, show: bool) -> Steps[None]:
        current = self._current
        worker = current.jobs.worker
        volume = yield from current.encoded()
        if (other := self._other) is None:
            return
        current.jobs.doing = "Comparing"
        picture = None
        if "visit" not in worker.holds:
            picture = yield from self._hand_over(other)
            worker.holds.add("visit")
        reply = yield from worker.call("compare.run", visit=volumes.visit_of(volume.node), own_first=own_first)
        if self._other is not other:
            return
        old = self.reply and self.reply["rows"][self.row]["organ"]
        self.reply = reply
        self.row = self._row_of([old or ""]) or 0
        if picture:
            self._add_volume(volume, *picture)
        self._add_outlines(volume)
        if show or self.shown:
            yield from self._show(self.row, centre=show)

    def _hand_over(self, other: InputVolume | Found) -> Steps[tuple[Any, np.ndarray, bool]]:
        """Returns the other visit's image, its matrix, and whether a model drew it."""
        worker = self._current.jobs.worker
        worker.holds.discard("match")
        yield from worker.call("make_room")
        if not isinstance(other, InputVolume):
            reply = yield from worker.call("compare.take_match", library=other["library"], number=other["id"])
            image = yield from volumes.receive(worker, reply["shape"], reply["dtype"])
            return image, reply["affine"], reply["generated"]
        scan = other.scan()
        sent = yield from volumes.send(worker, scan)
        yield from worker.call("compare.take_volume", **sent, visit=volumes.visit_of(other.node))
        return scan.voxels if other.warp else other.node.GetImageData(), scan.affine, False

    def _add_volume(self, volume: InputVolume, image: Any, affine: np.ndarray, generated: bool) -> None:
        assert self.reply
        display = volume.node.GetDisplayNode()
        window = self.reply["window"]
        if display and self.reply["same_scale"] and not generated:
            window = (display.GetWindowLevelMin(), display.GetWindowLevelMax())
        stranger = self.reply["result"]["same_person"] is False
        mark = ("ANOTHER PERSON?" if stranger else "OTHER VISIT") + f"\n{nodes.GENERATED}" * generated
        node = nodes.volume(_OTHER, f"{self.other_name} (aligned by OWT)", mark, affine, window)
        if isinstance(image, np.ndarray):
            slicer.util.updateVolumeFromArray(node, image)
        else:
            node.SetAndObserveImageData(image)

    def _add_outlines(self, volume: InputVolume) -> None:
        assert self.reply
        own, other = (dict(side) for side in self.reply["outlines"])
        own = {group: volume.place_outline(outline) for group, outline in own.items()}
        for role, outlines in zip(_OUTLINES, (own, other), strict=True):
            node = nodes.make(role, "vtkMRMLSegmentationNode", hidden=True)
            display = node.GetDisplayNode()
            display.SetVisibility(display.GetNumberOfViewNodeIDs() > 0)  # until then it would be in every view
            display.SetVisibility2DFill(False)
            display.SetSliceIntersectionThickness(2)
            segments.outline(node, list(outlines), {group.name: outline for group, outline in outlines.items()})

    def _show(self, number: int, centre: bool = True) -> Steps[None]:
        volume = self._current.input
        if not (self.reply and volume and number < len(self.reply["rows"])):
            return
        self.row = number
        yield from self._blend()
        if not self.reply:
            return
        row = self.reply["rows"][self.row]
        alignment = nodes.make("visit alignment", "vtkMRMLLinearTransformNode", hidden=True)
        alignment.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(volume.place(row["matrix"])))
        nodes.put_under(volume.parent, "visit alignment", _OUTLINES[0])
        nodes.put_under(alignment.GetID(), _OTHER, _OUTLINES[1])

        if not self.shown:
            self._pictures.clear()
        names = (views.BEFORE, views.AFTER)[:: 1 if self.reply["own_first"] else -1]
        shown = dict(zip(names, (volume.node, nodes.find(_OTHER)), strict=True))
        if self.reply["blends"]:
            shown[views.BETWEEN] = nodes.find("visit blend") if self.blends else None
        views.show_linked({name: shown[name] for name in views.VISITS if name in shown}, volume.node)
        for role, name in zip(_OUTLINES, names, strict=True):
            if node := nodes.find(role):
                views.show_only_in(node.GetDisplayNode(), name)
        if centre:
            views.centre(volume.in_world(row["centre"]))

    def _ready(self) -> Steps[None]:
        """The worker forgets the comparison when it is cancelled, or opens a match."""
        if self.reply and "visit" not in self._current.jobs.worker.holds:
            yield from self._again(self.reply["own_first"], show=False)

    def _blend(self) -> Steps[None]:
        yield from self._ready()
        if not (self.reply and self.blends):
            return
        jobs = self._current.jobs
        jobs.doing = "Blending"
        blend = yield from jobs.worker.call(
            "compare.blend", organ=self.reply["rows"][self.row]["organ"], weight=self.weight
        )
        if self.reply and (volume := self._current.input):
            volumes.put_blend("visit blend", "blend of two visits", volume, blend)

    def _save(self, folder: str) -> Steps[None]:
        yield from self._ready()
        if self.reply:
            jobs = self._current.jobs
            jobs.doing = "Writing the page"
            page = yield from jobs.worker.call("compare.save", folder=folder)
            jobs.report = f"Wrote {page}, with the table beside it."
