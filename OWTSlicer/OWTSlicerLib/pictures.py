"""The reconstruction and the residual of the ticked groups, and which view of them is on screen."""

from typing import Any

from vtk.util import numpy_support

from OWTEngine.errors import InputError
from OWTEngine.organs import BACKGROUND
from OWTSlicerLib import nodes, settings, views, volumes
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.match import OpenMatch

VIEWS = ("scan", "reconstruction", "side by side", "residual")


class Pictures:
    def __init__(self, current: CurrentScan, match: OpenMatch) -> None:
        self._current = current
        self._match = match
        self._images: dict[object, tuple[Any, int]] = {}  # the worker's last of each kind, with its time stamp then

    def set_view(self, view: str) -> None:
        """One of ``VIEWS``."""
        if view not in VIEWS:
            raise InputError(f"There is no {view!r} view. Choose from: {', '.join(VIEWS)}.")
        settings.change(view=view)
        self.redraw()

    def redraw(self, reach: bool = False) -> None:
        """With ``reach``, a view whose slice misses the ticked groups moves to them."""
        self._current.require_model()
        if settings.load().view == "scan":
            self.arrange()
        else:
            self._current.jobs.add("picture", self._draw(reach))

    def renew(self) -> None:
        """After a correction. The views stay as they are, since the user may be at work in them."""
        jobs = self._current.jobs
        if not (picture := nodes.find("picture")) or "picture" in jobs.names:
            return
        if views.shows(picture):
            jobs.add("picture", self._draw(reach=False, arrange=False))
        else:  # drawing it after each stroke would hold up the table
            nodes.remove("picture")

    def arrange(self) -> None:
        """Put the chosen view on screen."""
        view = settings.load().view
        volume = self._current.volume
        picture = nodes.find("picture")
        if picture and view == "side by side":
            views.show_linked({views.SCAN: volume, views.BESIDE: picture})
        elif volume:
            views.show(picture if picture and view in ("reconstruction", "residual") else volume)
        self._match.close()

    def leave_match(self) -> None:
        """If a match or another visit is on screen, return to the chosen view."""
        if self._match.opened or views.in_layout(views.BEFORE):
            self.arrange()

    def clear(self) -> None:
        """Take away what was drawn from an earlier scan, model or choice."""
        picture = nodes.find("picture")
        if picture and self._current.volume:
            views.replace(picture, self._current.volume)
        self._match.close()
        views.restore()
        nodes.remove("picture", "preview")
        self._images.clear()
        if settings.load().view not in ("", "scan"):
            settings.change(view="")

    def _draw(self, reach: bool, arrange: bool = True) -> Steps[None]:
        current = self._current
        worker = current.jobs.worker
        volume = yield from current.encoded()
        names = [group.name for group in current.ticked]
        residual = settings.load().view == "residual"
        name, mark = _titles(current, residual)
        current.jobs.doing = "Drawing"
        kind = "residual" if residual else BACKGROUND in names
        image, stamp = self._images.pop(kind, (None, 0))
        intact = bool(image) and image.GetMTime() == stamp
        reply = yield from worker.call("picture", groups=names, residual=residual, whole=not intact)
        if reply["box"]:  # the rest is as it was
            scalars = image.GetPointData().GetScalars()
            yield from worker.receive(numpy_support.vtk_to_numpy(scalars).reshape(reply["shape"])[reply["box"]])
            scalars.Modified()
            image.Modified()
        else:
            image = yield from volumes.receive(worker, reply["shape"], reply["dtype"])
        if not (arrange or nodes.find("picture")):
            return
        node = nodes.volume("picture", name, mark, volume.place(reply["affine"]), reply["window"], saved=True)
        nodes.put_under(volume.parent, "picture")
        node.SetAndObserveImageData(image)
        self._images[kind] = image, image.GetMTime()
        if arrange:
            self.arrange()
        if reach and current.corners:
            boxes = [current.corners[name] for name in names if name in current.corners]
            views.reach([[volume.in_world(corner) for corner in box] for box in boxes])


def _titles(current: CurrentScan, residual: bool) -> tuple[str, str]:
    """The picture's name, and the warning across its views. An organ's lesions go without saying."""
    model = current.require_model()
    ticked = current.ticked
    titles = [group.title for group in ticked if not set(model.hosts(group)) & set(ticked)] or ["no groups"]
    without = [f"without {group.title}" for group in current.left_out]
    kind = f"{nodes.GENERATED} {'residual' if residual else 'reconstruction'}"
    warnings = [] if residual else [f"drawn {text.upper()}" for text in without]
    return f"{kind} ({', '.join(titles + without)})", "\n".join([kind, "not the patient's image", *warnings])
