"""One case of a library beside the scan, with a blend of both between them."""

from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from OWTSlicerLib import nodes, segments, views
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.volumes import InputVolume

type Found = dict[str, Any]  # a match as `search --json` gives it, with its "library"


class OpenMatch:
    """Its nodes are another patient's data, so no scene saves them."""

    def __init__(self, current: CurrentScan) -> None:
        self._current = current
        self.opened: Found | None = None
        self.generated = False  # the open case's scan has gone, so that its organs are drawn from its tokens
        self.weight = 0.5
        self._holder: object = None  # the process that can blend the open match
        self._blend_window = (0.0, 1.0)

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
        reply = yield from worker.call("match", library=found["library"], number=found["id"], organs=organs)
        self._holder = worker.process
        self._blend_window = reply["blend_window"]
        image = vtk.vtkImageData()
        image.SetDimensions(reply["shape"][::-1])
        image.AllocateScalars(numpy_support.get_vtk_array_type(np.dtype(reply["dtype"])), 1)
        yield from worker.receive(numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()))
        blend = yield from worker.call("blend", weight=self.weight)

        node = _match_node(found, reply, volume.node.GetDisplayNode())
        node.SetAndObserveImageData(image)
        centre = volume.in_world(reply["centres"][0])
        _move(node, centre - reply["centres"][1])  # linked views share their position
        self.opened = found
        self.generated = reply["generated"]
        segments.end_preview()
        views.show_linked({views.SCAN: volume.node, views.BLEND: self._draw(volume, blend), views.MATCH: node})
        views.centre(centre)

    def _blend(self) -> Steps[None]:
        jobs = self._current.jobs
        if self.opened and self._holder is not jobs.worker.process:
            yield from self._open(self.opened)
        elif self.opened:
            jobs.doing = "Blending"
            reply = yield from jobs.worker.call("blend", weight=self.weight)
            if self.opened and self._current.input:
                self._draw(self._current.input, reply)

    def _draw(self, volume: InputVolume, blend: dict[str, Any]) -> Any:
        name = f"{nodes.GENERATED} blend"
        mark = f"{name}\nnot a patient's image"
        node = nodes.volume("blend", name, mark, volume.place(blend["affine"]), self._blend_window)
        nodes.put_under(volume.parent, "blend")
        slicer.util.updateVolumeFromArray(node, blend["voxels"])
        return node


def _match_node(found: Found, reply: dict[str, Any], scan_display: Any) -> Any:
    name = mark = f"ANOTHER CASE (#{found['id']})"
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
