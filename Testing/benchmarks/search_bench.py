"""A library for the search benchmark, and three ways to rank it."""

from contextlib import suppress

import numpy as np

from OWTEngine import InputError, Library, index, load_tokens, save_tokens
from OWTEngine.inference.case import Case

WAYS = ("Matching aspect", "Default", "Volume and intensity")


class Bench:
    """Libraries and encoded queries stay in ``cache``, so that a second run is quick."""

    def __init__(self, cache, paths, model):
        self.cache = cache
        report = index(cache / "library", paths, model)
        assert not report.failures, report.failures
        self.library = Library(cache / "library")
        self.numbers = {_name(entry.path): entry.id for entry in self.library.entries()}
        self._facts = {}

    def case(self, name):
        return self.library.open(self.numbers[name])

    def encoded(self, name, scan, modality="CT"):
        path = self.cache / f"{name}.owt"
        if not path.exists():
            save_tokens(self.library.encode(scan, modality=modality).tokens, path)
        return Case(self.library.model(modality), load_tokens(path), scan)

    def distances(self, case, organ, by, skip=()):
        """For each of WAYS, each case's distance in the order of its rank. Empty where there is no answer."""
        found = [self._searched(case, organ, by), self._searched(case, organ, "all"), self._baseline(case, organ)]
        return [{name: distance for name, distance in one.items() if name not in skip} for one in found]

    def nearest(self, case, organ, by, skip=(), top=1):
        """For each of WAYS, the first names, padded with empty ones."""
        return np.array([[*one, *[""] * top][:top] for one in self.distances(case, organ, by, skip)])

    def _searched(self, case, organ, by):
        with suppress(InputError):
            matches = self.library.search(case, organ, len(self.numbers), by=by)
            return {_name(match.entry.path): match.distance for match in matches}
        return {}

    def _baseline(self, case, organ):
        """Log volume and mean intensity, each scaled by its spread in the library. For "all", the liver's."""
        organ = "liver" if organ == "all" else organ
        if (ours := _facts(case, organ)) is None:
            return {}
        if organ not in self._facts:
            every = {name: _facts(self.case(name), organ) for name in self.numbers}
            self._facts[organ] = {name: facts for name, facts in every.items() if facts is not None}
        theirs = self._facts[organ]
        spread = np.std(list(theirs.values()), axis=0)
        distances = {name: np.linalg.norm((facts - ours) / spread) for name, facts in theirs.items()}
        return dict(sorted(distances.items(), key=lambda pair: pair[1]))

    def of_the_patient(self, name):
        return {other for other in self.numbers if patient(other) == patient(name)}


def patient(name):
    return name.split("_")[0].replace("lits001", "lits000")  # those two look like one person


def counts(hits):
    """``hits`` is (queries, WAYS, places)."""
    hits = np.array(hits)
    return [f"{hits[:, way].sum()}/{hits[:, way].size}" for way in range(len(WAYS))]


def shares(hits):
    return [f"{share:.0%}" for share in np.mean(hits, (0, 2))]


def _name(path):
    return path.name.split(".")[0].removesuffix("_image")


def _facts(case, name):
    result = case.result(*case.model.description.select(name))
    return result and np.array([np.log(result.volume_ml), case.values(result)[result.mask.voxels].mean()])
