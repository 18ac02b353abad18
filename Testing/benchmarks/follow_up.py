"""Try ``compare`` on scans that its limits were not set on: ``python -m Testing.benchmarks.follow_up DATA [PART...]``.

``follow_up_limits`` sets the limits, and tries each real pair of one visit with limits from the others.
"""

import argparse
from collections import Counter, defaultdict
from functools import cache
from itertools import combinations, cycle, product
from pathlib import Path

import numpy as np

from OWTEngine.organs import TABLE
from OWTEngine.scans.scan import Scan
from OWTEngine.studies.follow_up import wording
from OWTEngine.studies.follow_up.comparison import Comparison
from OWTEngine.studies.follow_up.likeness import TELLING
from Testing.benchmarks.follow_up_limits import SAME_DAY_CT, load, names_in, same_day_mr, timepoint
from Testing.benchmarks.rescans import Rescan, abdomen, painted, rescanned, spots

TWO_VISITS = [
    *product(
        ("follow_up/hcc005_visit1_plain", "follow_up/hcc005_visit1_venous"),
        ("follow_up/hcc005_visit2_arterial_late", "follow_up/hcc005_visit2_venous"),
    ),
    *product(
        ("unlabelled/hcc009_visit1_plain", "unlabelled/hcc009_visit1_contrast"),
        ("unlabelled/hcc009_visit2_plain", "unlabelled/hcc009_visit2_contrast"),
    ),
    ("lesions/lits000", "lesions/lits001"),
    ("follow_up/cmbcrc06489_visit1_t2", "follow_up/cmbcrc06489_visit2_t2"),
]
COURSES = {"new": (0, 1), "gone": (1, 0), "grown": (1, 1.35), "shrunk": (1.35, 1), "stable": (1, 1)}  # of the diameter


@cache
def measured(data, name):
    return timepoint(load(data, name), lesions=False)


def held_out(data):
    return [abdomen(load(data, name), load(data, name, "label")) for name in names_in(data, "ct/test")]


def growth(data):
    """Each organ of each test scan is made 15% larger or smaller in a rescan."""
    errors, flagged, others = defaultdict(list), Counter(), []
    for number, (scan, labels) in enumerate(held_out(data)):
        first = timepoint(scan, lesions=False)
        for seed, (organ, percent) in enumerate(zip(TELLING, cycle((15, -15)[:: (-1) ** number])), 1000 + 10 * number):
            how = Rescan(seed, (3, 5, 4)[seed % 3], degrees=10, grow=(TABLE[organ].label, 1 + percent / 100))
            rows = {
                row.organ: row
                for row in Comparison(first, timepoint(rescanned(scan, how, labels), lesions=False)).organs
            }
            errors[organ].append(abs((rows[organ].change_percent or 0) - percent))
            flagged[organ] += bool(rows[organ].changed)
        short = rescanned(scan, Rescan(2000 + number, degrees=10, cut=0.4))
        rows = Comparison(first, timepoint(short, lesions=False)).organs
        others += [bool(row.changed or row.attenuation_changed) for row in rows if row.changed is not None]
    print("| Changed by 15% | Flagged | Within 3 points | Mean error | Worst error |\n|---|---|---|---|---|")
    for organ, own in errors.items():
        counts = [f"{count} of {len(own)}" for count in (flagged[organ], sum(error <= 3 for error in own))]
        print(f"| {wording.title(organ)} | {counts[0]} | {counts[1]} | {np.mean(own):.1f} | {max(own):.1f} |")
    print(f"\nFlagged in rescans without a change that were cut short: {sum(others)} of {len(others)} organs\n")


def lesions(data):
    """Lesions of 15 to 34 mm are painted into each test scan and its rescan, twice."""
    outcomes, false = defaultdict(Counter), 0
    for number, (scan, labels) in enumerate(held_out(data)):
        liver = Scan(labels.voxels == 1, labels.affine)
        for seed in range(3000 + 3 * number, 3002 + 3 * number):
            sizes = np.random.default_rng(seed).uniform(15, 25, len(COURSES))
            planned = {tuple(size * np.array(COURSES[name])): name for size, name in zip(sizes, COURSES, strict=True)}
            chosen = spots(liver, list(planned), seed)
            later = rescanned(painted(scan, liver, chosen, 1), Rescan(seed, (3, 5, 4)[seed % 3], degrees=10))
            rows = list(Comparison(timepoint(painted(scan, liver, chosen, 0)), timepoint(later)).lesions)
            for spot in chosen:
                near = [r for r in rows if np.linalg.norm(r.before_ras - spot.centre) < max(spot.diameters_mm) / 2 + 3]
                outcomes[planned[spot.diameters_mm]][(near[0].status or "not compared") if near else "missed"] += 1
                rows = [row for row in rows if row not in near[:1]]
            false += sum(row.status not in (None, "stable") for row in rows)
    print("| Painted as | Reported as |\n|---|---|")
    for course, counts in outcomes.items():
        print(f"| {course} | {', '.join(f'{count} {status}' for status, count in counts.most_common())} |")
    right = sum(counts[course] for course, counts in outcomes.items())
    total = sum(counts.total() for counts in outcomes.values())
    print(f"\nRight: {right} of {total}. Changes where none was painted: {false}\n")
    real = Comparison(*(timepoint(load(data, f"lesions/lits00{number}")) for number in (0, 1)))
    print("lits000 to lits001:", *wording.totals(real), Counter(row.status for row in real.lesions))


def people(data):
    """Without DICOM IDs, so that shapes alone decide."""
    ct = [
        *names_in(data, "ct/test"),
        *names_in(data, "lesions")[1:],
        *(pair[1] for pair in SAME_DAY_CT[:2]),
        SAME_DAY_CT[3][1],
        SAME_DAY_CT[5][1],
    ]
    mr = [*names_in(data, "mr/test"), TWO_VISITS[-1][0], *names_in(data, "mr_unlabelled")]
    print("| Pairs | Warned | Could not tell |\n|---|---|---|")
    for title, pairs in {
        "One person, one visit": SAME_DAY_CT + same_day_mr(data, "test"),
        "One person, two visits": TWO_VISITS,
        "Two people, CT": list(combinations(ct, 2)),
        "Two people, MR": list(combinations(mr, 2)),
        "Two people, CT and MR": list(product(ct[:5], mr[:4])),
    }.items():
        answers = Counter(Comparison(*(measured(data, name) for name in pair)).same_person for pair in pairs)
        print(f"| {title} | {answers[False]} of {len(pairs)} | {answers[None]} |")
    print()


def main():
    parts = {part.__name__: part for part in (growth, lesions, people)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=parts, help="default: all")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
