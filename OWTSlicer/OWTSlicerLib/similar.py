"""A library of cases: add scans to it, and find similar organs in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import slicer

from OWTEngine.errors import InputError
from OWTEngine.scans.visit import patient_key
from OWTSlicerLib import settings
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.jobs import Jobs
from OWTSlicerLib.match import Found, OpenMatch
from OWTSlicerLib.volumes import file_of

ASPECTS = ("shape", "tissue", "lesions")


@dataclass(frozen=True)
class Question:
    """How to compare, and which cases to list."""

    by: Sequence[str] = ASPECTS
    where: str = ""  # words that the note must have
    same_phase: bool = False
    whole: bool = False


class Similar:
    """The list of matches is other patients' data, so no scene saves it."""

    def __init__(self, current: CurrentScan, match: OpenMatch) -> None:
        self._current = current
        self._match = match
        self.indexing = Jobs()  # with a worker of its own, since it may take hours
        self.status = ""  # about the library
        self.failures: dict[str, str] = {}  # of the last indexing: path and reason
        self.notes: list[str] = []  # of the last indexing
        self.matches: list[Found] = []  # best first; then other scans of this patient
        self.query: list[dict[str, Any]] = []  # each organ that was compared, with its percentiles
        self.remarks: list[str] = []  # on the matches
        self.outdated = ""  # what the library lacks, if rebuilding it would help
        self.question = Question()

    def use_library(self, folder: str | Path) -> None:
        """An existing library, or a new or empty folder for one."""
        library = str(Path(folder).resolve())
        if _is_new(library):
            self._use(library, "A new library. Add scans to it.")
        else:
            self._current.jobs.add("library", self._check(library))

    def start_indexing(self, path: str | Path) -> None:
        """Add the scans in a file or a folder tree. A model that the user has chosen starts a new library."""
        library = _chosen_library()
        model = settings.load().model if _is_new(library) else ""
        self.indexing.add("index", self._index(library, str(Path(path).resolve()), model or None))

    def start_keeping(self) -> None:
        """Add the current scan with its corrections, in place of any earlier copy."""
        self._current.require_model()
        self._current.jobs.add("keep", self._keep(_chosen_library()))

    def start_rebuilding(self) -> None:
        """Move the library to today's bundled models."""
        self.indexing.add("rebuild", self._rebuild(_chosen_library()))

    def cancel_indexing(self) -> None:
        again = "rebuild" if "rebuild" in self.indexing.names else "add the same folder"
        self.indexing.stop()
        self.status = f"Cancelled. Finished cases are kept; {again} again to carry on."

    def start_search(self, top: int = 8) -> None:
        """Fill ``matches`` with the ``top`` cases whose ticked organs are most like the scan's."""
        self._current.require_model()
        if not (organs := self.organs):
            raise InputError("Tick at least one organ to compare.")
        if not self.aspects:
            raise InputError("Tick at least one way to compare: shape, tissue or lesions.")
        self._current.jobs.add("search", self._search(_chosen_library(), organs, top))

    def renew(self) -> None:
        """After a correction."""
        if self.matches and self.organs and self.aspects:
            self.start_search()

    @property
    def organs(self) -> list[str]:
        """Those that are ticked, or whose lesions are."""
        model = self._current.model
        ticked = self._current.ticked
        hosts = [host for group in ticked for host in model.hosts(group)] if model else []
        return [organ.name for organ in model.organs if organ in (*ticked, *hosts)] if model else []

    @property
    def possible_aspects(self) -> Sequence[str]:
        """Lesions need an organ in which the model looks for them."""
        model = self._current.model
        hosts = {host.name for group in model.lesions for host in model.hosts(group)} if model else set()
        return ASPECTS if hosts.intersection(self.organs) else ASPECTS[:2]

    @property
    def aspects(self) -> list[str]:
        return [aspect for aspect in self.possible_aspects if aspect in self.question.by]

    def set_note(self, note: str) -> None:
        """Of the open match."""
        if not self._match.opened:
            raise InputError("Click a match first.")
        self._current.jobs.add(f"note {self._match.opened['id']}", self._note(self._match.opened, note))

    def open_match(self, index: int) -> None:
        """Put that one of ``matches`` beside the scan."""
        self._match.open(self.matches[index])

    def forget(self) -> None:
        """Matches belong to one scan, one model and one library."""
        if self.matches:
            self.status = ""
        self.matches = []
        self.query = []
        self.remarks = []
        self._match.close()

    def poll(self) -> None:
        try:
            self.indexing.step()
        finally:
            if not self.indexing.names:
                self.indexing.stop()

    def _use(self, library: str, status: str) -> None:
        settings.change(library=library)
        self.forget()
        self.status = status
        self.outdated = ""
        self.failures = {}
        self.notes = []

    def _check(self, library: str) -> Steps[None]:
        jobs = self._current.jobs
        jobs.doing = "Opening the library"
        count = yield from jobs.worker.call("count", library=library)
        self._use(library, f"Cases in the library: {count}.")

    def _index(self, library: str, path: str, model: str | None) -> Steps[None]:
        self.indexing.doing = "Adding scans"
        self.status = ""
        self.failures = {}
        self.notes = []
        report = yield from self.indexing.worker.call("index", library=library, path=path, model=model)
        self.failures = report["failures"]
        self.notes = report["notes"]
        self.status = (
            f"{report['added']} added, {report['unchanged'] + report['duplicates']} already there, "
            f"{len(self.failures)} unreadable. Cases in the library: {report['count']}."
        )

    def _keep(self, library: str) -> Steps[None]:
        jobs = self._current.jobs
        volume = yield from self._current.encoded()
        jobs.doing = "Adding to the library"
        file = file_of(volume.node)
        number = yield from jobs.worker.call("keep", library=library, path=file, patient=_patient_of(volume.node))
        corrections = "with" if self._current.takes_outlines else "without"
        self.status = f"This scan is case #{number} of the library, {corrections} any corrections."

    def _rebuild(self, library: str) -> Steps[None]:
        self.indexing.doing = "Rebuilding"
        self.status = ""
        report = yield from self.indexing.worker.call("rebuild", library=library)
        self.failures = report["failures"]
        if self.failures:
            self.status = f"Cases that could not be encoded: {len(self.failures)}. The library keeps its old model."
        else:
            self._use(library, f"Rebuilt. Cases in the library: {report['count']}.")
        self.notes = report["notes"]

    def _search(self, library: str, wanted: Sequence[str], top: int) -> Steps[None]:
        current = self._current
        volume = yield from current.encoded()
        current.jobs.doing = "Searching"
        self.forget()
        # An organ that is out of view should not stop the search.
        organs = [name for name in wanted if name in (current.corners or ())] or list(wanted)
        every = len(wanted) == len(current.require_model().organs) > 1
        options: dict[str, Any] = {
            "by": ["all"] if len(self.aspects) == len(self.possible_aspects) else self.aspects,
            "where": self.question.where,
            "phase": "same" if self.question.same_phase and current.require_model().modality == "CT" else None,
            "whole": self.question.whole,
            "patient": _patient_of(volume.node),
        }
        asked = ["all"] if every else organs
        reply = yield from current.jobs.worker.call("search", library=library, organs=asked, top=top, options=options)
        self.matches = [match | {"library": library} for match in reply["matches"]]
        self.query = reply["query"]
        self.remarks = list(reply["notes"])
        self.outdated = reply["outdated"] or ""
        titles = "all organs" if every else ", ".join(organs).replace("_", " ")
        if not self.query:
            self.status = ""
        elif any(not match["same_patient"] for match in self.matches):
            self.status = f"Nearest cases: {titles}, by {', '.join(reply['aspects'])}."
        elif options["where"].strip() or options["phase"] or options["whole"]:
            self.status = "No other case passes the filters."
        else:
            self.status = f"No other case shows: {titles}."

    def _note(self, found: Found, note: str) -> Steps[None]:
        jobs = self._current.jobs
        jobs.doing = "Saving the note"
        yield from jobs.worker.call("note", library=found["library"], number=found["id"], note=note)
        self.matches = [match | {"note": note} if match["id"] == found["id"] else match for match in self.matches]
        self.status = f"The note of case #{found['id']} is saved."


def _patient_of(volume: Any) -> str | None:
    """The key of the patient under whom Slicer's DICOM module has filed the volume."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    name = slicer.vtkMRMLSubjectHierarchyConstants.GetDICOMPatientIDAttributeName()
    item = hierarchy.GetItemByDataNode(volume)
    return patient_key(hierarchy.GetAttributeFromItemAncestor(item, name)) if item else None


def _chosen_library() -> str:
    if not (library := settings.load().library):
        raise InputError("Choose a library first.")
    return library


def _is_new(library: str) -> bool:
    return not any(Path(library).glob("[!.]*"))
