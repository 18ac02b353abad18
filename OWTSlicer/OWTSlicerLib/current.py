"""The scan that the user is working on: its volume, its model, the ticked groups, and its tokens in the worker."""

from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.inference.folder import Description, describe
from OWTEngine.organs import Organ
from OWTEngine.scans.modality import guess_modality
from OWTSlicerLib import drawing, segments, settings, volumes
from OWTSlicerLib.client import Steps
from OWTSlicerLib.jobs import Jobs
from OWTSlicerLib.volumes import InputVolume, is_scan

_NO_OUTLINES = "This model takes no outline: your edits change the table, but no picture, match or comparison."


class CurrentScan:
    def __init__(self, jobs: Jobs) -> None:
        self.jobs = jobs
        self.input: InputVolume | None = None
        self.model: Description | None = None
        self.problem = ""  # why there is no model for the volume
        self.corners: dict[str, Any] | None = None  # of each group that the scan has; None until it is encoded
        self._encoding_notes: list[str] = []
        self._model_setting: str | None = None  # the one that self.model came from
        self._corrected = ""  # the digest of the corrections that its tokens have

    @property
    def volume(self) -> Any:
        node = settings.parameter_node().GetNodeReference("scan")
        return node if is_scan(node) else None

    @property
    def ticked(self) -> list[Organ]:
        """An organ's lesions are ticked with it, unless the user has unticked them."""
        if self.model is None:
            return []
        chosen = settings.load()
        names = {*chosen.ticked, *(group.name for group in self._hosted(chosen.ticked))} - {*chosen.without}
        return [group for group in self.model.groups if group.name in names]

    @property
    def left_out(self) -> list[Organ]:
        """The lesion groups that a ticked organ is drawn without."""
        return [group for group in self._hosted(settings.load().ticked) if group not in self.ticked]

    @property
    def organs(self) -> list[Organ]:
        """The ticked groups without the background and the lesions."""
        return [group for group in self.ticked if self.model and group in self.model.organs]

    @property
    def scan_notes(self) -> list[str]:
        """What the user should know about this scan, such as a header that its anatomy contradicts."""
        if not (self.input and self.model):
            return []
        return [note for note in (*self.input.notes, *self._encoding_notes) if note != self.model.notice]

    @property
    def model_notes(self) -> list[str]:
        if self.model is None:
            return []
        unmeasured = ", ".join(organ.title for organ in self.model.organs if organ.name in self.model.unmeasured)
        notes = [self.model.notice, unmeasured and f"This model's accuracy has not been measured for: {unmeasured}."]
        return list(filter(None, [*notes, "" if self.takes_outlines else _NO_OUTLINES]))

    @property
    def takes_outlines(self) -> bool:
        """Whether the tokens can follow the user's corrections. Those of the paper's models cannot."""
        return self.model is not None and self.model.codec != "paper"

    def require_model(self) -> Description:
        if self.model is None:
            raise InputError(self.problem or "Choose an input volume.")
        return self.model

    def update(self) -> bool:
        """Catch up with the scene. If the scan or the model is now another, stop the work on it and return true."""
        volume = InputVolume.of(self.volume) if self.volume else None
        model_setting = settings.load().model
        if volume == self.input and model_setting == self._model_setting:
            return False
        if self.input and (self.jobs.names or volume is None):
            self.jobs.stop()
        self.input = volume
        self._model_setting = model_setting
        self.model = self.corners = None
        self.jobs.worker.holds.clear()
        self.problem = ""
        self._encoding_notes = []
        try:
            self.model = describe(model_setting or guess_modality(volume.unwarped).lower()) if volume else None
        except InputError as error:
            self.problem = str(error)
        return True

    def forget(self) -> None:
        """End the worker, and let the next ``update`` start afresh."""
        self.jobs.stop()
        self.input = self._model_setting = None

    def held(self) -> Steps[InputVolume]:
        """The first step of any job that needs the scan in the worker."""
        self.require_model()
        volume = self.input
        worker = self.jobs.worker
        assert volume
        if "scan" not in worker.holds:
            self.jobs.doing = self.jobs.doing or "Reading the scan"
            self.corners = None
            scan = volume.scan()
            sent = yield from volumes.send(worker, scan)
            yield from worker.call("hold", **sent, own_affine=volume.place(scan.affine))
            worker.holds.add("scan")
        return volume

    def encoded(self) -> Steps[InputVolume]:
        """The first step of any job that needs the tokens. They follow the user's corrections."""
        model = self.require_model()
        worker = self.jobs.worker
        self.jobs.doing = "Encoding the scan"
        volume = yield from self.held()
        if self.corners is None:
            reply = yield from worker.call("open", model=str(model.folder.resolve()))
            self.corners = reply["corners"]
            self._encoding_notes = list(reply["notes"])
            self._corrected = ""
        if not self.takes_outlines:
            return volume
        corrections = (yield from drawing.read(segments.find(volume.node), model)).corrections()
        if corrections.digest != self._corrected:
            self.corners = yield from worker.call("correct", drawing=corrections)
            self._corrected = corrections.digest
        return volume

    def _hosted(self, organs: list[str]) -> list[Organ]:
        """The lesion groups of these organs."""
        nested = self.model.nested if self.model else {}
        return [group for group in (self.model.lesions if self.model else ()) if {*nested[group.name]} & {*organs}]
