"""One case of a library beside the scan, with a blend of both between them."""

from typing import Any

import numpy as np
import slicer

from OWTSlicerLib import nodes, segments, views, volumes
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan

type Found = dict[str, Any]  # a match as `search --json` gives it, with its "library"


class OpenMatch:
    """Its nodes are another patient's data, so no scene saves them."""

    def __init__(self, current: CurrentScan) -> None:
        self._current = current
        self.opened: Found | None = None
        self.generated = False  # the open case's scan has gone, so that its organs are drawn from its tokens
        self.weight = 0.5

    def open(self, found: Found) -> None:
        self._current.jobs.add("match", self._open(found))

    def set_weight(self, weight: float) -> None:
        """From the scan's organ at 0 to the match's at 1."""
        self.weight = weight
        self._current.jobs.add("blend", self._blend())

    def close(self) -> None:
        views.leave_match()
        self.opened = None
        self.generated = False
        nodes.remove("match", "blend", "alignment")

    def _open(self, found: Found) -> Steps[None]:
        worker = self._current.jobs.worker
        volume = yield from self._current.encoded()
        self._current.jobs.doing = "Opening the match"
        organs = [part["organ"] for part in found["organs"]]
        worker.holds -= {"match", "visit"}  # it lets go of both
        reply = yield from worker.call("match", library=found["library"], number=found["id"], organs=organs)
        worker.holds.add("match")
        image = yield from volumes.receive(worker, reply["shape"], reply["dtype"])
        blend = yield from worker.call("blend", weight=self.weight)

        node = _match_node(found, reply, volume.node.GetDisplayNode())
        node.SetAndObserveImageData(image)
        centre = volume.in_world(reply["centres"][0])
        _move(node, centre - reply["centres"][1])  # linked views share their position
        self.opened = found
        self.generated = reply["generated"]
        segments.end_preview()
        between = volumes.put_blend("blend", "blend", volume, blend)
        views.show_linked({views.SCAN: volume.node, views.BLEND: between, views.MATCH: node})
        views.centre(centre)

    def _blend(self) -> Steps[None]:
        jobs = self._current.jobs
        if self.opened and "match" not in jobs.worker.holds:
            yield from self._open(self.opened)
        elif self.opened:
            jobs.doing = "Blending"
            reply = yield from jobs.worker.call("blend", weight=self.weight)
            if self.opened and self._current.input:
                volumes.put_blend("blend", "blend", self._current.input, reply)


def _match_node(found: Found, reply: dict[str, Any], scan_display: Any) -> Any:
    name = mark = f"ANOTHER {'SCAN OF THIS PATIENT' if found['same_patient'] else 'CASE'} (#{found['id']})"
    window = reply["window"]
    if reply["generated"]:
        mark = f"{name}\n{nodes.GENERATED}"
        name = f"{nodes.GENERATED} organs of {name}"
    elif scan_display and found["modality"] == "CT":
        window = (scan_display.GetWindowLevelMin(), scan_display.GetWindowLevelMax())
    return nodes.volume("match", name, mark, reply["affine"], window)


def _move(node: Any, millimetres: np.ndarray) -> None:
    shift = np.eye(4)
    shift[:3, 3] = millimetres
    alignment = nodes.make("alignment", "vtkMRMLLinearTransformNode", hidden=True)
    alignment.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(shift))
    node.SetAndObserveTransformNodeID(alignment.GetID())
