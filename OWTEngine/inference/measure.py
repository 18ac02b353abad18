"""The row of numbers that is reported for each organ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.result import OrganResult
from OWTEngine.inference.view import View
from OWTEngine.organs import Organ
from OWTEngine.scans.placement import lay_on
from OWTEngine.scans.scan import Scan


@dataclass(frozen=True)
class Measurement:
    organ: str
    label: int
    found: bool
    volume_ml: float = 0.0
    mean_intensity: float | None = None  # of the scan; from a token file, of the reconstruction
    length_mm: float | None = None  # head to foot
    centre_ras: tuple[float, ...] | None = None
    cut_off: tuple[str, ...] = ()  # the patient's sides at which the organ runs out of the scan
    quality: float | None = None  # 0 to 1
    mark: str = "not found"  # or "good", "fair", "poor", "not measured"
    reason: str | None = None  # why it was not found
    stops: tuple[str, ...] = ()  # of a tube that runs on: where the mask ends within the scan

    @classmethod
    def of(cls, result: OrganResult, values: np.ndarray) -> "Measurement":
        """``values`` are the scan's, in the result's box."""
        return cls(
            result.organ.name,
            result.organ.label,
            found=True,
            volume_ml=result.volume_ml,
            mean_intensity=float(f"{values[result.mask.voxels].mean(dtype=float):.4g}"),
            length_mm=result.length_mm,
            centre_ras=result.centre_ras,
            cut_off=tuple(result.cuts),
            quality=result.quality,
            mark=result.mark,
            stops=tuple(f"{side} at S {height:.0f} mm" for side, height in result.stops.items()),
        )

    @classmethod
    def missing(cls, organ: Organ, reason: str | None = None) -> "Measurement":
        return cls(organ.name, organ.label, found=False, reason=reason)


def measure(scan: Scan, labels: Scan, organs: Sequence[Organ]) -> list[Measurement]:
    """Measure the organs in a label map on the scan's grid, whoever drew it. Without a model there is no quality."""
    if not lay_on(labels.grid, scan).matches(scan.grid):
        raise InputError("The mask is not on the scan's grid. Give the scan that it was drawn on.")
    labels = Scan(labels.voxels, scan.affine)
    view = View.of(scan)
    results = (OrganResult.of(organ, labels, view) for organ in organs)
    return [
        Measurement.of(result, scan.voxels[result.box]) if result else Measurement.missing(organ)
        for organ, result in zip(organs, results, strict=True)
    ]
