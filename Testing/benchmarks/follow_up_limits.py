"""Measure what two scans of one day differ by: ``python -m Testing.benchmarks.follow_up_limits DATA``.

This rewrites ``OWTEngine/studies/follow_up/limits.json``. Run it whenever bundled weights change.
No scan of a test folder is used, nor any pair of two visits.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from itertools import chain, combinations
from pathlib import Path

import numpy as np
from scipy import stats

from OWTEngine import open_case, read_scan
from OWTEngine.organs import DIGESTIVE, TABLE
from OWTEngine.scans.scan import Scan
from OWTEngine.studies.follow_up import limits
from OWTEngine.studies.follow_up.alignment import align
from OWTEngine.studies.follow_up.comparison import Comparison
from OWTEngine.studies.follow_up.likeness import TELLING, gaps_of, strangeness
from OWTEngine.studies.follow_up.organs import OrganPair
from OWTEngine.studies.follow_up.pairing import ball_mm
from OWTEngine.studies.follow_up.timepoint import Timepoint
from Testing.benchmarks.rescans import Rescan, abdomen, painted, rescanned, spots

SIMULATED = 12  # training scans of each modality that are scanned again
SIGMAS = 2.5  # a limit is so many root mean squares: about one normal difference in a hundred is beyond it
LEAST_PAIRS = 3  # from which an organ's own root mean square is taken
USUAL = 0.8  # the share of pairs whose masks are sure enough for the plain limit
CUT = 0.01  # slip per millimetre from which a pair tells of the cut rather than of the organ
LESION_SCALE_MM = 25  # a lesion's limit is twice as wide at this diameter as for a point
CORE = 0.25  # a mask under this share of the other is a miss, which no limit can cover: the second look catches it
STRANGERS_MISSED = 0.03
SAME_DAY_CT = [
    ("follow_up/kits00000_plain", "follow_up/kits00000_late"),
    ("follow_up/hcc005_visit1_plain", "follow_up/hcc005_visit1_venous"),
    ("follow_up/hcc005_visit2_arterial_late", "follow_up/hcc005_visit2_venous"),
    ("unlabelled/hcc009_visit1_plain", "unlabelled/hcc009_visit1_contrast"),
    ("unlabelled/hcc009_visit2_plain", "unlabelled/hcc009_visit2_contrast"),
    ("unlabelled/hcc011_arterial_late", "unlabelled/hcc011_venous"),
]
WITH_TUMOURS = ["unlabelled/crlm1006", "unlabelled/hcc002_contrast"]


@dataclass(frozen=True)
class Difference:
    """Of one organ in one pair of scans."""

    source: str  # the earlier scan of a real pair, or what a simulation varied: "position", "injection", "thick"
    real: bool
    kind: str
    organ: str
    percent: float  # 100 ln(after / before)
    slip_per_mm: float
    doubt: float
    hu: float | None


def load(data, name, kind="image"):
    return read_scan(data / f"{name}_{kind}.nii.gz")


def names_in(data, folder):
    return [f"{folder}/{path.name.removesuffix('_image.nii.gz')}" for path in sorted((data / folder).glob("*_image.*"))]


def timepoint(scan, lesions=True):
    return Timepoint(open_case(scan, background=False, lesions=lesions))


def same_day_mr(data, split):
    """A T2 and a T1 scan of each person."""
    return [(name, f"mr_t1/{name[3:]}_t1in") for name in names_in(data, f"mr/{split}")]


def differences(comparison, source, real):
    for name, pair in comparison.pairs.items():
        if pair.comparable and name not in comparison.before.model.unmeasured:
            earlier, later = pair.parts
            means = [one.means.get(name) for one in (comparison.before, comparison.after)]
            hu = None if None in means or min(earlier.fraction, later.fraction) < 0.9 else means[1] - means[0]
            percent = 100 * np.log(later.volume_ml / earlier.volume_ml)
            kind = comparison.conditions.kind if real else "unlike" if source == "thick" else "alike"
            yield Difference(source, real, kind, name, percent, pair.slip_per_mm, pair.doubt, hu)


def real_differences(data, pairs):
    comparisons = (
        (pair[0], Comparison(*(timepoint(load(data, name), lesions=False) for name in pair))) for pair in pairs
    )
    return [one for source, comparison in comparisons for one in differences(comparison, source, real=True)]


def rescan_differences(data, name, modality, number):
    """One scan against three rescans. Returns the differences, and the scan's organs that tell people apart."""
    random = np.random.default_rng(number)
    scan, _ = abdomen(replace(load(data, name), modality=modality), load(data, name, "label"))
    first = timepoint(scan, lesions=False)
    thin, thick = ((2.5, 3, 4, 5), (7.5, 10)) if modality == "CT" else ((5, 6, 8), (9, 10))
    injection = random.uniform(0.8, 1.2)
    rows = []
    for source, how in {
        "position": Rescan(3 * number, random.choice(thin)),
        "injection": Rescan(3 * number + 1, random.choice(thin), injection=injection, cut=random.uniform(0.1, 0.5)),
        "thick": Rescan(3 * number + 2, random.choice(thick)),
    }.items():
        rows += differences(Comparison(first, timepoint(rescanned(scan, how), lesions=False)), source, real=False)
    return rows, {organ: first.organs[organ] for organ in TELLING if organ in first.organs}


def lesion_diameters(data):
    """The group and both diameters of each lesion that is found in a scan and its rescan: painted ones, and real."""
    lesions = []
    for number, name in enumerate(names_in(data, "ct/train")[::2] + 2 * WITH_TUMOURS):
        scan = load(data, name)
        if name not in WITH_TUMOURS:
            scan, labels = abdomen(scan, load(data, name, "label"))
            liver = Scan(labels.voxels == 1, labels.affine)
            scan = painted(scan, liver, spots(liver, [(mm, mm) for mm in (45, 30, 24, 20, 17, 14, 12, 10)], number), 0)
        how = Rescan(500 + number, (2.5, 3, 5)[number % 3], injection=np.random.default_rng(number).uniform(0.8, 1.2))
        for row in Comparison(timepoint(scan), timepoint(rescanned(scan, how))).lesions:
            if row.before_diameters_mm and row.after_diameters_mm and "outside" not in row.remark:
                smaller, larger = sorted((row.before_ml, row.after_ml))
                if smaller >= CORE * larger:
                    lesions.append((row.group, ball_mm(row.before_ml), ball_mm(row.after_ml)))
    return lesions


def stranger_gaps(people, count=70):
    pairs = list(combinations(people, 2))
    gaps = []
    for number in np.random.default_rng(0).permutation(len(pairs))[:count]:
        one, other = pairs[number]
        shapes = {name: (one[name], other[name]) for name in one if name in other}
        gaps.append(gaps_of({name: OrganPair(*shapes[name], found) for name, found in align(shapes).items()}))
    return gaps


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def of_few(values):
    """The root mean square, raised until SIGMAS of it reach Student's 95% bound: a few pairs may all be lucky."""
    return rms(values) * max(stats.t.ppf(0.975, len(values)) / SIGMAS, 1)


def volume_limits(rows, real_rows, modality):
    """limit = SIGMAS * hypot(the simulated pairs' root mean square, the real pairs').

    Simulation shows how the model wavers, and real pairs add how the body does. An organ with too few real pairs of a
    kind takes what is ``typical`` of all real pairs.
    A doubtful pair's difference is narrowed as its limit will be widened.
    """
    groups = defaultdict(list)
    for row in rows:
        groups[row.kind, row.organ].append(row)
        if row.source == "thick" and modality == "CT":  # a pair that differs in contrast may be thick as well
            groups["thick", row.organ].append(row)
    volume, doubt = defaultdict(dict), defaultdict(dict)
    for (kind, organ), own in groups.items():
        usual = round(max(float(np.quantile([row.doubt for row in own], USUAL)), 0.01), 3)
        percents = {row: row.percent / max(row.doubt / usual, 1) for row in own}
        simulated = [percents[row] for row in own if not row.real and (row.slip_per_mm < CUT or organ not in TELLING)]
        real = [percents[row] for row in own if row.real]
        if len(simulated) >= LEAST_PAIRS:
            spread = np.hypot(
                rms(simulated), of_few(real) if len(real) >= LEAST_PAIRS else typical(real_rows, kind, organ)
            )
            volume[kind][organ] = round(SIGMAS * float(spread), 1)
            doubt[kind][organ] = usual
    return dict(volume), dict(doubt)


def attenuation_limits(rows, organs):
    """No real pair is of one phase. The largest difference between two phases with contrast stands for the timing."""
    found = {}
    for cause, source in (("unenhanced", "position"), ("enhanced", "injection"), ("thick", "thick")):
        found[cause] = {}
        for organ in (name for name in organs if TABLE[name].family != DIGESTIVE):  # those hold gas and food
            own = [row for row in rows if row.organ == organ and row.hu is not None]
            simulated = [row.hu for row in own if row.source == source]
            spreads = [SIGMAS * rms(simulated)] if len(simulated) >= LEAST_PAIRS else []
            spreads += [abs(row.hu) for row in own if cause == "enhanced" and row.real and row.kind == "alike"]
            if spreads:
                found[cause][organ] = round(max(spreads), 1)
    return found


def typical(real_rows, kind, organ):
    """A standard deviation from the median over organs of its class, which one wrong mask cannot move."""
    kind = "alike" if kind == "thick" else kind  # the patient is no different under thick slices
    rows = [row for row in real_rows if (row.organ in TELLING) == (organ in TELLING)]
    if own := [row.percent for row in rows if row.kind == kind]:
        return 1.48 * np.median(np.abs(own))
    # All real MR pairs are of two sequences. Less what that does to each organ, they show how breath-holds vary.
    bias = {row.organ: np.median([one.percent for one in rows if one.organ == row.organ]) for row in rows}
    return 1.48 * np.median([abs(row.percent - bias[row.organ]) for row in rows])


def fit(rows, lesions, gaps, real_rows, modality):
    volume, doubt = volume_limits(rows, real_rows, modality)
    cut = [row for row in rows if not row.real and row.slip_per_mm >= CUT and row.organ in TELLING[:4]]
    lesion_mm = {}
    for group in {group for group, *_ in lesions}:
        own = [(min(a, b), b - a) for name, a, b in lesions if name == group]
        fixed = SIGMAS * rms([error / (1 + mm / LESION_SCALE_MM) for mm, error in own if mm >= limits.SPECK_MM])
        speck = SIGMAS * rms([error for mm, error in own if mm < limits.SPECK_MM] or [0])
        lesion_mm[group] = [round(fixed, 2), round(fixed / LESION_SCALE_MM, 3), round(speck, 1)]
    telling = [organ for organ in TELLING if organ in volume["alike"]]
    usual = {organ: round(float(np.median([one[organ] for one in gaps if organ in one])), 2) for organ in telling}
    scores = [score for one in gaps if (score := strangeness(one, usual)) is not None]
    return limits.Limits(
        volume,
        doubt,
        round(SIGMAS * rms([row.percent / 100 / row.slip_per_mm for row in cut]), 1),
        attenuation_limits(rows, volume["alike"]) if modality == "CT" else {},
        lesion_mm,
        usual,
        round(float(np.quantile(scores, STRANGERS_MISSED)), 3),
    )


def measure(data, modality):
    """The organs' differences, and the gaps between strangers."""
    names = enumerate(names_in(data, f"{modality.lower()}/train")[:SIMULATED])
    simulated, people = zip(*(rescan_differences(data, name, modality, number) for number, name in names), strict=True)
    real = real_differences(data, SAME_DAY_CT if modality == "CT" else same_day_mr(data, "train"))
    return [*chain(*simulated), *real], stranger_gaps(people)


def fitted(measured, modality, without=None):
    """The limits, from all but the real pair that starts with the scan ``without``."""
    rows, gaps, lesions = measured[modality]
    real_rows = [row for row in rows if row.real and row.source != without]
    return fit([row for row in rows if row.source != without], lesions, gaps, real_rows, modality)


def write(measured):
    models = {modality.lower(): asdict(fitted(measured, modality)) for modality in measured}
    limits.FILE.write_text(json.dumps({"version": limits.VERSION, "models": models}, indent=1) + "\n", "utf-8")


def print_left_out(data, measured):
    print("| Scans of one visit | Liver | Spleen | Other organs flagged |\n|---|---|---|---|")
    for pair in SAME_DAY_CT:
        others = fitted(measured, "CT", without=pair[0])
        rows = Comparison(*(timepoint(load(data, name), lesions=False) for name in pair), others).organs
        verdicts = {True: ", flagged", False: "", None: ", not judged"}
        cells = {
            row.organ: f"{row.change_percent:+.1f}% (limit {row.limit_percent}){verdicts[row.changed]}"
            for row in rows
            if row.change_percent is not None
        }
        flagged = [row for row in rows if row.changed and row.organ not in ("liver", "spleen")]
        names = " and ".join(Path(name).name for name in pair)
        print(f"| {names} | {cells['liver']} | {cells['spleen']} | {len(flagged)} of {len(cells) - 2} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    measured = {"CT": (*measure(data, "CT"), lesion_diameters(data)), "MR": (*measure(data, "MR"), [])}
    write(measured)
    print_left_out(data, measured)


if __name__ == "__main__":
    main()
