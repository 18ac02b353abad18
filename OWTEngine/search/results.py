"""What a library tells of its cases."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from math import isnan
from pathlib import Path
from typing import Any, NamedTuple

from OWTEngine.search.question import OutdatedLibrary
from OWTEngine.search.traits import Traits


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
class Summary:
    """One organ of one case, as its tokens show it."""

    organ: str
    volume_ml: float
    centre_ras: tuple[float, ...]
    cut_off: tuple[str, ...]  # the patient's sides at which it runs out of the scan
    fragment: bool  # the scan has lost more of it than a tip
    mean_hu: int | None  # without its lesions. None for MR, and where the tokens' window clips it
    lesions: int | None  # the number of candidates; None if they were not looked for
    largest_lesion_mm: int | None
    lesion_ml: float | None

    @classmethod
    def of(
        cls, organ: str, volume_ml: float, centre_ras: Sequence[float], cut_off: Sequence[str], traits: Traits
    ) -> "Summary":
        looked = not isnan(traits.lesions)
        return cls(
            organ,
            volume_ml,
            tuple(centre_ras),
            tuple(cut_off),
            bool(traits.fragment),
            None if traits.clipped else round(traits.mean),
            int(traits.lesions) if looked else None,
            round(traits.largest_mm) if traits.lesions > 0 else None,
            round(float(traits.lesion_ml), 1) if looked else None,
        )

    @property
    def title(self) -> str:
        return self.organ.replace("_", " ")

    @property
    def why(self) -> str:
        """Such as "1,820 mL, 38 HU, 6 lesions up to 32 mm"."""
        words = [f"{self.volume_ml:,.{int(self.volume_ml < 10)}f} mL" + " (fragment)" * self.fragment]
        if self.mean_hu is not None:
            words.append(f"{self.mean_hu} HU")
        if self.lesions == 0:
            words.append("no lesion found")
        elif self.lesions:
            number = "1 lesion of" if self.lesions == 1 else f"{self.lesions} lesions up to"
            words.append(f"{number} {self.largest_lesion_mm} mm")
        return ", ".join(words)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "thumbnail"} | {"why": self.why}


@dataclass(frozen=True)
class Part(Summary):
    """One organ of a match."""

    distance: float
    aspects: dict[str, float]  # the distance by each
    thumbnail: bytes = field(repr=False)  # a PNG of its reconstruction


@dataclass(frozen=True)
class Standing(Summary):
    """One organ of the query, with its percentiles among other patients' whole organs. None where there are too few."""

    volume_percentile: int | None
    attenuation_percentile: int | None
    attenuation_among: str  # the cases of the query's contrast phase, or "all" if that is unknown
    isolation_percentile: int | None  # of the distance to its nearest neighbours
    nothing_near: bool

    @property
    def percentiles(self) -> str:
        """Such as "volume 97, attenuation 3 (portal venous), distance to neighbours 88"; empty if there are none."""
        among = f" ({'all phases' if self.attenuation_among == 'all' else self.attenuation_among})"
        known = [
            ("volume", self.volume_percentile, ""),
            ("attenuation", self.attenuation_percentile, among),
            ("distance to neighbours", self.isolation_percentile, ""),
        ]
        return ", ".join(f"{name} {value}{more}" for name, value, more in known if value is not None)


@dataclass(frozen=True)
class Match:
    """A case that a search found."""

    entry: Entry
    distance: float  # the root mean square of ``aspects``
    parts: tuple[Part, ...]  # in the model's order
    lacks: tuple[str, ...]  # the query's organs that the case does not show
    lead: Part  # the part that weighs most
    aspects: dict[str, float]  # the distance by each, over the organs that both have
    percentile: int | None  # of the distance, among those between any two of the library's patients
    near: bool  # false if it is farther than the library's cases ever are from their neighbours
    phase: str | None  # of contrast
    same_patient: bool

    @property
    def volume_ml(self) -> float:
        return round(sum(part.volume_ml for part in self.parts), 1)

    @property
    def cut_off(self) -> bool:
        return any(part.cut_off for part in self.parts)

    @property
    def why(self) -> str:
        """Of the organ that weighs most, which is named if there are others."""
        return f"{self.lead.title} {self.lead.why}" if len(self.parts) + len(self.lacks) > 1 else self.lead.why

    def as_json(self) -> dict[str, Any]:
        names = "distance percentile near why aspects volume_ml cut_off phase same_patient lacks"
        organs = [part.as_json() for part in self.parts]
        return self.entry.as_json() | {name: getattr(self, name) for name in names.split()} | {"organs": organs}


@dataclass(frozen=True)
class Answer:
    """All that one search tells."""

    matches: list[Match]  # best first; then, with ``same_patient``, other scans of the query's patient
    query: tuple[Standing, ...]  # in the model's order
    aspects: tuple[str, ...]  # that were compared
    phase: str | None  # the query's
    notes: tuple[str, ...]  # what the user should know, such as that nothing is near
    outdated: OutdatedLibrary | None  # says what rebuilding the library would add

    def as_json(self) -> list[dict[str, Any]]:
        """The matches, each with the query beside it."""
        query = {"organs": [one.as_json() for one in self.query], "phase": self.phase, "notes": self.notes}
        return [match.as_json() | {"query": query} for match in self.matches]
