"""One organ in one scan: its mask, and all that follows from the mask, whoever drew it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from OWTEngine.inference.view import View
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import Field
from OWTEngine.scans.scan import Box, Scan


@dataclass(frozen=True, eq=False)
class OrganResult:
    organ: Organ
    box: Box  # round the organ, on the grid of the label map that it came from
    mask: Scan  # boolean, of that box alone
    view: View
    quality: float | None = None  # 0 to 1, where a model drew the mask and can tell
    mark: str = "not measured"  # or "good", "fair", "poor"

    @classmethod
    def of(cls, organ: Organ, labels: Scan, view: View, within: Box | None = None) -> "OrganResult | None":
        """The voxels of ``labels`` that hold the organ's label, or None if there are none.

        ``view`` is that of the scan, on any grid. ``within`` is a box that is known to hold the organ, and saves time.
        """
        within = within or labels.grid.whole
        if (own := Field(within, labels.voxels[within] == organ.label).tight()) is None:
            return None
        return cls(organ, own.box, Scan(own.values, labels.grid.crop(own.box).affine), view)

    @property
    def field(self) -> Field:
        return Field(self.box, self.mask.voxels)

    @property
    def volume_ml(self) -> float:
        return round(int(self._profiles[0].sum()) * self.mask.grid.voxel_ml, 1)

    @property
    def centre(self) -> np.ndarray:
        """The centre of mass along (k, j, i), in the voxels of ``mask``."""
        return np.array([centre_of(profile) for profile in self._profiles])

    @property
    def spread(self) -> np.ndarray:
        """The standard deviation about ``centre``, in voxels."""
        axes = zip(self._profiles, self.centre, strict=True)
        return np.sqrt([np.average((np.arange(len(counts)) - centre) ** 2, weights=counts) for counts, centre in axes])

    @property
    def centre_ras(self) -> tuple[float, ...]:
        return tuple(self.mask.grid.to_ras(self.centre).round(1).tolist())

    @property
    def length_mm(self) -> float:
        """From head to foot."""
        rise = self.mask.grid.steps[:, 2]
        if np.count_nonzero(np.abs(rise) > 1e-3) == 1:
            return round(float(np.abs(rise) @ self.mask.voxels.shape), 1)
        return round(float(np.ptp(np.argwhere(self.mask.voxels) @ rise) + np.abs(rise).max()), 1)

    @cached_property
    def cuts(self) -> dict[str, np.ndarray]:
        """The patient's sides at which the organ runs out of the scan, each with the RAS centre of the cut."""
        return self.view.cuts(self.mask)

    @property
    def stops(self) -> dict[str, float]:
        """For a tube, which runs on beyond its mask: the RAS height of each end that is not the scan's."""
        if not self.organ.facts.tube:
            return {}
        heights = self.mask.grid.corners()[:, 2]
        ends = {"top": float(heights.max()), "bottom": float(heights.min())}
        return {side: height for side, height in ends.items() if side not in self.cuts}

    @cached_property
    def _profiles(self) -> tuple[np.ndarray, ...]:
        """The number of voxels at each k, at each j and at each i."""
        shadow = self.mask.voxels.sum(0, np.uint16)
        return self.mask.voxels.sum((1, 2), np.uint32), shadow.sum(1), shadow.sum(0)


def centre_of(profile: np.ndarray) -> float:
    """The index about which the weights balance."""
    return float(profile @ np.arange(len(profile)) / profile.sum())
