"""Measure a mask, whoever drew it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from OWTEngine.datasets.masks import Mask, read_mask
from OWTEngine.inference.measure import Measurement, results_of, rows_of
from OWTEngine.organs import Organ
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan


@dataclass(frozen=True)
class Measured:
    organs: tuple[Organ, ...]
    measurements: list[Measurement]  # one for each of ``organs``
    lesions: list[dict[str, Any]] | None  # a row for each, largest first; None if the mask does not speak of lesions
    notes: tuple[str, ...]


def measure(scan: str | Path | Scan, mask: str | Path | Mask, organs: Sequence[Organ] | None = None) -> Measured:
    """Measure every segment of a mask. ``mask`` and ``organs`` are as for ``read_mask``. No model is used."""
    scan = scan if isinstance(scan, Scan) else read_scan(scan)
    mask = mask if isinstance(mask, Mask) else read_mask(mask, scan, organs)
    results = results_of(scan, mask.segments)
    lesions = None
    return Measured(mask.organs, rows_of(results, mask.organs, scan), lesions, (*scan.notes, *mask.notes))
