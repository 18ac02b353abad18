"""How well and how fast organ search works: ``python -m Testing.benchmarks.search``.

The library is all CT in ../shared/data. The baseline ranks by each organ's log volume and mean intensity.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from itertools import combinations, product
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from tqdm import tqdm

from OWTEngine import InputError, Library, index, read_scan, segment
from Testing.benchmarks import search_kill, search_scale
from Testing.benchmarks.search_scans import between, centred, filled, heights_of, rescanned
from Testing.shared import DATA

FOLDERS = ("ct", "ct_other", "unlabelled", "no_organs")
ORGANS = {"liver": 1, "right_kidney": 2, "left_kidney": 3, "spleen": 4, "pancreas": 5}
SEED = 2025


class Rankers:
    """Both ways to rank one library."""

    def __init__(self, folder):
        self.library = Library(folder)
        self.cases = {_name(entry.path): self.library.open(entry.id) for entry in self.library.entries()}
        self.facts = defaultdict(dict)
        for name, case in self.cases.items():
            for organ, facts in _facts(case).items():
                self.facts[organ][name] = facts

    def distances(self, case, organ, skip=()):
        """By tokens and by the baseline: each case's distance, nearest first. Empty if the organ is not found."""
        tokens, baseline = {}, {}
        with suppress(InputError):
            tokens = {_name(m.entry.path): m.distance for m in self.library.search(case, organ, len(self.cases))}
            ours, theirs = _facts(case, organ).get(organ, np.inf), self.facts[organ]
            spread = np.std(list(theirs.values()), axis=0)
            baseline = {name: np.linalg.norm((facts - ours) / spread) for name, facts in theirs.items()}
        return [{n: one[n] for n in sorted(one, key=one.get) if n not in skip} for one in (tokens, baseline)]

    def nearest(self, case, organ, skip=()):
        return np.array([next(iter(one), "") for one in self.distances(case, organ, skip)])


def _name(path):
    return path.name.removesuffix("_image.nii.gz")


def _facts(case, organs=None):
    found = (row for row in segment(case, organs).measurements if row.found and row.volume_ml)
    return {row.organ: np.array([np.log(row.volume_ml), row.mean_intensity]) for row in found}


def _counts(hits):
    return [f"{sum(column)}/{len(hits)}" for column in zip(*hits, strict=True)]


def altered_scans(rankers, labelled):
    rng, hits, encode = np.random.default_rng(SEED), defaultdict(list), rankers.library.encode
    for number, (name, path) in enumerate(tqdm(labelled.items(), "Altered scans", disable=None)):
        case, labels = rankers.cases[name], read_scan(path)
        moved, motion = rescanned(case.scan, rng)
        for organ, label in ORGANS.items():
            bottom, top = heights_of(labels.voxels == label, labels.grid, motion)
            query = encode(between(moved, bottom - rng.uniform(3, 25), top + rng.uniform(3, 25)))
            hit = rankers.nearest(query, organ) == name
            if not hit[0]:
                found = organ in query.tokens.groups and name in rankers.facts[organ]
                tqdm.write(f"Missed: {name}, {organ}{'' if found else ' (not found by the model)'}", sys.stderr)
            hits[f"Altered scan finds its original first: {organ.replace('_', ' ')}"].append(hit)
            if path.parent.name == "test":
                hits["The same, all organs, `ct/test` alone"].append(hit)
        bottom, top = heights_of(labels.voxels == ORGANS["liver"], labels.grid, motion)
        middle = (bottom + top) / 2
        part = [(middle, top + 20), (bottom - 20, middle), (middle - 35, middle + 35)][number % 3]
        hit = rankers.nearest(encode(between(moved, *part)), "liver") == name
        hits["The same, cut to the liver's upper half, lower half or middle 70 mm"].append(hit)
        spleen, before = labels.voxels == ORGANS["spleen"], rankers.nearest(case, "liver", [name])
        for change, values in (("erased", -100), ("darkened by 60 HU", case.scan.voxels - 60)):
            after = rankers.nearest(encode(filled(case.scan, spleen, values)), "liver", [name])
            hits[f"Liver's nearest other case unchanged with the spleen {change}"].append(after == before)
    for title in sorted(hits, key=lambda title: ("Altered", "The", "Liver's").index(title.split()[0])):
        yield title, *_counts(hits[title])


def other_visit(rankers):
    """Each of the patient's four scans, against other patients and one scan of the other visit."""
    scans = {key: "hcc009_visit{}_{}".format(*key) for key in product((1, 2), ("contrast", "plain"))}
    hits = defaultdict(list)
    for (visit, phase), (later, its_phase) in product(scans, scans):
        if visit != later:
            wanted = scans[later, its_phase]
            nearest = rankers.nearest(rankers.cases[scans[visit, phase]], "liver", set(scans.values()) - {wanted})
            hits["same phase" if phase == its_phase else "across contrast phases"].append(nearest == wanted)
    for kind, found in hits.items():
        yield f"`hcc009`'s liver finds the other visit first, {kind}", *_counts(found)


def shape(rankers, labelled):
    for organ in ("liver", "spleen"):
        names = [name for name in labelled if name in rankers.facts[organ]]
        masks = {name: centred(read_scan(labelled[name]), ORGANS[organ]) for name in names}
        distances = {name: rankers.distances(rankers.cases[name], organ) for name in names}
        pairs, size = list(combinations(names, 2)), np.count_nonzero
        apart = [1 - 2 * size(masks[a] & masks[b]) / (size(masks[a]) + size(masks[b])) for a, b in pairs]
        figures = (spearmanr(apart, [distances[a][way][b] for a, b in pairs]).statistic for way in (0, 1))
        yield f"Rank correlation with 1 - Dice, {organ} ({len(pairs)} pairs)", *(f"{one:.2f}" for one in figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="default: the bundled CT model")
    model = parser.parse_args().model or "ct"
    if not DATA.is_dir():
        parser.error(f"The benchmark needs the scans in {DATA}.")
    labelled = {path.name.split("_")[0]: path for path in sorted(DATA.glob("ct/*/*_label.nii.gz"))}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "library")
        report = index(folder, [DATA / name for name in FOLDERS], model)
        assert not report.failures, report.failures
        rankers = Rankers(folder)
        print(f"| {report.added} CT scans in the library | Token distance | Volume and intensity |\n|---|---|---|")
        for rows in (altered_scans(rankers, labelled), other_visit(rankers), shape(rankers, labelled)):
            for row in rows:
                print("|", " | ".join(row), "|", flush=True)
        print()
        search_scale.report(folder, labelled["btcv04"].with_name("btcv04_image.nii.gz"))
        print(f"| {search_kill.summary(model)} |")


if __name__ == "__main__":
    main()
