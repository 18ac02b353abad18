"""The row of numbers that is reported for each organ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from OWTEngine.inference.result import OrganResult
from OWTEngine.inference.shape import longest_axis_mm
from OWTEngine.inference.tissue import median_and_sd, parenchyma
from OWTEngine.inference.view import View
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import Field
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.threads import in_threads

_WITH_PARENCHYMA = ("liver", "spleen")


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
    mark: str = "not found"  # or "good", "fair", "poor", "edited", "not measured"
    reason: str | None = None  # why it was not found
    stops: tuple[str, ...] = ()  # of a tube that runs on: where the mask ends within the scan
    edited: bool = False  # the model's mask was corrected
    # The details, which take time and are filled in by ``with_details``. The intensities need the scan itself.
    median_intensity: float | None = field(default=None, compare=False)
    sd_intensity: float | None = field(default=None, compare=False)
    parenchyma_intensity: float | None = field(default=None, compare=False)  # without vessels and lesions
    longest_axis_mm: float | None = field(default=None, compare=False)

    @classmethod
    def of(cls, result: OrganResult, values: np.ndarray) -> "Measurement":
        """``values`` are the scan's, in the result's box."""
        return cls(
            result.organ.name,
            result.organ.label,
            found=True,
            volume_ml=result.volume_ml,
            mean_intensity=_rounded(values[result.mask.voxels].mean(dtype=float)),
            length_mm=result.length_mm,
            centre_ras=result.centre_ras,
            cut_off=tuple(result.cuts),
            quality=result.quality,
            mark=result.mark,
            stops=tuple(f"{side} at S {height:z.0f} mm" for side, height in result.stops.items()),
            edited=result.mark == "edited",
        )

    @classmethod
    def missing(cls, organ: Organ, reason: str | None = None) -> "Measurement":
        return cls(organ.name, organ.label, found=False, reason=reason)


def results_of(scan: Scan, segments: Mapping[Organ, Field]) -> dict[Organ, OrganResult]:
    """Of segments that may overlap."""
    view = View.of(scan)
    return {
        organ: OrganResult(organ, box, Scan(inside, scan.grid.crop(box).affine), view)
        for organ, (box, inside) in segments.items()
    }


def rows_of(results: Mapping[Organ, OrganResult], organs: Sequence[Organ], scan: Scan) -> list[Measurement]:
    """A row with details for each of ``organs``."""
    rows = [
        Measurement.of(results[organ], scan.voxels[results[organ].box])
        if organ in results
        else Measurement.missing(organ)
        for organ in organs
    ]
    return with_details(rows, results, scan)


def with_details(
    rows: Sequence[Measurement], results: Mapping[Organ, OrganResult], scan: Scan | None
) -> list[Measurement]:
    """The rows with their details. Lesions among the results are left out of their organ's parenchyma."""
    named = {organ.name: result for organ, result in results.items()}

    def detailed(row: Measurement, result: OrganResult) -> Measurement:
        row = replace(row, longest_axis_mm=round(longest_axis_mm(result.mask), 1))
        if scan is None:
            return row
        values = scan.voxels[result.box]
        median, sd = median_and_sd(values[result.mask.voxels])
        row = replace(row, median_intensity=_rounded(median), sd_intensity=_rounded(sd))
        if row.organ not in _WITH_PARENCHYMA:
            return row
        lesions = [one for organ, one in results.items() if row.organ in organ.hosts]
        return replace(row, parenchyma_intensity=_rounded(parenchyma(values, _without(result, lesions))))

    return in_threads(lambda row: detailed(row, named[row.organ]) if row.organ in named else row, rows)


def _without(result: OrganResult, parts: Sequence[OrganResult]) -> Scan:
    inside = result.mask.voxels.copy() if parts else result.mask.voxels
    for part in parts:
        indices = np.argwhere(part.mask.voxels) + [a.start - b.start for a, b in zip(part.box, result.box, strict=True)]
        inside[tuple(indices[((indices >= 0) & (indices < inside.shape)).all(1)].T)] = False
    return Scan(inside, result.mask.affine)


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")
