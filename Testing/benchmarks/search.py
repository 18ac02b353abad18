"""How well and how fast organ search works: ``python -m Testing.benchmarks.search DATA``.

Each row is ranked by the aspect that it names, by default, and by a baseline of log volume and mean intensity.
For one of the paper's models the default is the distance between tokens, and an aspect is a descriptor.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from itertools import combinations, product
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from tqdm import tqdm

from OWTEngine import read_scan
from OWTEngine.inference.folder import describe
from OWTEngine.scans.nifti import write_nifti
from Testing.benchmarks import search_kill, search_scale
from Testing.benchmarks.search_bench import WAYS, Bench, counts, patient, shares
from Testing.benchmarks.search_scans import between, centred, fatty, filled, heights_of, rescanned, with_metastases

CT_FOLDERS = ("ct", "ct_other", "unlabelled", "no_organs", "lesions")
ORGANS = {"liver": 1, "right_kidney": 2, "left_kidney": 3, "spleen": 4, "pancreas": 5}
ALTERED = {"kidneys": [2, 3], **ORGANS}  # a paper model has one group for both
WITH_TUMOURS = ("lits", "hcc", "crlm")
SEED = 2025
PARTS = ("diseases", "tumours", "fragments", "original", "visit", "overlap", "mr", "speed", "kill")


def diseases(cache, labelled, model):
    """Each labelled patient healthy, fatty and with metastases."""
    scans = cache / "scans"
    scans.mkdir(parents=True, exist_ok=True)
    for number, (name, path) in enumerate(labelled.items()):
        changes = {"healthy": lambda scan, *_: scan, "fatty": fatty, "metastases": with_metastases}
        for disease, change in changes.items():
            if not (file := scans / f"{name}_{disease}.nii").exists():
                liver = read_scan(path).voxels == ORGANS["liver"]
                write_nifti(change(read_scan(_image(path)), liver, np.random.default_rng([SEED, number])), file, "")
    bench = Bench(cache, [scans], model)
    aspects = {"healthy": "tissue,lesions", "fatty": "tissue", "metastases": "lesions"}
    hits = defaultdict(list)
    for name in bench.numbers:
        disease = name.split("_")[1]
        case = bench.case(name)
        found = {}
        for organ in ("liver", "all"):
            nearest = bench.nearest(case, organ, aspects[disease], bench.of_the_patient(name), 3)
            found[organ] = np.char.endswith(nearest, disease)
        hits[f"{disease} liver (`{aspects[disease]}`)"].append(found["liver"])
        hits["the three together"].append(found["liver"])
        hits["the three together, with `--organ all`"].append(found["all"])
        if labelled[patient(name)].parent.name == "test":
            hits["the three together, `ct/test` queries alone"].append(found["liver"])
    for title in sorted(hits, key=lambda title: (title.startswith("the"), title)):
        yield f"Top three with the query's disease: {title}", *shares(hits[title])


def tumours(bench):
    sick = [name for name in bench.numbers if name.startswith(WITH_TUMOURS)]
    hits = []
    chance = []
    for name in sick:
        own = bench.of_the_patient(name)
        hits.append(np.isin(bench.nearest(bench.case(name), "liver", "lesions", own, 3), sick))
        chance.append(len(set(sick) - own) / (len(bench.numbers) - len(own)))
    yield (
        f"Top three with a tumour, for {len(sick)} real; chance {np.mean(chance):.0%} (`lesions`)",
        *shares(hits),
    )


def fragments(bench):
    hits = []
    for name in bench.numbers:
        case = bench.case(name)
        if "liver" in case.tokens.groups and not bench.library.answer(case, "liver").query[0].fragment:
            hits.append((bench.nearest(case, "liver", "shape", [name], 5) == "rider117_lower_chest").any(1)[:, None])
    yield "Whole livers with the dome of `rider117` in their top five (`shape`)", *counts(hits)


def original(bench, labelled):
    rng = np.random.default_rng(SEED)
    hits = defaultdict(list)
    for number, (name, path) in enumerate(tqdm(labelled.items(), "Altered scans", disable=None)):
        case = bench.case(name)
        labels = read_scan(path)
        moved, motion = rescanned(case.scan, rng)
        for organ in (one.name for one in case.model.description.organs if one.name in ALTERED):
            bottom, top = heights_of(np.isin(labels.voxels, ALTERED[organ]), labels.grid, motion)
            part = between(moved, bottom - rng.uniform(3, 25), top + rng.uniform(3, 25))
            query = bench.encoded(f"{name}_{organ}", part)
            hit = bench.nearest(query, organ, "shape") == name
            if not hit[0]:
                found = organ in query.tokens.groups and organ in case.tokens.groups
                tqdm.write(f"Missed: {name}, {organ}{'' if found else ' (not found by the model)'}", sys.stderr)
            hits[f"Altered scan finds its original first: {organ.replace('_', ' ')}"].append(hit)
            if path.parent.name == "test":
                hits["The same, all these organs, `ct/test` alone"].append(hit)
        bottom, top = heights_of(labels.voxels == ORGANS["liver"], labels.grid, motion)
        middle = (bottom + top) / 2
        ends = [(middle, top + 20), (bottom - 20, middle), (middle - 35, middle + 35)][number % 3]
        hit = bench.nearest(bench.encoded(f"{name}_cut", between(moved, *ends)), "liver", "shape") == name
        hits["The same, cut to the liver's upper half, lower half or middle 70 mm"].append(hit)
        erased = bench.encoded(f"{name}_erased", filled(case.scan, labels.voxels == ORGANS["spleen"], -100))
        before, after = (bench.nearest(one, "liver", "shape", [name]) for one in (case, erased))
        hits["Liver's nearest other case unchanged with the spleen erased"].append(after == before)
    for title in sorted(hits, key=lambda title: ("Altered", "The", "Liver's").index(title.split()[0])):
        yield f"{title} (`shape`)", *counts(hits[title])


def visit(bench):
    """Each of the patient's four scans, against other patients and one scan of the other visit."""
    scans = {key: "hcc009_visit{}_{}".format(*key) for key in product((1, 2), ("contrast", "plain"))}
    hits = defaultdict(list)
    for (number, phase), (other, its_phase) in product(scans, scans):
        if number != other:
            wanted = scans[other, its_phase]
            nearest = bench.nearest(bench.case(scans[number, phase]), "liver", "shape", set(scans.values()) - {wanted})
            hits["same phase" if phase == its_phase else "across contrast phases"].append(nearest == wanted)
    for kind, found in hits.items():
        yield f"`hcc009`'s liver finds the other visit first, {kind} (`shape`)", *counts(found)


def overlap(bench, labelled):
    for organ in ("liver", "spleen"):
        distances = {name: bench.distances(bench.case(name), organ, "shape") for name in labelled}
        names = [name for name in labelled if all(distances[name])]
        masks = {name: centred(read_scan(labelled[name]), ORGANS[organ]) for name in names}
        pairs = list(combinations(names, 2))
        size = np.count_nonzero
        apart = [1 - 2 * size(masks[a] & masks[b]) / (size(masks[a]) + size(masks[b])) for a, b in pairs]
        figures = (spearmanr(apart, [distances[a][way][b] for a, b in pairs]).statistic for way in range(len(WAYS)))
        title = f"Rank correlation with 1 - Dice, {organ}, {len(pairs)} pairs (`shape`)"
        yield title, *(f"{one:.2f}" for one in figures)


def mr(cache, data):
    """The library holds every T2, and each T1 is a query."""
    bench = Bench(cache, [data / "mr"], "mr")
    queries = {path: read_scan(path) for path in sorted(data.glob("mr_t1/*/*_image.nii.gz"))}
    cases = {path: bench.encoded(path.name.split(".")[0], scan, "MR") for path, scan in queries.items()}
    for organ in ("liver", "spleen"):
        hits = [np.vectorize(patient)(bench.nearest(cases[p], organ, "shape")) == patient(p.name) for p in cases]
        yield f"MR: a T1 finds its patient's T2 first among {len(bench.numbers)}, {organ} (`shape`)", *counts(hits)
        unseen = [hit for hit, path in zip(hits, cases, strict=True) if path.parent.name == "test"]
        yield "The same, `mr_t1/test` queries alone", *counts(unseen)


def _image(label_path):
    return label_path.with_name(label_path.name.replace("_label", "_image"))


def run(data, model, cache, parts, patients):
    labelled = {path.name.split("_")[0]: path for path in sorted(data.glob("ct/*/*_label.nii.gz"))[:patients]}
    real = None
    if set(parts) - {"diseases", "mr", "kill"}:
        paths = [*(data / name for name in CT_FOLDERS), *data.glob("follow_up/[hk]*")]
        real = Bench(cache / "real", paths, model)
        print(f"{len(real.numbers)} real CT scans are in the library.\n")
    sections = {
        "diseases": lambda: diseases(cache / f"diseases{len(labelled)}", labelled, model),
        "tumours": lambda: tumours(real),
        "fragments": lambda: fragments(real),
        "original": lambda: original(real, labelled),
        "visit": lambda: visit(real),
        "overlap": lambda: overlap(real, labelled),
        "mr": lambda: mr(cache.parent / describe("mr").hash[:12], data),
    }
    print("| |", " | ".join(WAYS), "|\n|---|---|---|---|")
    for part in filter(sections.__contains__, parts):
        for row in sections[part]():
            print("|", " | ".join(row), "|", flush=True)
    print()
    if "speed" in parts:
        search_scale.report(real.library.store.folder, _image(labelled["btcv04"]))
    if "kill" in parts:
        print(f"| {search_kill.summary(model)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"the folder that holds {', '.join(CT_FOLDERS)}, follow_up, mr, mr_t1")
    parser.add_argument("--model", default="ct", help="a CT model's folder; default: the bundled one")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--patients", type=int, help="alter only so many labelled patients, those of ct/test first")
    parser.add_argument("--cache", type=Path, help="keeps the encoded scans for another run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cache = (arguments.cache or Path(scratch)) / describe(arguments.model).hash[:12]
        run(arguments.data, arguments.model, cache, arguments.only, arguments.patients)


if __name__ == "__main__":
    main()
