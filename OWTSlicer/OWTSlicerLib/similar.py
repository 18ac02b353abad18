"""A library of cases: add scans to it, find similar organs in it, and put one of its cases beside the scan."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from OWTEngine.errors import InputError
from OWTSlicerLib import nodes, settings, views
from OWTSlicerLib.client import Steps
from OWTSlicerLib.jobs import Jobs
from OWTSlicerLib.source import to_world

if TYPE_CHECKING:
    from OWTSlicerLib.logic import OWTSlicerLogic

_ROLES = ("match", "blend", "alignment")


class Similar:
    """Another patient's data never enters a saved scene: neither the list of matches nor the open one."""

    def __init__(self, logic: "OWTSlicerLogic") -> None:
        self._logic = logic
        self.indexing = Jobs()  # with a worker of its own, since it may take hours
        self.status = ""  # about the library
        self.failures: dict[str, str] = {}  # of the last indexing: path and reason
        self.matches: list[dict[str, Any]] = []  # best first
        self.opened: dict[str, Any] | None = None
        self.weight = 0.5
        self._searched: tuple[str, list[str]] = ("", [])  # the library and the organs of the matches
        self._holder: object = None  # the process that can blend the open match
        self._window = (0.0, 1.0)  # of the blend

    def use_library(self, folder: str | Path) -> None:
        """An existing library, or a new or empty folder for one."""
        folder = Path(folder).resolve()
        if folder.is_dir() and any(not child.name.startswith(".") for child in folder.iterdir()):
            self._logic.jobs.add("library", self._check(str(folder)))
        else:
            self._use(str(folder), "A new library. Add scans to it.")

    def start_indexing(self, path: str | Path) -> None:
        """Add the scans in a file or a folder tree. A model that the user has chosen starts a new library."""
        library, chosen = self._library(), settings.load().model
        new = not any(Path(library).glob("[!.]*"))
        self.indexing.add("index", self._index(library, str(Path(path).resolve()), chosen if new and chosen else None))

    def cancel_indexing(self) -> None:
        self.indexing.stop()
        self.status = "Cancelled. Finished cases are kept; add the same folder again to carry on."

    def start_search(self, top: int = 8) -> None:
        """Fill ``matches`` with the cases whose ticked organs are most like the scan's."""
        self._logic.require_model()
        if not self._logic.organs:
            raise InputError("Tick at least one organ to compare.")
        self._logic.jobs.add("search", self._search(self._library(), [o.name for o in self._logic.organs], top))

    def open_match(self, index: int) -> None:
        self._logic.jobs.add("match", self._open(self.matches[index]))

    def set_weight(self, weight: float) -> None:
        """From the scan's organ at 0 to the open match's at 1."""
        self.weight = weight
        self._logic.jobs.add("blend", self._blend())

    def close_match(self) -> None:
        views.leave_match()
        self.opened = None
        nodes.remove(*_ROLES)

    def forget(self) -> None:
        """Matches belong to one scan and one model."""
        if self.matches:
            self.status = ""
        self.matches = []
        self.close_match()

    def poll(self) -> None:
        try:
            self.indexing.step()
        finally:
            if not self.indexing.names:
                self.indexing.stop()

    def _library(self) -> str:
        if not (library := settings.load().library):
            raise InputError("Choose a library first.")
        return library

    def _use(self, library: str, status: str) -> None:
        settings.change(library=library)
        self.status, self.failures, self.matches = status, {}, []
        self.close_match()

    def _check(self, library: str) -> Steps[None]:
        self._logic.jobs.doing = "Opening the library"
        count = yield from self._logic.jobs.worker.call("count", library=library)
        self._use(library, f"Cases in the library: {count}.")

    def _index(self, library: str, path: str, model: str | None) -> Steps[None]:
        self.indexing.doing, self.status, self.failures = "Adding scans", "", {}
        report = yield from self.indexing.worker.call("index", library=library, path=path, model=model)
        self.failures, held = report["failures"], report["unchanged"] + report["duplicates"]
        self.status = (
            f"{report['added']} added, {held} already there, {len(self.failures)} unreadable. "
            f"Cases in the library: {report['count']}."
        )

    def _search(self, library: str, wanted: Sequence[str], top: int) -> Steps[None]:
        logic = self._logic
        yield from logic.encoded()
        logic.jobs.doing, self.matches = "Searching", []
        self.close_match()
        # With "All" ticked, an organ that is out of view should not stop the search.
        organs = [name for name in wanted if name in (logic.found or ())] or list(wanted)
        self.matches = yield from logic.jobs.worker.call("search", library=library, organs=organs, top=top)
        self._searched, titles = (library, organs), ", ".join(organs).replace("_", " ")
        self.status = f"Nearest cases by: {titles}." if self.matches else f"No other case shows: {titles}."

    def _open(self, match: dict[str, Any]) -> Steps[None]:
        logic, worker, (library, organs) = self._logic, self._logic.jobs.worker, self._searched
        source = yield from logic.encoded()
        logic.jobs.doing = "Opening the match"
        reply = yield from worker.call("match", library=library, number=match["id"], organs=organs)
        self._holder, self._window = worker.process, reply["blend_window"]
        image = vtk.vtkImageData()
        image.SetDimensions(reply["shape"][::-1])
        image.AllocateScalars(numpy_support.get_vtk_array_type(np.dtype(reply["dtype"])), 1)
        yield from worker.receive(numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()))
        blend = yield from worker.call("blend", library=library, weight=self.weight)

        name = mark = f"ANOTHER CASE (#{match['id']})"
        window, display = reply["window"], source.node.GetDisplayNode()
        if reply["generated"]:
            name, mark = f"{nodes.GENERATED} organs of {name}", f"{name}\n{nodes.GENERATED}"
            self.status = "This case's scan has moved or changed, so its organs are drawn from the stored tokens."
        elif display and match["modality"] == "CT":
            window = display.GetWindowLevelMin(), display.GetWindowLevelMax()
        node = nodes.volume("match", name, mark, reply["affine"], window)
        node.SetAndObserveImageData(image)
        # Linked views share their position, so the match is moved to where the scan's organ is.
        centre, shift = to_world(source.node, source.to_own(reply["centres"][0])), np.eye(4)
        shift[:3, 3] = centre - reply["centres"][1]
        alignment = nodes.make("alignment", "vtkMRMLLinearTransformNode", hidden=True)
        alignment.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(shift))
        node.SetAndObserveTransformNodeID(alignment.GetID())
        self.opened = match
        logic.end_preview()
        views.show_linked({views.SCAN: source.node, views.BLEND: self._draw(blend), views.MATCH: node})
        views.centre(centre)

    def _blend(self) -> Steps[None]:
        worker = self._logic.jobs.worker
        if self.opened and self._holder is not worker.process:
            yield from self._open(self.opened)
        elif self.opened:
            self._logic.jobs.doing = "Blending"
            reply = yield from worker.call("blend", library=self._searched[0], weight=self.weight)
            if self.opened:
                self._draw(reply)

    def _draw(self, blend: dict[str, Any]) -> Any:
        source, name = self._logic.source, f"{nodes.GENERATED} blend"
        assert source
        node = nodes.volume(
            "blend", name, f"{name}\nnot a patient's image", source.back @ blend["affine"], self._window
        )
        nodes.follow(source.node, "blend")
        slicer.util.updateVolumeFromArray(node, blend["voxels"])
        return node
