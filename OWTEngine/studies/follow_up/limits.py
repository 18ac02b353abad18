"""What two scans of one day differ by. ``Testing/benchmarks/follow_up_limits.py`` measures it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from OWTEngine.inference.folder import Description, describe
from OWTEngine.studies.follow_up.conditions import Conditions

VERSION = 1
SPECK_MM = 7  # a smaller lesion is a few voxels, of which a model draws now some and now all
FILE = Path(__file__).with_name("limits.json")


@dataclass(frozen=True)
class Limits:
    """Of one model. Where an entry is lacking, nothing was measured and no verdict is given."""

    volume_percent: dict[str, dict[str, float]] = field(default_factory=dict)  # by kind of pair, then by organ
    usual_doubt: dict[str, dict[str, float]] = field(default_factory=dict)  # 1 - quality in those pairs, likewise
    slip_mm: float = 0.0  # by which an organ that is cut off may be misaligned
    attenuation_hu: dict[str, dict[str, float]] = field(default_factory=dict)  # "unenhanced", "enhanced", "thick"
    lesion_mm: dict[str, list[float]] = field(default_factory=dict)  # by group: a and b of a + b * diameter; a speck's
    stranger_gap_mm: dict[str, float] = field(default_factory=dict)  # see ``likeness``
    least_stranger: float = 0.0

    def volume(self, organ: str, conditions: Conditions, doubt: float, slip_per_mm: float) -> float | None:
        """In percent: hypot(the organ's limit * how much more doubtful than usual its masks are, the cut's part)."""
        if (limit := self.volume_percent.get(conditions.kind, {}).get(organ)) is None:
            return None
        widening = max(doubt / self.usual_doubt[conditions.kind][organ], 1)
        return round(float(np.hypot(limit * widening, 100 * slip_per_mm * self.slip_mm)), 1)

    def attenuation(self, organ: str, conditions: Conditions) -> float | None:
        causes = ["unenhanced" if conditions.unenhanced else "enhanced", *["thick"] * conditions.thick]
        limits = [self.attenuation_hu.get(cause, {}).get(organ) for cause in causes]
        return None if None in limits else round(float(np.linalg.norm(np.array(limits))), 1)

    def lesion(self, group: str, diameter_mm: float) -> float | None:
        """On the diameter of a ball of the lesion's volume."""
        if group not in self.lesion_mm:
            return None
        fixed, relative, speck = self.lesion_mm[group]
        return max(fixed + relative * diameter_mm, speck if diameter_mm < SPECK_MM else 0)


def limits_of(model: Description) -> Limits:
    """Empty for any model but a bundled one."""
    for name, entries in json.loads(FILE.read_bytes())["models"].items():
        if describe(name).hash == model.hash:
            return Limits(**entries)
    return Limits()
