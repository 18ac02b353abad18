"""Measure a mask, whoever drew it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from OWTEngine.datasets.masks import Mask, read_mask
from OWTEngine.inference.lesions import largest_first, lesion_percents, lesions_in
from OWTEngine.inference.measure import Measurement, results_of, rows_of
from OWTEngine.organs import Organ
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan


@dataclass(frozen=True)
class Measured:
    organs: tuple[Organ, ...]
    measurements: list[Measurement]  # one for each of ``organs``
    notes: tuple[str, ...]
    lesions: list[dict[str, Any]] | None = None  # a row for each, largest first; None if the mask has no word on them
    lesion_percent: dict[str, float] = field(default_factory=dict)  # of their organ's volume


def measure(scan: str | Path | Scan, mask: str | Path | Mask, organs: Sequence[Organ] | None = None) -> Measured:
    """Measure every segment of a mask. ``mask`` and ``organs`` are as for ``read_mask``. No model is used."""
    scan = scan if isinstance(scan, Scan) else read_scan(scan)
    mask = mask if isinstance(mask, Mask) else read_mask(mask, scan, organs)
    results = results_of(scan, mask.segments)
    rows = rows_of(results, mask.organs, scan)
    notes = (*scan.notes, *mask.notes)
    if not any(organ.facts.part_of for organ in mask.organs):
        return Measured(mask.organs, rows, notes)
    groups = [result for organ, result in results.items() if organ.facts.part_of]
    lesions = largest_first([lesion for group in groups for lesion in lesions_in(group, scan.voxels[group.box])])
    return Measured(mask.organs, rows, notes, [lesion.row() for lesion in lesions], lesion_percents(results))
