"""How far a model's mask can be trusted."""

import numpy as np

from OWTEngine.inference.model import Model
from OWTEngine.organs import Organ

GOOD = 0.9  # the least quality for each mark
FAIR = 0.8


def judge(model: Model, organ: Organ, occupancy: np.ndarray, inside: np.ndarray) -> tuple[float | None, str]:
    """The quality and the mark of the mask ``inside``, which lies on the same voxels as the organ's ``occupancy``.

    Quality is the Dice that the mask would have if the occupancy were the true probability.
    """
    if not getattr(model.codec, "probabilities", model.description.codec == "framed"):
        return None, "not measured"
    quality = round(float(2 * occupancy[inside].sum() / (occupancy.sum() + np.count_nonzero(inside))), 3)
    if quality < FAIR:
        return quality, "poor"
    if organ.name in model.description.unmeasured:
        return quality, "not measured"
    return quality, "good" if quality >= GOOD else "fair"
