"""Which of a batch folder's names belongs to which scan."""

from collections.abc import Iterable, Sequence

from OWTEngine.scans.find import Source
from OWTEngine.scans.identity import conceal
from OWTEngine.scans.scan import Scan
from OWTEngine.studies.records import Record


class Naming:
    """A scan keeps the name under which the folder knows its content. A new scan never takes another's name."""

    def __init__(self, earlier: Sequence[Record], sources: Iterable[Source]) -> None:
        self._earlier = earlier
        self._stamped = {record.stamp: record.name for record in earlier if record.scan and record.stamp}
        self._wanted = {source.name.casefold() for source in sources}
        self._given: set[str] = set()  # in this run

    def unread(self, stamp: str) -> str | None:
        """The name of a scan whose files are as an earlier run found them."""
        name = self._stamped.get(stamp)
        return name and self._give(name)

    def read(self, source: Source, scan: Scan, content: str) -> str:
        """The name of any other scan. ``content`` is its content digest."""
        file = conceal(source.files[0])
        free = [record for record in self._earlier if record.name.casefold() not in self._given]
        for record in sorted(free, key=lambda one: one.name != source.name):
            if record.scan == content:
                # A copy of a scan that is still in its place gets a mask of its own, as it does within one run.
                if record.name == source.name or record.file == file or not record.scan_is_in_place():
                    return self._give(record.name)
            elif record.is_version_1_of(source, scan):
                return self._give(record.name)

        taken = self._given | {record.name.casefold() for record in self._earlier}
        if source.name.casefold() not in taken:
            return self._give(source.name)
        longer = (f"{source.name}_{content[:digits]}" for digits in range(8, len(content)))
        return self._give(next(name for name in longer if name.casefold() not in taken | self._wanted))

    def _give(self, name: str) -> str:
        self._given.add(name.casefold())
        return name
