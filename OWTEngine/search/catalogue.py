"""What a library holds of one model's cases, in memory and laid out for search. Each part is read on first use."""

from functools import cached_property
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.inference.case import Case
from OWTEngine.inference.folder import Description
from OWTEngine.organs import Organ
from OWTEngine.search import unusual, version1
from OWTEngine.search.aspects import (
    LESIONS,
    SHAPE,
    TISSUE,
    TOKENS,
    TokenTable,
    TraitTable,
    lesion_vectors,
    tissue_vectors,
    token_vector,
)
from OWTEngine.search.ranking import ShapeTable
from OWTEngine.search.signature import LEVELS, TIP, WIDTH, signature_of
from OWTEngine.search.store import Database
from OWTEngine.search.traits import Traits, brightness_range, traits_of

_SAMPLE = 160  # cases whose distances to each other stand for the library's

type Key = tuple[Organ, str]  # an aspect of an organ


class Table(Protocol):
    """One aspect of one organ, with a row for each case that has it."""

    def distances(self, query: Any) -> np.ndarray: ...

    def pairs(self, rows: np.ndarray) -> np.ndarray: ...

    def points(self, rows: np.ndarray) -> np.ndarray: ...


class Catalogue:
    """Arrays have a row for each of ``numbers``, and NaN where a case lacks something.

    It holds until the database's ``state`` changes. ``database`` is the transaction that is open now.
    """

    def __init__(self, database: Database, model: Description) -> None:
        self.database = database
        self.model = model
        self.state = database.state()
        self.numbers = np.array(database.encoded_by(model.hash), int)
        self.sample = np.unique(np.linspace(0, len(self.numbers) - 1, min(_SAMPLE, len(self.numbers))).astype(int))
        self.holds_version_1 = False  # among the organs that have been read
        self._traits: dict[Organ, np.ndarray] = {}
        self._tables: dict[Key, tuple[np.ndarray, Table]] = {}
        self._pairs: dict[Key, np.ndarray] = {}
        self.spreads: dict[tuple[Key, ...], unusual.Spread] = {}  # of single organs, which no query changes
        self.known: WeakKeyDictionary[Case, int | None] = WeakKeyDictionary()  # which case each query turned out to be

    @cached_property
    def patients(self) -> np.ndarray:
        """A number that a patient's cases share. A case without a patient ID has its own."""
        digests = self.database.patients()
        first: dict[object, int] = {}
        return np.array([first.setdefault(digests.get(n, n), row) for row, n in enumerate(self.numbers.tolist())], int)

    def traits(self, organ: Organ) -> Traits:
        """Each trait as an array."""
        if organ not in self._traits:
            self._read(organ)
        return Traits(*self._traits[organ])

    def traits_at(self, organ: Organ, row: int) -> Traits:
        """One case's, of an organ whose ``traits`` have been asked for."""
        return Traits(*self._traits[organ][:, row].tolist())

    def whole(self, organ: Organ) -> np.ndarray:
        """Which cases show the organ, or all but its tip."""
        return np.less_equal(self.traits(organ).cut, TIP) if organ.label else np.ones(len(self.numbers), bool)

    def has_tokens(self) -> bool:
        """Whether the groups of every case are at hand for the paper's distance."""
        return len(self.table(self.model.groups[0], TOKENS)[0]) == len(self.numbers)

    def distances(self, query: Case, organ: Organ, aspect: str) -> np.ndarray:
        rows, table = self.table(organ, aspect)
        distances = np.full(len(self.numbers), np.nan, np.float32)
        distances[rows] = table.distances(self._described(query, organ, aspect))
        return distances

    def pairs(self, organ: Organ, aspect: str) -> np.ndarray:
        """Between the whole organs of ``sample``, and NaN between two of one patient."""
        if (organ, aspect) not in self._pairs:
            rows, table = self.table(organ, aspect)
            shown = np.flatnonzero(np.isin(self.sample, rows) & self.whole(organ)[self.sample])
            pairs = np.full((len(self.sample), len(self.sample)), np.nan, np.float32)
            pairs[np.ix_(shown, shown)] = table.pairs(np.searchsorted(rows, self.sample[shown]))
            patients = self.patients[self.sample]
            pairs[patients[:, None] == patients] = np.nan
            self._pairs[organ, aspect] = pairs
        return self._pairs[organ, aspect]

    def table(self, organ: Organ, aspect: str) -> tuple[np.ndarray, Table]:
        """The rows of the cases that the table holds, and the table."""
        if (organ, aspect) not in self._tables:
            if aspect == TOKENS:
                numbers, vectors = self.database.token_vectors(self.model.hash, organ.name)
                self._tables[organ, aspect] = np.searchsorted(self.numbers, numbers), TokenTable(vectors)
            elif aspect == SHAPE:
                self._read(organ)
            else:
                table = TraitTable(self._vectors(self.traits(organ), organ, aspect))
                self._tables[organ, aspect] = np.arange(len(self.numbers)), table
        return self._tables[organ, aspect]

    def _described(self, query: Case, organ: Organ, aspect: str) -> Any:
        """The query's organ, as the table of this aspect takes it."""
        if aspect == SHAPE:
            return signature_of(query, organ)
        if aspect == TOKENS:
            return token_vector(query, organ)
        return self._vectors(Traits(*np.array(traits_of(query, organ))[:, None]), organ, aspect)[0]

    def _vectors(self, traits: Traits, organ: Organ, aspect: str) -> np.ndarray:
        assert aspect in (TISSUE, LESIONS)
        return tissue_vectors(traits, organ, self.model.modality) if aspect == TISSUE else lesion_vectors(traits)

    def _read(self, organ: Organ) -> None:
        """The organ's traits and shapes."""
        stored = self.database.organs(self.model.hash, organ.name)
        levels = np.empty((len(self.numbers), LEVELS * WIDTH), np.float32)
        traits = np.empty((len(self.numbers), len(Traits._fields)), np.float32)
        numbers = []
        old = []
        for index, (number, own_levels, own_traits) in enumerate(stored):
            numbers.append(number)
            if own_traits:
                levels[index] = np.frombuffer(own_levels, "<f4")
                traits[index] = np.frombuffer(own_traits, "<f4")
            else:
                levels[index], traits[index] = self._read_old(number, organ, own_levels)
                old.append(index)
                self.holds_version_1 = True
        rows = np.searchsorted(self.numbers, numbers)
        self._traits[organ] = columns = np.full((len(Traits._fields), len(self.numbers)), np.nan, np.float32)
        columns[:, rows] = traits[: len(rows)].T
        shapes = levels[: len(rows)].reshape(-1, LEVELS, WIDTH)
        self._tables[organ, SHAPE] = rows, ShapeTable(shapes, np.take(Traits(*columns).fragment, rows))
        if old and (spleen := next((one for one in self.model.organs if one.name == "spleen"), None)):
            columns[Traits._fields.index("spleen"), rows[old]] = np.take(self.traits(spleen).mean, rows[old])

    def _read_old(self, number: int, organ: Organ, stored: bytes) -> tuple[np.ndarray, Traits]:
        volume, _, cut_off = self.database.facts(number, self.model.hash, organ.name)
        in_hu = bool(self.model.framing["window"])
        levels, traits = version1.read_organ(organ, stored, volume, cut_off, brightness_range(self.model), in_hu)
        return levels.ravel(), traits
