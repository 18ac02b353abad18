"""A scan as token groups."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from OWTEngine.scans.scan import Box, Grid
from OWTEngine.tokens.detail import Detail


@dataclass(frozen=True, eq=False)
class TokenGroup:
    """One organ, or the background. Values are whole multiples of ``step``, so a file holds them exactly."""

    box: Box  # where the group lies on the model's grid
    levels: np.ndarray  # int16 (slices or slabs, *tokens, width)
    step: float

    @classmethod
    def quantize(cls, box: Box, values: np.ndarray, step: float = 0.0) -> "TokenGroup":
        """Round to ``step``, or as finely as 16 bits allow."""
        step = max(step, float(max(values.max(), -values.min())) / 32767, 1e-12)
        return cls(box, np.rint(values * np.float32(1 / step)).astype(np.int16), step)

    @property
    def values(self) -> np.ndarray:
        return self.levels * np.float32(self.step)


@dataclass(frozen=True, eq=False)
class Tokens:
    """All that is kept of a scan. An organ that was not found has no group."""

    groups: Mapping[str, TokenGroup]
    grid: Grid  # the model's: k runs to the head, j to the back, i to the left, however the body lies in RAS
    scan_grid: Grid
    window: tuple[float, float]  # the scan's values that a decoder's 0 and 1 stand for
    model: str  # content hash
    sources: tuple[Path, ...] = ()  # the files that this came from; not stored
    reasons: Mapping[str, str] = field(default_factory=dict)  # why an organ has no group, where the model can tell
    edited: frozenset[str] = frozenset()  # the groups whose outline, or absence, is the user's
    details: Mapping[TokenGroup, Detail] = field(default_factory=dict)  # fine tokens, each of the group that it adds to
    # For the group of an organ with lesions, the tokens that it had with them. Its mask is decoded from those, so
    # that it is the same whether or not lesions were looked for.
    unhealed: Mapping[TokenGroup, TokenGroup] = field(default_factory=dict)

    def looked_for(self, name: str) -> bool:
        """Whether lesions of this group were sought. If so, and it has no tokens, none were found."""
        return name in self.groups or name in self.reasons
