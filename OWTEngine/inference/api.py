"""The three things to do with a scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case, ModelLike, ScanLike, open_case
from OWTEngine.inference.finding import TOO_DOUBTFUL
from OWTEngine.inference.measure import Measurement
from OWTEngine.inference.result import OrganResult
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.write import write_mask
from OWTEngine.tokens.groups import Tokens

type Names = str | Sequence[str] | None

_WINDOW_END = 0.02  # of the window: a decoded value this near either end may have been clipped
_MOST_CLIPPED = 0.02  # of an organ's voxels. So much gas would move its mean by 18 HU


@dataclass(frozen=True, eq=False)
class Segmentation:
    mask: Scan  # on the scan's grid
    organs: tuple[Organ, ...]
    measurements: list[Measurement]
    model: str
    notes: tuple[str, ...]  # what the user should know about the scan and the model

    def save(self, path: str | Path) -> None:
        """Write the mask in the format that the extension names."""
        write_mask(self.mask, path, self.organs)


def encode(scan: ScanLike, model: ModelLike = None) -> Tokens:
    """The scan's token groups."""
    return open_case(scan, model).tokens


def segment(
    scan: ScanLike | Case,
    organs: Names = None,
    model: ModelLike = None,
    mask: str = "direct",
    threshold: float | None = None,
) -> Segmentation:
    """Masks and measurements of the named organs, or of all.

    ``mask`` is "direct" or "indirect". ``threshold`` lies between 0 and 1; without one, the model's is used.
    """
    case = scan if isinstance(scan, Case) else open_case(scan, model, background=mask != "direct")
    description = case.model.description
    chosen = description.organs if organs is None else tuple(o for o in description.select(organs) if o.label)
    if not chosen:
        raise InputError("The background has no mask. Name at least one organ.")
    labels, results = case.segment(chosen, mask, threshold)
    rows = [_row(case, results[organ]) if organ in results else _missing(case, organ) for organ in chosen]
    notes = case.notes
    if clipped := [
        organ.title for organ, row in zip(chosen, rows, strict=True) if row.found and row.mean_intensity is None
    ]:
        notes += (
            f"No mean intensity is given for: {', '.join(clipped)}. Tokens do not keep values that high or low. "
            "Give the scan itself.",
        )
    return Segmentation(labels, chosen, rows, description.name, notes)


def _missing(case: Case, organ: Organ) -> Measurement:
    found = organ.name in case.tokens.groups  # but none of it passes this mask's threshold
    return Measurement.missing(organ, TOO_DOUBTFUL if found else case.tokens.reasons.get(organ.name))


def _row(case: Case, result: OrganResult) -> Measurement:
    if case.scan:
        return Measurement.of(result, case.scan.voxels[result.box])
    values = case.picture(case.groups if case.model.codec.independent else [result.organ], result.mask.grid).voxels
    row = Measurement.of(result, values)
    low, high = case.tokens.window
    unit = (values[result.mask.voxels] - np.float32(low)) / (high - low)
    clipped = np.mean(np.minimum(unit, 1 - unit) < _WINDOW_END)
    # A window that follows the scan's percentiles, as for MR, clips little more than noise.
    return replace(row, mean_intensity=None) if case.model.framing.window and clipped > _MOST_CLIPPED else row


def reconstruct(scan: ScanLike | Case, organs: Names = None, model: ModelLike = None) -> Scan:
    """The picture that the named token groups draw, or all of them, in the scan's units and on its grid."""
    case = scan if isinstance(scan, Case) else open_case(scan, model)
    description = case.model.description
    groups = description.groups if organs is None else description.select(organs)
    if description.groups[0] in groups:
        case.need_background("This reconstruction")
    return case.picture(groups)
