"""Each lesion of a lesion group by itself, with the numbers that a report gives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from OWTEngine.inference.case import Case
from OWTEngine.inference.result import OrganResult
from OWTEngine.inference.view import row_ends
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import Field
from OWTEngine.scans.scan import Scan, placed

_ANGLES = np.radians(np.arange(0, 180, 2))  # a diameter between two of them is under 0.02% longer
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])


@dataclass(frozen=True, eq=False)
class Lesion:
    result: OrganResult  # of this lesion alone; its organ is the lesion group
    diameter_mm: float  # the longest within an axial slice
    mean_intensity: float | None  # None where tokens have not kept values that high or low

    def row(self) -> dict[str, Any]:
        """As ``segment --json`` lists it."""
        return {
            "group": self.result.organ.name,
            "volume_ml": self.result.volume_ml,
            "diameter_mm": self.diameter_mm,
            "mean_intensity": self.mean_intensity,
            "centre_ras": self.result.centre_ras,
            "cut_off": tuple(self.result.cuts),
        }


def case_lesions(case: Case, result: OrganResult) -> list[Lesion]:
    """Those in one of the case's results, with the intensities of its scan, or else of its tokens."""
    values = case.values(result)
    lesions = []
    for lesion in lesions_in(result, values):
        own = Field(result.box, values).on(lesion.result.box)[lesion.result.mask.voxels]
        lesions.append(lesion if case.keeps(own) else replace(lesion, mean_intensity=None))
    return lesions


def lesions_in(result: OrganResult, values: np.ndarray) -> list[Lesion]:
    """The connected pieces of a mask, whoever drew it, largest first. ``values`` are the scan's, in its box."""
    lesions = []
    for tight, inside in Field(result.mask.grid.whole, result.mask.voxels).pieces():
        box = placed(tight, result.box)
        mask = Scan(inside, result.mask.grid.crop(tight).affine)
        mean = float(f"{values[tight][inside].mean(dtype=float):.4g}")
        lesions.append(Lesion(replace(result, box=box, mask=mask), axial_diameter_mm(mask), mean))
    return largest_first(lesions)


def largest_first(lesions: list[Lesion]) -> list[Lesion]:
    return sorted(lesions, key=lambda lesion: -np.count_nonzero(lesion.result.mask.voxels))


def percent_of_hosts(lesions: np.ndarray, hosts: Iterable[np.ndarray]) -> float | None:
    """The lesions' share of their organs' volume, from masks on one grid. None if the organs are empty."""
    whole = sum(map(np.count_nonzero, hosts))
    return float(f"{100 * np.count_nonzero(lesions) / whole:.3g}") if whole else None


def lesion_percents(results: Mapping[Organ, OrganResult]) -> dict[str, float]:
    """``percent_of_hosts`` for each lesion group among a mask's results, unless its organs are missing."""
    percents = {}
    for group, result in results.items():
        hosts = [one.mask.voxels for organ, one in results.items() if organ.name in group.hosts]
        if hosts and (percent := percent_of_hosts(result.mask.voxels, hosts)) is not None:
            percents[group.name] = percent
    return percents


def axial_diameter_mm(mask: Scan) -> float:
    """The longest distance across a mask within one of those slices that are nearest to axial.

    It is that between two pixels' centres, plus half a pixel: each lies, on average, a quarter within the outline.
    """
    steps = mask.grid.steps
    upright = int(np.abs(steps[:, 2] / mask.grid.spacing).argmax())
    in_plane = np.delete(steps, upright, 0)
    along = np.linalg.cholesky(in_plane @ in_plane.T) @ _DIRECTIONS  # millimetres for a step, in each direction
    planes = (plane for plane in np.moveaxis(mask.voxels, upright, 0) if plane.any())
    longest = max(np.ptp(row_ends(plane) @ along, axis=0).max() for plane in planes)
    return round(float(longest + np.linalg.norm(in_plane, axis=1).mean() / 2), 1)
