"""Tell CT from MR, and both from what no model can read."""

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans.appearance import likelihoods
from OWTEngine.scans.scan import Scan

_SAMPLE = 48  # voxels along each axis
_IF_MRI = "If it is an MRI, name the model (--model mr)."
_SURE = 0.7  # the probability from which a scan is taken for an MRI unasked: a refusal costs less than a wrong model
_MOST_LABELS = 128  # in a label map; a scan has more values
_NAMES = {"PT": "PET", "NM": "nuclear medicine", "US": "ultrasound"}


def guess_modality(scan: Scan, expected: str | None = None) -> str:
    """Return "CT" or "MR", from the file's own word or else from the values, and refuse anything else.

    ``expected`` is the modality of a model that the user named. It settles values that are merely doubtful.
    """
    if scan.modality not in (None, "", "OT", "CT", "MR"):
        name = _NAMES.get(str(scan.modality), scan.modality)
        raise InputError(f"This scan's modality is {name}. Give a CT or an MRI.")
    if scan.modality == "MR":
        return "MR"
    steps = tuple(slice(None, None, max(size // _SAMPLE, 1)) for size in scan.voxels.shape)
    sample = scan.voxels[steps].astype(np.float32)
    hounsfield = _may_be_hounsfield(sample)
    only_air = sample.max() < -50
    if hounsfield and (scan.modality == "CT" or only_air or _has_air_and_water(sample)):
        return "CT"
    if sample.min() == sample.max():
        raise InputError("The scan is blank: its voxels all have one value. Give a CT or an MRI.")
    if not hounsfield and _is_label_map(scan.voxels[steps[:2]], sample):
        raise InputError("This is a label map, not a scan. Give the CT or MRI that it was drawn on.")
    looks = likelihoods(scan) or {"CT": 1.0, "MR": 0.0, "PT": 0.0}
    if hounsfield and looks["MR"] < (1 - _SURE if expected == "MR" else _SURE):
        return "CT"
    values = f"The values run from {sample.min():g} to {sample.max():g}"
    if "CT" in (scan.modality, expected):
        if hounsfield and looks["MR"] < 0.99:
            return "CT"
        raise InputError(
            f"{values}, which are not a CT's Hounsfield units. Give the original CT, or the mr model for an MRI."
        )
    if expected == "MR" or looks["MR"] >= _SURE:
        return "MR"
    if looks["PT"] > looks["CT"]:
        raise InputError(f"The scan is as blurred as a PET. Give a CT or an MRI. {_IF_MRI}")
    raise InputError(
        f"{values} and look like a CT that was rescaled. Give the original CT, in Hounsfield units. {_IF_MRI}"
    )


def _share(sample: np.ndarray, lowest: float, highest: float) -> float:
    return float(np.mean((sample >= lowest) & (sample <= highest)))


def _may_be_hounsfield(sample: np.ndarray) -> bool:
    """Some fat or air, and more soft tissue than bone. A CT that was clipped to a window passes too."""
    lowest = sample.min()
    second = sample[sample > lowest].min(initial=np.inf)
    padded_mr = -1 < second < 10 and len(np.unique(sample)) > _MOST_LABELS  # it starts at zero, but for one value
    if padded_mr or (lowest, sample.max()) == (-128, 127):  # or was rescaled to signed bytes
        return False
    return _share(sample, -np.inf, -50) > 0.01 and _share(sample, -200, 300) >= float(np.mean(sample > 300))


def _has_air_and_water(sample: np.ndarray) -> bool:
    """The two values that define the Hounsfield scale, with little between them."""
    between = _share(sample, -700, -200)
    return min(_share(sample, -1100, -800), _share(sample, -150, 150)) > max(2 * between, 0.005)


def _is_label_map(rows: np.ndarray, sample: np.ndarray) -> bool:
    """Few values, in long runs."""
    filled = rows[..., 1:] != sample.min()
    return len(np.unique(sample)) <= _MOST_LABELS and np.mean((rows[..., 1:] == rows[..., :-1])[filled]) > 0.75
