"""What a library tells of its cases."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Place(NamedTuple):
    """Where a scan was found: what ``read_scan`` takes."""

    path: Path
    series: str | None

    def exists(self) -> bool:
        return os.path.exists(self.path)  # noqa: PTH110 (Path.exists can raise)


@dataclass(frozen=True)
class Entry:
    """One case of a library."""

    id: int  # never given to another case
    path: Path | None  # None once another scan is known to lie in its place
    series: str | None
    missing: bool  # nothing is at the path now
    modality: str
    note: str
    places: tuple[Place, ...] = field(repr=False)  # every path and series that it was found under

    @property
    def name(self) -> str:
        """A short name for a caption."""
        if self.path is None:
            return f"case {self.id}"
        return self.path.name + (f" (series {self.series})" if self.series else "")

    def as_json(self) -> dict[str, Any]:
        path = self.path and str(self.path)
        return {"id": self.id, "path": path} | {n: getattr(self, n) for n in ("series", "missing", "modality", "note")}


@dataclass(frozen=True)
class Part:
    """One organ of a match."""

    organ: str
    distance: float
    volume_ml: float
    centre_ras: tuple[float, ...]
    cut_off: tuple[str, ...]  # the patient's sides at which it runs out of the scan
    thumbnail: bytes = field(repr=False)  # a PNG of its reconstruction


@dataclass(frozen=True)
class Match:
    """A case that a search found."""

    entry: Entry
    distance: float  # the root mean square over the organs that were compared
    parts: tuple[Part, ...]  # in the model's order
    lacks: tuple[str, ...] = ()  # the query's organs that the case does not show

    @property
    def volume_ml(self) -> float:
        return round(sum(part.volume_ml for part in self.parts), 1)

    @property
    def cut_off(self) -> bool:
        return any(part.cut_off for part in self.parts)

    def as_json(self) -> dict[str, Any]:
        organs = [{name: value for name, value in vars(part).items() if name != "thumbnail"} for part in self.parts]
        facts = {"distance": self.distance, "volume_ml": self.volume_ml, "cut_off": self.cut_off, "organs": organs}
        return self.entry.as_json() | facts | {"lacks": self.lacks}
