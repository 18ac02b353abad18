"""What an organ's tokens say of its tissue and its lesions, as a few numbers."""

from math import isnan, nan
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.inference.case import Case, is_clipped
from OWTEngine.inference.folder import Description
from OWTEngine.inference.lesions import Lesion, case_lesions, largest_first
from OWTEngine.inference.phase import PHASES, phase_of
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import host_of
from OWTEngine.search.signature import TIP, signature_of

_MR_WINDOW = (0, 400)  # MR has no units, so its window is given the width of the CT models'
_BLOCK_MM = 8.0  # texture finer than this is grain, and coarser is mottle
_LEAST_BLOCKS = 8


class Traits(NamedTuple):
    """NaN is unknown. Brightness is in HU for CT. Libraries store these in this order.

    The same type holds one organ's traits as numbers, and those of many cases as arrays.
    """

    volume_ml: float
    cut: float  # as in ``Signature``
    mean: float  # without its lesions
    clipped: float  # 1 if the mean is no true HU: that of an MR, or of values beyond the tokens' window
    grain: float = nan  # the standard deviation within blocks
    mottle: float = nan  # and that between the blocks' means
    spleen: float = nan  # this and the next two are other organs' means, which tell how much contrast there is
    portal_vein: float = nan
    cava: float = nan
    phase: float = nan  # an index into PHASES
    lesions: float = nan  # their number; NaN if they were not looked for
    lesion_ml: float = 0.0  # of all together
    largest_mm: float = 0.0  # the longest axial diameter among them
    lesion_contrast: float = 0.0  # their mean less the organ's
    lesion_mottle: float = 0.0  # the standard deviation within them

    @property
    def fragment(self) -> bool:
        return self.cut > TIP

    @property
    def phase_name(self) -> str | None:
        return None if isnan(self.phase) else PHASES[int(self.phase)]


class _Tissue(NamedTuple):
    mean: float
    clipped: bool
    values: np.ndarray
    inside: np.ndarray


_tissues: WeakKeyDictionary[Case, dict[str, _Tissue | None]] = WeakKeyDictionary()
_lesions: WeakKeyDictionary[Case, dict[Organ, list[Lesion]]] = WeakKeyDictionary()
_phases: WeakKeyDictionary[Case, str | None] = WeakKeyDictionary()
_traits: WeakKeyDictionary[Case, dict[Organ, Traits]] = WeakKeyDictionary()


def traits_of(case: Case, organ: Organ) -> Traits:
    """Of an organ that was found."""
    known = _traits.setdefault(case, {})
    if organ not in known:
        signature = signature_of(case, organ)
        tissue = _tissue(case, organ.name)
        assert signature and tissue
        phase = case_phase(case)
        values = [
            signature.volume_ml,
            signature.cut,
            tissue.mean,
            tissue.clipped,
            *_texture(tissue, case.tokens.grid.spacing),
            *(_mean(case, name) or nan for name in ("spleen", "portal_vein", "inferior_vena_cava")),
            PHASES.index(phase) if phase else nan,
            *_lesion_traits(case, organ, tissue.mean),
        ]
        known[organ] = Traits(*values)
    return known[organ]


def case_phase(case: Case) -> str | None:
    """``phase_of``, found once."""
    if case not in _phases:
        _phases[case] = phase_of(case)
    return _phases[case]


def lesions_within(case: Case, organ: Organ) -> list[Lesion]:
    """An organ's candidates, largest first."""
    known = _lesions.setdefault(case, {})
    if organ not in known:
        found = []
        groups = [group for group in lesion_groups(case.model.description, organ) if group in case.groups]
        for group in groups:
            result = case.result(group)
            own = case_lesions(case, result) if result else []
            if own and len(hosts := case.model.description.hosts(group)) > 1:  # such as tumours of either kidney
                masks = {host: one.field for host in hosts if (one := case.result(host))}
                own = [lesion for lesion in own if host_of(lesion.result.field, masks) == organ]
            found += own
        known[organ] = largest_first(found)
    return known[organ]


def lesion_groups(model: Description, organ: Organ) -> list[Organ]:
    return [group for group in model.lesions if organ in model.hosts(group)]


def brightness_range(model: Description) -> tuple[float, float]:
    """What a decoder's 0 and 1 stand for in ``Traits``."""
    low, high = model.framing["window"] or _MR_WINDOW
    return low, high


def _mean(case: Case, name: str) -> float | None:
    tissue = _tissue(case, name)
    return tissue.mean if tissue else None


def _tissue(case: Case, name: str) -> _Tissue | None:
    known = _tissues.setdefault(case, {})
    if name not in known:
        organ = next((organ for organ in case.groups if organ.name == name), None)
        known[name] = _decoded(case, organ) if organ else None
    return known[name]


def _decoded(case: Case, organ: Organ) -> _Tissue | None:
    description = case.model.description
    outline = case.outline(organ)
    if not (outline and (inside := outline.occupancy > description.thresholds["direct"]).any()):
        return None
    texture = case.tissue(organ)
    unit = texture[inside]
    clipped = is_clipped(unit) or not description.framing["window"]
    low, high = brightness_range(description)
    values = np.float32(low) + np.float32(high - low) * texture
    return _Tissue(float(low + (high - low) * unit.mean()), clipped, values, inside)


def _texture(tissue: _Tissue, spacing: np.ndarray) -> tuple[float, float]:
    """Grain and mottle, from the blocks that lie wholly in the organ."""
    sides = np.maximum(np.rint(_BLOCK_MM / spacing), 1).astype(int)
    counts = np.array(tissue.inside.shape) // sides

    def blocks(array: np.ndarray) -> np.ndarray:
        fitted = array[tuple(map(slice, counts * sides))].reshape(np.column_stack([counts, sides]).ravel())
        return fitted.transpose(0, 2, 4, 1, 3, 5).reshape(-1, sides.prod())

    inner = blocks(tissue.values)[blocks(tissue.inside).all(1)]
    if len(inner) < _LEAST_BLOCKS:
        return nan, nan
    return float(np.median(inner.std(1))), float(inner.mean(1).std())


def _lesion_traits(case: Case, organ: Organ, mean: float) -> tuple[float, ...]:
    """The last five of ``Traits``."""
    groups = lesion_groups(case.model.description, organ)
    if not any(case.tokens.looked_for(group.name) for group in groups):
        return (nan,)
    if not (found := lesions_within(case, organ)):
        return (0,)
    low, high = brightness_range(case.model.description)
    threshold = case.model.description.thresholds["direct"]
    layers = filter(None, map(case.layer, groups))
    values = low + (high - low) * np.concatenate([layer.texture[layer.occupancy > threshold] for layer in layers])
    total = sum(lesion.result.volume_ml for lesion in found)
    longest_mm = max(lesion.diameter_mm for lesion in found)
    return len(found), total, longest_mm, float(values.mean()) - mean, float(values.std())
