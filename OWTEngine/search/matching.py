"""One query against every case of a library.

For organs ``o`` with weights ``w``, and aspects ``a``, counting only what both cases have:

    by_aspect[a] = sqrt(sum(w[o] * apart[o, a]^2) / sum(w[o]))
    distance     = sqrt(mean(by_aspect[a]^2))

An organ's weight is the root of its volume in the query, so that an adrenal, which is hard to outline, cannot outvote
the liver. The paper's distance is plain L2 instead: its groups weigh the same, and their squares are summed.
"""

from collections.abc import Callable, Sequence
from math import hypot

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case
from OWTEngine.organs import Organ
from OWTEngine.search import unusual
from OWTEngine.search.aspects import ASPECTS, LESIONS, TOKENS, has_plain_tokens, known_mean
from OWTEngine.search.catalogue import Catalogue
from OWTEngine.search.question import aspects_of, choose_organs, signatures_of
from OWTEngine.search.results import Entry, Match, Part, Standing, Summary
from OWTEngine.search.signature import TIP
from OWTEngine.search.traits import Traits, traits_of

_LEAST_COVER = 0.5  # of the weight of the query's whole organs, that a case must show whole to be ranked with the rest
_ALIKE_CUT = 0.15  # a query that only just counts as whole does not put behind a case that is cut nearly as it is

type _Distances = Callable[[Organ, str], np.ndarray]  # by one aspect of one organ


class Matching:
    """Arrays have a row for each case of the catalogue. ``own`` marks those of the query's patient, itself included."""

    def __init__(
        self, catalogue: Catalogue, query: Case, organs: str | Sequence[str], by: Sequence[str], own: np.ndarray
    ) -> None:
        self._catalogue = catalogue
        self._query = query
        self._own = own
        self._signatures = signatures_of(query, organs)
        self._named, chosen = choose_organs(catalogue.model, organs)
        self._every = len(self._named) < len(chosen)
        self._plan = self._choose_aspects(by)
        self.organs = [organ for organ in self._plan if organ.label]
        self.aspects = tuple(one for one in (*ASPECTS, TOKENS) if any(one in used for used in self._plan.values()))
        self._scaled = TOKENS not in self.aspects
        self._weights = {organ: max(self._signatures[organ].volume_ml, 0.1) ** 0.5 for organ in self.organs}
        self._apart = {
            (organ, aspect): catalogue.distances(query, organ, aspect)
            for organ, aspects in self._plan.items()
            for aspect in aspects
        }
        self._by_aspect = self._over_organs(lambda *key: self._apart[key])
        self.distances = _over_aspects(list(self._by_aspect.values()))
        self._pairs = _over_aspects(list(self._over_organs(catalogue.pairs).values()))
        self._fence = unusual.Spread.of(self._pairs, self._scaled).fence

    def order(self, farthest: bool, whole: bool) -> np.ndarray:
        """The rows of the cases that can be listed, best first. Those that show only fragments come last."""
        catalogue = self._catalogue
        listed = ~np.isnan(self.distances)
        for organ in self.organs:
            traits = catalogue.traits(organ)
            if organ in self._named:
                listed &= ~np.isnan(traits.cut)
            if whole:
                listed &= np.logical_not(traits.fragment)
        rows = np.flatnonzero(listed)
        lead = max(self.organs, key=self._weights.__getitem__)
        # Organs without lesions are all equally near by those, and then size decides.
        sizes = np.abs(np.subtract(catalogue.traits(lead).volume_ml, self._signatures[lead].volume_ml))
        distances = -self.distances if farthest else self.distances
        return rows[np.lexsort((sizes[rows], distances[rows], ~self._covered()[rows]))]

    def match(self, row: int, entry: Entry) -> Match:
        traits = {organ: self._catalogue.traits_at(organ, row) for organ in self.organs}
        shown = [organ for organ in self.organs if not np.isnan(traits[organ].volume_ml)]
        parts = {organ: self._part(row, organ, traits[organ]) for organ in shown}
        lead = max(shown, key=self._weights.__getitem__)
        distance = float(self.distances[row])
        return Match(
            entry,
            round(distance, 4),
            tuple(parts.values()),
            lacks=tuple(organ.name for organ in self.organs if organ not in parts),
            lead=parts[lead],
            aspects=_rounded({aspect: distances[row] for aspect, distances in self._by_aspect.items()}),
            percentile=unusual.percentile(distance, self._pairs),
            near=distance <= self._fence,
            phase=traits[lead].phase_name,
            same_patient=bool(self._own[row]),
        )

    def standing(self, organ: Organ) -> Standing:
        """How unusual the query's organ is among other patients' whole ones."""
        catalogue = self._catalogue
        signature = self._signatures[organ]
        ours = traits_of(self._query, organ)
        theirs = catalogue.traits(organ)
        peers = catalogue.whole(organ) & ~self._own
        alike = peers & np.equal(theirs.phase, ours.phase) if ours.phase_name else peers
        means = np.where(alike, theirs.mean, np.nan)
        volumes = np.where(peers, theirs.volume_ml, np.nan)

        distances = np.where(peers, _over_aspects([self._apart[organ, one] for one in self._plan[organ]]), np.nan)
        isolations, count, fence = self._spread(organ)
        isolation = unusual.isolation(distances[catalogue.sample], count) if len(isolations) else np.nan
        far = np.fmin.reduce(distances, initial=np.nan) > fence

        summary = Summary.of(organ.name, signature.volume_ml, signature.centre_ras, signature.cut_off, ours)
        return Standing(
            **vars(summary),
            volume_percentile=None if ours.fragment else unusual.percentile(ours.volume_ml, volumes),
            attenuation_percentile=None if ours.clipped else unusual.percentile(ours.mean, means),
            attenuation_among=ours.phase_name or "all",
            isolation_percentile=None if ours.fragment else unusual.percentile(float(isolation), isolations),
            nothing_near=bool(far) and not ours.fragment,
        )

    def _spread(self, organ: Organ) -> unusual.Spread:
        catalogue = self._catalogue
        keys = tuple((organ, aspect) for aspect in self._plan[organ])
        if keys not in catalogue.spreads:
            pairs = _over_aspects([catalogue.pairs(*key) for key in keys])
            catalogue.spreads[keys] = unusual.Spread.of(pairs, self._scaled)
        return catalogue.spreads[keys]

    def _choose_aspects(self, by: Sequence[str]) -> dict[Organ, list[str]]:
        """For each group that is compared, by which aspects."""
        model = self._catalogue.model
        if not by and has_plain_tokens(model) and self._catalogue.has_tokens():
            background = model.groups[0]
            holistic = self._every and background in self._query.groups
            return {group: [TOKENS] for group in (*[background] * holistic, *self._signatures)}
        plan = {}
        for organ in self._signatures:
            possible = aspects_of(model, organ, organ in self._named)
            if np.isnan(traits_of(self._query, organ).lesions):
                possible = [aspect for aspect in possible if aspect != LESIONS]
            if chosen := [aspect for aspect in possible if aspect in by or not by]:
                plan[organ] = chosen
        if not plan:
            raise _nothing_to_compare(self._query, by)
        return plan

    def _over_organs(self, distances: _Distances) -> dict[str, np.ndarray]:
        by_aspect = {}
        for aspect in self.aspects:
            groups = [group for group, aspects in self._plan.items() if aspect in aspects]
            squares = [np.square(distances(group, aspect)) for group in groups]
            if aspect == TOKENS:
                by_aspect[aspect] = np.sqrt(known_mean(squares) * len(squares))
            else:
                by_aspect[aspect] = np.sqrt(known_mean(squares, [self._weights[organ] for organ in groups]))
        return by_aspect

    def _covered(self) -> np.ndarray:
        """Which cases show enough of what the query shows whole: the named organs, the largest, and most others."""
        wanted = [organ for organ in self.organs if not self._signatures[organ].fragment]
        if not wanted:
            return np.ones(len(self.distances), bool)

        def whole(organ: Organ) -> np.ndarray:
            return np.less_equal(self._catalogue.traits(organ).cut, max(TIP, self._signatures[organ].cut + _ALIKE_CUT))

        needed = [max(wanted, key=self._weights.__getitem__), *(organ for organ in wanted if organ in self._named)]
        cover = np.average([whole(organ) for organ in wanted], 0, [self._weights[organ] for organ in wanted])
        return np.all([whole(organ) for organ in needed], 0) & (cover >= _LEAST_COVER)

    def _part(self, row: int, organ: Organ, traits: Traits) -> Part:
        catalogue = self._catalogue
        key = (int(catalogue.numbers[row]), catalogue.model.hash, organ.name)
        summary = Summary.of(organ.name, *catalogue.database.facts(*key), traits)
        aspects = _rounded({aspect: self._apart[organ, aspect][row] for aspect in self._plan[organ]})
        distance = round(hypot(*aspects.values()) / max(len(aspects), 1) ** 0.5, 4)
        return Part(**vars(summary), distance=distance, aspects=aspects, thumbnail=catalogue.database.thumbnail(*key))


def _over_aspects(distances: Sequence[np.ndarray]) -> np.ndarray:
    return distances[0] if len(distances) == 1 else np.sqrt(known_mean([np.square(one) for one in distances]))


def _rounded(distances: dict[str, np.floating]) -> dict[str, float]:
    return {name: round(float(value), 4) for name, value in distances.items() if not np.isnan(value)}


def _nothing_to_compare(query: Case, by: Sequence[str]) -> InputError:
    model = query.model.description
    if LESIONS not in by:
        return InputError("This scan shows no solid organ whose tissue could be compared. Name an organ.")
    if not model.lesions:
        return InputError(f"The model {model.name} has no group for lesions. Compare by shape or tissue.")
    hosts = " or ".join(dict.fromkeys(organ.title for group in model.lesions for organ in model.hosts(group)))
    return InputError(
        f"Lesions are looked for only in the {hosts}. Name that organ, and give a scan that shows it, "
        "or tokens that were made with their lesions."
    )
