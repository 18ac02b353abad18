"""Score models on a data set, and write the report."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from OWTEngine.datasets.check import check_cases
from OWTEngine.datasets.layouts import LabelledScan, find_cases
from OWTEngine.datasets.names import Numbering
from OWTEngine.errors import InputError
from OWTEngine.evaluation.metrics import TOLERANCE_MM
from OWTEngine.evaluation.outputs import Runner
from OWTEngine.evaluation.perceptual import load_perceptual
from OWTEngine.evaluation.report import check_folder, write_report
from OWTEngine.evaluation.score import Row, Scorer
from OWTEngine.evaluation.strip import Strip, fullest_slice
from OWTEngine.evaluation.subject import open_subject
from OWTEngine.evaluation.summary import summarise
from OWTEngine.evaluation.targets import assumed_numbering, find_targets, lesion_targets
from OWTEngine.inference.folder import Description, describe
from OWTEngine.scans.body import Window

VERSION = 1
LPIPS_SLICES = 4
_UNITS = {"CT": "HU", "RGB": "levels of 255"}
_MISPLACED_DICE = 0.05  # an organ that is found and scores less lies elsewhere than its label


def evaluate(
    models: str | Path | Sequence[str | Path],
    data: str | Path,
    output: str | Path,
    labels: Numbering | None = None,
    window: Window | None = None,
    tolerance: float = TOLERANCE_MM,
    lpips_slices: int = LPIPS_SLICES,
    lpips_weights: Path | None = None,
) -> Row:
    """Write ``report.html``, ``report.json``, ``summary.csv`` and ``cases.csv``, and return the JSON's content.

    Args:
        models: "ct", "mr", model folders or training runs, all of one modality.
        data: a folder of labelled scans.
        output: the report's folder.
        labels: each organ's label values, for a data set that does not name them itself.
        window: the lowest and highest value that is compared, in the scan's units. By default, what all models draw.
        tolerance: of surface Dice, in millimetres; in pixels for pictures.
        lpips_slices: the most slices of each picture on which LPIPS is measured. 0 skips it.
        lpips_weights: a folder with the weights of VGG-16, which are otherwise downloaded.
    """
    if not 0 <= tolerance < math.inf or lpips_slices < 0:
        raise InputError("The tolerance and the number of LPIPS slices cannot be negative. Give 0 or more.")
    if window and not -math.inf < window[0] < window[1] < math.inf:
        raise InputError(f"The window {window[0]:g} to {window[1]:g} is empty. Give the lower value first.")
    descriptions = _describe([models] if isinstance(models, str | Path) else models)
    modality = next(iter(descriptions.values())).modality
    cases, notes = _named_cases(Path(data), list(descriptions.values()), labels)
    check_folder(Path(output))
    perceptual, remark = load_perceptual(lpips_slices, lpips_weights)
    runners = {name: Runner(description) for name, description in descriptions.items()}
    rows: dict[str, list[Row]] = {name: [] for name in runners}
    pictures: dict[tuple[str, str], bytes] = {}
    for case in tqdm(cases, "Evaluating", unit="case", disable=None):
        named = case.organs or {}
        targets = {
            name: find_targets(model.organs, named) + lesion_targets(model, named)
            for name, model in descriptions.items()
        }
        scored = {tuple(target.values) for own in targets.values() for target in own if target.counted}
        framings = [runner.framing for runner in runners.values()]
        subject = open_subject(case, sorted(set().union(*scored)), framings, modality, window)
        scorer = Scorer(subject, tolerance, perceptual)
        shown_slice = fullest_slice(subject, sorted(scored))
        for name, runner in runners.items():
            strip = Strip(subject, scorer.view, shown_slice)
            rows[name].append(scorer.score(runner.run(subject), targets[name], strip))
            pictures[name, case.name] = strip.jpeg()
    results = [
        {"name": name, "hash": model.hash, "codec": model.codec, **summarise(rows[name]), "cases": rows[name]}
        for name, model in descriptions.items()
    ]
    windows = {tuple(row["window"]) for own in rows.values() for row in own}
    report = {
        "version": VERSION,
        "data": str(data),
        "case_count": len(cases),
        "modality": modality,
        "units": _UNITS.get(modality, "scanner units"),
        "window": windows.pop() if len(windows) == 1 else None,
        "tolerance": tolerance,
        "tolerance_units": "pixels" if modality == "RGB" else "mm",
        "lpips_slices_per_picture": lpips_slices if perceptual else 0,
        "notes": [*notes, remark, *(note for result in results for note in _doubts(result))],
        "models": results,
    }
    write_report(report, pictures, Path(output))
    return report


def _describe(models: Sequence[str | Path]) -> dict[str, Description]:
    """By name; models that share one go by their folder, as the runs of an ablation do."""
    found = {str(model): describe(model) for model in models}
    if len(kinds := {one.modality for one in found.values()}) != 1:
        raise InputError(f"The models are for {' and '.join(sorted(kinds)) or 'nothing'}. Give models of one modality.")
    unique = len({one.name for one in found.values()}) == len(found)
    return {one.name if unique else given: one for given, one in found.items()}


def _named_cases(
    data: Path, models: Sequence[Description], labels: Numbering | None
) -> tuple[list[LabelledScan], list[str]]:
    """The checked cases, each with names for its label values, and notes on them."""
    cases = find_cases(data, test=True)
    notes = []
    if any(case.for_training for case in cases):
        notes.append("These are the data set's training cases. A model that was trained on them scores too well.")
    unnamed = [case for case in cases if case.organs is None]
    if labels and not unnamed:
        raise InputError(f"{data} names its organs itself. Leave out --labels.")
    numbering = (labels or assumed_numbering(models)) if unnamed else {}
    if unnamed:
        meanings = ", ".join(f"{name}={'+'.join(map(str, values))}" for name, values in numbering.items())
        notes.append(f"The label values were read as {meanings}.")
    named = [replace(case, organs=numbering) if case.organs is None else case for case in cases]
    wanted = {
        target.name: target.values
        for case in named
        for model in models
        for target in find_targets(model.organs, case.organs or {})
        if target.counted
    }
    if not wanted:
        own = dict.fromkeys(name for case in named for name in case.organs or {})
        organs = dict.fromkeys(organ.name for model in models for organ in model.organs)
        raise InputError(
            f"{data} labels {', '.join(own) or 'nothing'}, but none of {', '.join(organs)}. Make the names agree."
        )
    return named, notes + check_cases(cases, {**numbering, **wanted}, [models[0].modality])


def _doubts(result: Row) -> list[str]:
    far = [
        name for name, row in result["organs"].items() if row.get("dice", 1) < _MISPLACED_DICE and not row["missed_in"]
    ]
    advice = "Either the model fails there, or the labels mean other organs."
    return [f"{result['name']} finds {', '.join(far)} away from the labels. {advice}"] if far else []
