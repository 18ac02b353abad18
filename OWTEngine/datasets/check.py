"""One check of all cases, before any time is spent on them."""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from tqdm.contrib.concurrent import thread_map

from OWTEngine.datasets.labels import read_labels, read_picture
from OWTEngine.datasets.layouts import LabelledScan, named_organs
from OWTEngine.datasets.names import Numbering, lesions, match
from OWTEngine.errors import InputError
from OWTEngine.files import atomic, digest
from OWTEngine.scans.modality import guess_modality

VERSION = 1
_THREADS = 4  # each holds a whole scan
_VALUES_SHOWN = 8  # in a message: a scan given as labels holds thousands


@dataclass(frozen=True)
class _Contents:
    modality: str
    fingerprint: str
    values: list[int]  # the label values that it holds


def for_each[Result](
    function: Callable[[LabelledScan], Result], cases: Sequence[LabelledScan], title: str
) -> list[Result]:
    """Map in a few threads, with a progress bar under ``title``."""
    threads = min(_THREADS, os.cpu_count() or 1)
    return thread_map(function, cases, max_workers=threads, desc=title, unit="case", disable=None)


def check_cases(
    cases: Sequence[LabelledScan],
    organs: Numbering,
    modalities: Sequence[str] = (),
    held_out: Sequence[LabelledScan] = (),
    cache: Path | None = None,
) -> list[str]:
    """Raise one ``InputError`` that names every faulty case. Otherwise return what the user should know.

    The cases may come from several data sets. ``organs`` are the wanted ones, with their values in data sets that
    name none; ``modalities``, if given, are the allowed ones, the likeliest first. With ``cache``, unchanged
    files are not read again.
    """
    everything = [*cases, *held_out]
    expected = modalities[0] if modalities else None
    results = for_each(lambda case: _inspect(case, organs, expected, cache), everything, "Checking")
    data_sets = list(dict.fromkeys(case.data_set for case in everything))
    titles = [f"{case.name} in {case.data_set}" if len(data_sets) > 1 else case.name for case in everything]
    faults = {n: [result] for n, result in enumerate(results) if isinstance(result, str)}
    read = {n: result for n, result in enumerate(results) if isinstance(result, _Contents)}
    notes = []
    data_set_faults = []
    for data_set in data_sets:
        members = {n: (everything[n], contents) for n, contents in read.items() if everything[n].data_set == data_set}
        counts = Counter(value for _, contents in members.values() for value in contents.values)
        for n, (case, contents) in members.items():
            for fault in _faults(case, contents, organs, modalities, counts, len(members)):
                faults.setdefault(n, []).append(fault)
        labels_any, remarks = _coverage(members.values(), organs)
        notes += [f"{data_set}: {remark}" for remark in remarks]
        if members and organs and not labels_any:
            own = ", ".join(named_organs([everything[n] for n in members])) or f"the values {sorted(counts)}"
            data_set_faults.append(
                f"{data_set} labels none of {', '.join(organs)}. It has {own}. Make the names or values agree."
            )
    firsts: dict[str, int] = {}
    for n, contents in read.items():
        first = firsts.setdefault(contents.fingerprint, n)
        if first < len(cases) <= n:
            faults.setdefault(n, []).append(f"It is held out, but is the same scan as {titles[first]}. Remove one.")
        elif first != n:
            notes.append(f"{titles[n]} is the same scan as {titles[first]}.")
    if faults or data_set_faults:
        lines = [f"[{titles[n]}] {' '.join(faults[n])}" for n in sorted(faults)]
        heading = [f"{len(faults)} of {len(everything)} cases cannot be used."] if faults else []
        raise InputError("\n".join([*heading, *lines, *data_set_faults]))
    return notes


def _faults(
    case: LabelledScan,
    contents: _Contents,
    organs: Numbering,
    modalities: Collection[str],
    counts: Counter[int],
    total: int,
) -> Iterator[str]:
    """``counts`` says how many of the data set's ``total`` cases hold each label value."""
    if modalities and contents.modality not in modalities:
        yield f"It reads as {contents.modality}. Give {' or '.join(modalities)}."
    listed = {value for values in (organs if case.organs is None else case.organs).values() for value in values}
    unknown = [value for value in contents.values if value not in listed]
    if case.organs is None:
        # Data sets label more than is wanted. What most cases hold, or what continues the numbering, is no slip.
        usual = {0, *counts, *listed}
        unknown = [v for v in unknown if 2 * counts[v] < total or (counts[v] < total and v - 1 not in usual) or v < 0]
        if not contents.values:
            yield "Its labels are empty. Label it, or remove it. If no organ is in view, add a dataset.json."
    elif not case.organs:
        yield f"{case.label.name} holds no masks. Add them, or remove the case."
    elif set(case.organs.get("ignore", ())) & set(contents.values):
        yield "It is labelled in part, with nnU-Net's ignore label. Complete it, or remove it."
    if unknown:
        shown = ", ".join(map(str, unknown[:_VALUES_SHOWN])) + (" and more" if unknown[_VALUES_SHOWN:] else "")
        yield f"It holds unknown label values: {shown}. Correct them, or name every value in a dataset.json."


def _coverage(members: Collection[tuple[LabelledScan, _Contents]], organs: Numbering) -> tuple[bool, list[str]]:
    """Whether a data set labels any wanted organ, and remarks on those that some or all of its cases lack."""
    empty = defaultdict(list)
    unnamed = defaultdict(list)
    filled = set()
    for case, contents in members:
        matched = match(organs, case.organs)
        for organ in organs:
            if organ not in matched:
                unnamed[organ].append(case.name)
            elif set(matched[organ]) & set(contents.values):
                filled.add(organ)
            else:
                empty[organ].append(case.name)
    joined = [pair for case, _ in members for pair in lesions(organs, case.organs or ()).items()]
    remarks = list(dict.fromkeys(f"{organ} includes {', '.join(own)}." for organ, own in joined))
    if missing := [organ for organ in organs if organ not in filled]:
        remarks.append(f"no case labels {', '.join(missing)}, so that is neither taught nor scored there.")
    present = [organ for organ in organs if organ in filled]
    for names, lacking in _grouped(present, empty).items():
        remarks.append(
            f"{_subject(lacking, 'is', 'are')} empty in {names}. That is taken as removed or out of view; "
            "if it is only unlabelled, move the case to a folder of its own."
        )
    for names, lacking in _grouped(present, unnamed).items():
        remarks.append(f"{_subject(lacking, 'has', 'have')} no mask in {names}: neither taught nor scored there.")
    return bool(filled), remarks


def _grouped(organs: Sequence[str], cases: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The organs that the same cases lack, under those cases' names, so that they share one remark."""
    groups: dict[str, list[str]] = {}
    for organ in organs:
        if names := cases.get(organ):
            groups.setdefault(", ".join(names), []).append(organ)
    return groups


def _subject(organs: Sequence[str], singular: str, plural: str) -> str:
    return f"{', '.join(organs)} {singular if len(organs) == 1 else plural}"


def _inspect(case: LabelledScan, organs: Numbering, expected: str | None, cache: Path | None) -> _Contents | str:
    """What the case holds, or why it cannot be read."""
    for kind, path in (("labels", case.label), ("scan", case.image)):
        if not path.exists():
            return f"It has no {kind}. Add {path}, or remove the case."
    wanted = sorted({value for values in match(organs, case.organs).values() for value in values})
    name = digest((VERSION, case.stamp(), wanted, expected))[:20]
    stored = cache / f"{name}-check.json" if cache else None
    if stored and stored.exists():
        return _Contents(**json.loads(stored.read_bytes()))
    try:
        contents = _read_contents(case, wanted, expected)
    except InputError as error:
        return str(error)
    if stored:
        with atomic(stored) as scratch:
            scratch.write_text(json.dumps(asdict(contents)))
    return contents


def _read_contents(case: LabelledScan, wanted: list[int], expected: str | None) -> _Contents:
    if case.is_picture:
        voxels, labels = read_picture(case)
        modality = "RGB"
        identity = voxels.tobytes()
    else:
        scan = case.read_scan()
        labels = read_labels(case, scan)
        modality = guess_modality(scan, expected)
        identity = _profiles(scan.voxels)
    values = labels.values() if labels.values else [value for value in wanted if labels.mask([value]).any()]
    return _Contents(modality, hashlib.sha256(identity).hexdigest(), values)


def _profiles(voxels: np.ndarray) -> bytes:
    """The sums of the planes along each axis, which are the same in any file format, axis order and direction."""
    whole = voxels.view(np.int32) if voxels.dtype == np.float32 else voxels  # sums of integers do not depend on order
    shadow = whole.sum(0, np.int64)
    sums = whole.sum((1, 2), np.int64), shadow.sum(0), shadow.sum(1)
    return b"".join(sorted(min(profile.tobytes(), profile[::-1].tobytes()) for profile in sums))
