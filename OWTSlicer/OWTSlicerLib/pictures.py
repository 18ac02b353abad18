"""The reconstruction and the residual of the ticked groups, and which view of them is on screen."""

import slicer

from OWTEngine.errors import InputError
from OWTSlicerLib import nodes, settings, views
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.match import OpenMatch

VIEWS = ("scan", "reconstruction", "side by side", "residual")


class Pictures:
    def __init__(self, current: CurrentScan, match: OpenMatch) -> None:
        self._current = current
        self._match = match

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
        """If a match is open, return to the chosen view."""
        if self._match.opened:
            self.arrange()

    def clear(self) -> None:
        """Take away what was drawn from an earlier scan, model or choice."""
        picture = nodes.find("picture")
        if picture and self._current.volume:
            views.replace(picture, self._current.volume)
        self._match.close()
        views.restore()
        nodes.remove("picture", "preview")
        if settings.load().view not in ("", "scan"):
            settings.change(view="")

    def _draw(self, reach: bool) -> Steps[None]:
        current = self._current
        volume = yield from current.encoded()
        names = [group.name for group in current.ticked]
        titles = ", ".join(group.title for group in current.ticked) or "no groups"
        residual = settings.load().view == "residual"
        current.jobs.doing = "Drawing"
        reply = yield from current.jobs.worker.call("picture", groups=names, residual=residual)
        kind = f"{nodes.GENERATED} {'residual' if residual else 'reconstruction'}"
        mark = f"{kind}\nnot the patient's image"
        affine = volume.place(reply["affine"])
        node = nodes.volume("picture", f"{kind} ({titles})", mark, affine, reply["window"], saved=True)
        nodes.put_under(volume.parent, "picture")
        slicer.util.updateVolumeFromArray(node, reply["voxels"])
        self.arrange()
        if reach and current.corners:
            boxes = [current.corners[name] for name in names if name in current.corners]
            views.reach([[volume.in_world(corner) for corner in box] for box in boxes])
