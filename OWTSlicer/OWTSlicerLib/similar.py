"""A library of cases: add scans to it, and find similar organs in it."""

from collections.abc import Sequence
from pathlib import Path

from OWTEngine.errors import InputError
from OWTSlicerLib import settings
from OWTSlicerLib.client import Steps
from OWTSlicerLib.current import CurrentScan
from OWTSlicerLib.jobs import Jobs
from OWTSlicerLib.match import Found, OpenMatch


class Similar:
    """The list of matches is other patients' data, so no scene saves it."""

    def __init__(self, current: CurrentScan, match: OpenMatch) -> None:
        self._current = current
        self._match = match
        self.indexing = Jobs()  # with a worker of its own, since it may take hours
        self.status = ""  # about the library
        self.failures: dict[str, str] = {}  # of the last indexing: path and reason
        self.notes: list[str] = []  # of the last indexing
        self.matches: list[Found] = []  # best first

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

    def cancel_indexing(self) -> None:
        self.indexing.stop()
        self.status = "Cancelled. Finished cases are kept; add the same folder again to carry on."

    def start_search(self, top: int = 8) -> None:
        """Fill ``matches`` with the ``top`` cases whose ticked organs are most like the scan's."""
        self._current.require_model()
        if not (organs := [organ.name for organ in self._current.organs]):
            raise InputError("Tick at least one organ to compare.")
        self._current.jobs.add("search", self._search(_chosen_library(), organs, top))

    def renew(self) -> None:
        """After a correction."""
        if self.matches and self._current.organs:
            self.start_search()

    def open_match(self, index: int) -> None:
        """Put that one of ``matches`` beside the scan."""
        self._match.open(self.matches[index])

    def forget(self) -> None:
        """Matches belong to one scan, one model and one library."""
        if self.matches:
            self.status = ""
        self.matches = []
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

    def _search(self, library: str, wanted: Sequence[str], top: int) -> Steps[None]:
        current = self._current
        yield from current.encoded()
        current.jobs.doing = "Searching"
        self.forget()
        # An organ that is out of view should not stop the search.
        organs = [name for name in wanted if name in (current.corners or ())] or list(wanted)
        every = len(wanted) == len(current.require_model().organs) > 1
        asked = ["all"] if every else organs
        matches = yield from current.jobs.worker.call("search", library=library, organs=asked, top=top)
        self.matches = [match | {"library": library} for match in matches]
        titles = "all organs" if every else ", ".join(organs).replace("_", " ")
        self.status = f"Nearest cases by: {titles}." if self.matches else f"No other case shows: {titles}."


def _chosen_library() -> str:
    if not (library := settings.load().library):
        raise InputError("Choose a library first.")
    return library


def _is_new(library: str) -> bool:
    return not any(Path(library).glob("[!.]*"))
