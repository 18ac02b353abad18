"""Make the user's corrections count: in the table, and in whatever was drawn or found from the tokens."""

from collections.abc import Callable

from OWTEngine.inference.quality import EDITED
from OWTEngine.worker.outlines import Drawing
from OWTSlicerLib import drawing, segments, table
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.volumes import InputVolume


class Edits:
    def __init__(self, current: CurrentScan) -> None:
        self._current = current
        self._seen: object = None
        self.followers: list[Callable[[], object]] = []  # each starts to renew what it shows

    def poll(self) -> None:
        """Start on any change to the segments. After a failure, that waits for the next change."""
        jobs = self._current.jobs
        node = segments.find(self._current.volume)
        if "segment" not in jobs.names and (now := node and segments.state(node)) != self._seen:
            self._seen = now
            if node:
                self.start()

    def start(self) -> None:
        self._current.jobs.add("edits", self.measured())

    def measured(self) -> Steps[None]:
        """The first step of any job that needs the table to be true."""
        current = self._current
        if not (volume := current.input) or not (node := segments.find(volume.node)) or not segments.holds_voxels(node):
            return
        drawn = yield from drawing.read(node, current.model)
        present = {group.name for group in drawn.parts}
        table.set_deleted(node, {row["organ"] for row in table.as_made(node) if row["found"]} - present)
        corrections = drawn.corrections()
        digest = corrections.digest
        if digest == table.measured_for(node):
            return
        rows = []
        if digest:
            table.set_edits(node, _volumes(corrections, volume), None)
            yield from current.held()
            current.jobs.doing = "Measuring your edit"
            rows = yield from current.jobs.worker.call("measure", drawing=corrections)
        table.set_edits(node, [volume.place_row(row) for row in rows], digest)
        for follower in self.followers if current.takes_outlines else ():
            follower()


def _volumes(corrections: Drawing, volume: InputVolume) -> list[table.Row]:
    """Until the worker answers, and if it never does: no number of the model's mask stands for an edited one."""
    rows: list[table.Row] = []
    for group in corrections.edited:
        outlines = [part.outline for part in corrections.parts[group] if part.outline]
        millilitres = round(volume.growth * sum(outline.volume_ml for outline in outlines), 1)
        row = {"organ": group.name, "label": group.label, "found": bool(outlines), "volume_ml": millilitres}
        row |= {"mark": EDITED, "edited": True}
        lesions: dict[str, object] = {"lesions": [], "percent_of_organ": None} if group in corrections.hosts else {}
        rows.append(row | lesions)
    return rows
