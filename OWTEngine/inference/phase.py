"""The contrast phase of a CT, from how bright its vessels are."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from OWTEngine.inference.case import Case

UNENHANCED, ARTERIAL, PORTAL_VENOUS, LATE = PHASES = ("unenhanced", "arterial", "portal venous", "late")
PHASE_ORGANS = ("aorta", "portal_vein", "inferior_vena_cava", "right_kidney", "left_kidney")  # whose means are read

_PLAIN_HU = (15, 60)  # blood without contrast. A kidney without it is no brighter
_ARTERIAL_HU = 130  # the aorta has at least this during the first pass
_AHEAD_OF_PORTAL_HU = 40  # the aorta leads the portal vein by this in the arterial phase
_LEVEL_HU = 15  # vessels within this of each other are equally bright
_AHEAD_OF_CAVA_HU = 65  # late in the arterial phase the portal vein has nearly caught up, but the cava has not
_PORTAL_HU = 100  # the portal vein has at least this in its own phase
_LATE_HU = 95  # and less than this once contrast has left the blood
_CLIPPED_HU = (250, 276)  # tokens and some data sets end at 275 HU, so a mean in here may truly be far higher


def contrast_phase(means: Mapping[str, float | None]) -> str | None:
    """One of ``PHASES``, or None where it cannot be told, as between two phases.

    ``means`` holds organs' mean HU by name. Those of ``PHASE_ORGANS`` are read, and any may be absent or None.
    MR has no such scale: give no means for it.
    """
    aorta, portal, cava, *sides = (means.get(name) for name in PHASE_ORGANS)
    kidneys = [side for side in sides if side is not None]
    if aorta is None or aorta < _PLAIN_HU[0]:
        return None
    if aorta < _PLAIN_HU[1]:
        return UNENHANCED if max(kidneys, default=0) < _PLAIN_HU[1] else LATE
    if portal is None:
        return ARTERIAL if aorta > _CLIPPED_HU[1] else None
    if aorta >= _ARTERIAL_HU and _aorta_leads(aorta, portal, cava):
        return ARTERIAL
    clipped = _CLIPPED_HU[0] < aorta < _CLIPPED_HU[1]
    if portal >= _PORTAL_HU and aorta - portal < _LEVEL_HU and not clipped:
        return PORTAL_VENOUS
    if portal < _LATE_HU and abs(aorta - portal) < _LEVEL_HU and max(kidneys, default=aorta) >= _PLAIN_HU[1]:
        return LATE
    return None


def phase_of(case: "Case", measured: Mapping[str, float | None] | None = None) -> str | None:
    """The phase of a case, from its tokens. Means that were ``measured`` on the scan take the place of theirs."""
    description = case.model.description
    if description.modality != "CT":
        return None
    means = {name: mean for name, mean in (measured or {}).items() if mean is not None}
    low, high = case.tokens.window
    for organ in case.groups:
        if organ.name in PHASE_ORGANS and organ.name not in means and (layer := case.outline(organ)):
            values = case.tissue(organ)[layer.occupancy > description.thresholds["direct"]]
            if values.size:
                means[organ.name] = low + (high - low) * float(values.mean())
    return contrast_phase(means)


def _aorta_leads(aorta: float, portal: float, cava: float | None) -> bool:
    if aorta - portal >= _AHEAD_OF_PORTAL_HU:
        return True
    return cava is not None and aorta - portal >= _LEVEL_HU and aorta - cava >= _AHEAD_OF_CAVA_HU
