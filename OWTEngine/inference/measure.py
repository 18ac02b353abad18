"""Numbers for each organ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from OWTEngine.inference.case import Case
from OWTEngine.inference.folder import Description
from OWTEngine.inference.layers import Layer
from OWTEngine.organs import Organ
from OWTEngine.scans.body import MARGIN_MM
from OWTEngine.scans.scan import Grid, Scan, bounding_box, sides_along

GOOD, FAIR = 0.9, 0.8  # the least quality for each mark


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


def measure(case: Case, mask: Scan, organs: Sequence[Organ]) -> list[Measurement]:
    """Measure a mask that ``case`` made on its scan's grid."""
    return [_measure(case, mask, organ) for organ in organs if organ.label]


def _measure(case: Case, mask: Scan, organ: Organ) -> Measurement:
    layer, outline, grid = case.layer(organ), case.outline(organ), mask.grid
    if layer is None or outline is None:
        return Measurement(organ.name, organ.label, found=False)
    box = grid.box_round(case.tokens.grid.crop(layer.frame))
    inside, part = mask.voxels[box] == organ.label, grid.crop(box)
    if (tight := bounding_box(inside)) is None:
        return Measurement(organ.name, organ.label, found=False)
    planes = inside.sum(0, np.uint16), inside.sum((1, 2), np.uint32)
    profiles = planes[1], planes[0].sum(1), planes[0].sum(0)
    count = int(profiles[0].sum())
    centre = part.to_ras(np.array([profile @ np.arange(len(profile)) / count for profile in profiles]))
    values = case.scan.voxels[box] if case.scan else case.picture([organ], part).voxels
    score, mark = _judge(case.model.description, organ, layer)
    return Measurement(
        organ.name,
        organ.label,
        found=True,
        volume_ml=round(count * grid.voxel_ml, 1),
        mean_intensity=float(f"{values[inside].mean(dtype=float):.4g}"),
        length_mm=round(_length(inside[tight], part), 1),
        centre_ras=tuple(centre.round(1).tolist()),
        cut_off=tuple(cuts(case, outline)),
        quality=score,
        mark=mark,
    )


def _judge(model: Description, organ: Organ, layer: Layer) -> tuple[float | None, str]:
    if model.codec != "framed":  # other decoders draw brightness, which says nothing of certainty
        return None, "not measured"
    score = round(quality(layer), 3)
    mark = "good" if score >= GOOD else "fair" if score >= FAIR else "poor"
    return score, "not measured" if organ.name in model.unmeasured and mark != "poor" else mark


def quality(layer: Layer) -> float:
    """The Dice that the mask would have if the decoder's occupancy were the true probability."""
    inside = layer.occupancy > 0.5
    return float(2 * layer.occupancy[inside].sum() / (layer.occupancy.sum() + np.count_nonzero(inside)))


def _length(inside: np.ndarray, grid: Grid) -> float:
    rise = grid.affine[2, 2::-1]  # millimetres towards the head, for a step along k, j and i
    if np.count_nonzero(np.abs(rise) > 1e-3) == 1:
        return float(np.abs(rise) @ inside.shape)
    return float(np.ptp(np.argwhere(inside) @ rise) + np.abs(rise).max())


def cuts(case: Case, outline: Layer) -> dict[str, float]:
    """The patient's sides at which an organ runs out of the scan, each with the height from which it is missing.

    The body's edge counts as the scan's, since a scan may be padded with air.
    """
    tokens, own = case.tokens, case.tokens.grid.crop(outline.frame)
    inside = outline.occupancy > case.model.description.thresholds["direct"]
    ends = inside.copy()  # of each head-to-foot column: few points, yet they reach any edge that the organ does
    ends[1:-1] &= ~(inside[2:] & inside[:-2])
    points = own.to_ras(np.column_stack(np.unravel_index(np.flatnonzero(ends), ends.shape)))
    heights: dict[str, float] = {}
    for view, margin in ((tokens.grid, MARGIN_MM), (tokens.scan_grid, 0)):
        for index, size, step in zip(view.to_index(points).T, view.shape, view.affine[:3, 2::-1].T, strict=True):
            upright = np.abs(step).argmax() == 2
            slack = (own.spacing[0] / 2 if upright else own.spacing[1] + margin) / np.linalg.norm(step)
            for side, touching in zip(sides_along(step), (index < slack, index > size - 1 - slack), strict=True):
                if touching.any():
                    heights[side] = float(points[touching, 2].mean())
    return dict(sorted(heights.items()))
