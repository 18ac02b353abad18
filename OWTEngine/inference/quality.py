"""How far a model's mask can be trusted."""

import numpy as np

from OWTEngine.inference.folder import Description
from OWTEngine.organs import Organ

GOOD = 0.9  # the least quality for each mark
FAIR = 0.8
EDITED = "edited"  # the mark of an outline that is the user's


def doubt(occupancy: np.ndarray, inside: np.ndarray) -> float:
    """The Dice that the mask ``inside`` would lose if the organ's ``occupancy`` were the true probability."""
    return float(1 - 2 * occupancy[inside].sum() / (occupancy.sum() + np.count_nonzero(inside)))


def judge(model: Description, organ: Organ, occupancy: np.ndarray, inside: np.ndarray) -> tuple[float | None, str]:
    """The quality and the mark of a mask: quality = 1 - factor * doubt.

    Models are surer than they are right. The factor is by how much, as measured for this organ on held-out scans.
    """
    factor = model.calibration.get(organ.name)
    if factor is None or organ.name in model.unmeasured:
        return None, "not measured"
    quality = round(max(1 - factor * doubt(occupancy, inside), 0), 3)
    return quality, "good" if quality >= GOOD else "fair" if quality >= FAIR else "poor"
