"""One model's means over its cases. Each case weighs the same in an organ's mean, and each organ in the model's."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from OWTEngine.evaluation.score import Row

PAPER_ORGANS = ("liver", "kidneys", "spleen", "pancreas")
WHOLE = ("l2", "lpips", "ssim", "rms")
ORGAN = (
    *("dice", "surface_dice", "indirect_dice", "indirect_surface_dice", "volume_error", "quality", "rms"),
    *("alone_l2", "alone_lpips", "alone_ssim", "alone_rms", "leakage", "black_l2", "black_ssim"),
)


def summarise(cases: Sequence[Row]) -> Row:
    names = dict.fromkeys(name for case in cases for name in case["organs"])
    organs = {name: _organ({c["case"]: c["organs"][name] for c in cases if name in c["organs"]}) for name in names}
    organs = {name: row for name, row in organs.items() if row["cases"]}  # labelled nowhere: neither right nor wrong
    paper = [name for name in PAPER_ORGANS if "dice" in organs.get(name, {})]
    mean = _means([row for row in organs.values() if row["counted"]], ORGAN)
    if paper:
        mean |= {"paper_dice": fmean(organs[name]["dice"] for name in paper), "paper_organs": paper}
    slices = [case["whole"].get("lpips_slices", 0) for case in cases]
    slices += [row.get("alone_lpips_slices", 0) for case in cases for row in case["organs"].values()]
    return {
        "mean": mean,
        "whole": _means([case["whole"] for case in cases], WHOLE),
        "organs": organs,
        "worst_case": next(iter(ranked(cases)), None),
        "lpips_slices": sum(slices),
    }


def ranked(cases: Sequence[Row]) -> list[Row]:
    """The cases from worst to best: by mean Dice, or by L2 where the model makes no masks."""
    scores = [
        {"case": case["case"]} | _means([row for row in case["organs"].values() if row["counted"]], ["dice"])
        for case in cases
    ]
    if scored := [score for score in scores if "dice" in score]:
        return sorted(scored, key=lambda score: score["dice"])
    errors = [{"case": case["case"], "l2": case["whole"]["l2"]} for case in cases if case["whole"]]
    return sorted(errors, key=lambda score: -score["l2"])


def _organ(rows: dict[str, Row]) -> Row:
    labelled = {case: row for case, row in rows.items() if row["labelled"]}
    summary = {"counted": any(row["counted"] for row in rows.values()), "cases": len(labelled)}
    return summary | _means(list(labelled.values()), ORGAN) | _masks(rows, labelled)


def _masks(rows: dict[str, Row], labelled: dict[str, Row]) -> Row:
    if not any("dice" in row for row in labelled.values()):
        return {}
    worst = min(labelled, key=lambda case: labelled[case]["dice"])
    return {
        "volume_bias": fmean(row["volume_error"] for row in labelled.values()),
        "marks": dict(Counter(row["mark"] for row in labelled.values() if "mark" in row)),
        "worst_case": {"case": worst, "dice": labelled[worst]["dice"]},
        "missed_in": [case for case, row in labelled.items() if not row["found"]],
        "found_unlabelled_in": [case for case, row in rows.items() if row["found"] and case not in labelled],
    }


def _means(rows: Sequence[Row], names: Iterable[str]) -> Row:
    """Volume errors are averaged without their sign."""
    columns = {name: [row[name] for row in rows if row.get(name) is not None] for name in names}
    return {name: fmean(map(abs, one) if name == "volume_error" else one) for name, one in columns.items() if one}
