"""Tell CT from MR, and both from what no model can read."""

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans.scan import Scan

_SAMPLE = 48  # voxels along each axis
_IF_MRI = "If it is an MRI, name the model (--model mr)."


def guess_modality(scan: Scan, expected: str | None = None) -> str:
    """Return "CT" or "MR", from the file's own word or else from the values, and refuse anything else.

    ``expected`` is the modality of a model that the user named. "MR" settles values that are merely doubtful.
    """
    if scan.modality not in (None, "", "OT", "CT", "MR"):
        name = {"PT": "PET", "NM": "nuclear medicine", "US": "ultrasound"}.get(str(scan.modality), scan.modality)
        raise InputError(f"This scan's modality is {name}. Give a CT or an MRI.")
    if scan.modality == "MR":
        return "MR"
    steps = tuple(slice(None, None, max(size // _SAMPLE, 1)) for size in scan.voxels.shape)
    sample = scan.voxels[steps].astype(np.float32)
    lowest, highest = float(sample.min()), float(sample.max())
    if np.mean(sample < -50) > 0.01 and np.mean(sample > 3100) < 0.02:
        return "CT"
    if lowest == highest:
        raise InputError("The scan is blank: its voxels all have one value. Give a CT or an MRI.")
    if _is_label_map(scan.voxels[steps[:2]], sample):
        raise InputError("This is a label map, not a scan. Give the CT or MRI that it was drawn on.")
    if "CT" in (scan.modality, expected):
        raise InputError(
            f"The values run from {lowest:g} to {highest:g}, which are not a CT's Hounsfield units. "
            "Give the original CT, or the mr model for an MRI."
        )
    if expected != "MR":
        _check_doubts(scan, sample)
    return "MR"


def _is_label_map(rows: np.ndarray, sample: np.ndarray) -> bool:
    filled = rows[..., 1:] != sample.min()
    return len(np.unique(sample)) <= 128 and np.mean((rows[..., 1:] == rows[..., :-1])[filled]) > 0.75


def _check_doubts(scan: Scan, sample: np.ndarray) -> None:
    """MR has no units, so it is known by what it is not."""
    lowest, highest = sample.min(), sample.max()
    body = sample[sample >= sample[sample > lowest].mean()] - lowest
    first, middle, third = np.percentile(body, [25, 50, 75])
    scaled = highest <= 1.001 or lowest < -0.2 * (highest - lowest) or 254 <= scan.voxels.max() <= 256
    even = third - first < 0.2 * middle  # measured from air, a CT's soft tissues are all alike
    if scaled or even:
        raise InputError(
            f"The values run from {lowest:g} to {highest:g} and look like a CT that was rescaled. "
            f"Give the original CT, in Hounsfield units. {_IF_MRI}"
        )
    if scan.grid.spacing.min() > 2.55 or _sharpness(scan) < 0.3:
        raise InputError(f"The scan is as blurred as a PET. Give a CT or an MRI. {_IF_MRI}")


def _sharpness(scan: Scan) -> float:
    """Curvature over 3 mm against that over 9 mm, along the finest axis. Edges raise it; blur takes it to 1/9."""
    axis = int(scan.grid.spacing.argmin())
    step = max(round(3 / scan.grid.spacing[axis]), 1)
    lines = np.moveaxis(scan.voxels, axis, 2)
    lines = lines[:: max(lines.shape[0] // _SAMPLE, 1), :: max(lines.shape[1] // _SAMPLE, 1)].astype(np.float32)
    if lines.shape[2] < 12 * step:
        return 1.0
    fine, coarse = (np.abs(np.diff(lines[..., ::stride], 2)).mean() for stride in (step, 3 * step))
    return float(fine / max(coarse, 1e-12))
