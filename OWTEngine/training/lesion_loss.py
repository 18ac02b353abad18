"""What the lesion separator is taught."""

import torch
from torch import Tensor
from torch.nn import functional

from OWTEngine.networks.lesions import LesionSeparator
from OWTEngine.training.lesion_samples import LesionSamples, grown
from OWTEngine.training.processes import summed

_SMOOTHING = 30  # voxels, as in a lesion of 9 mm


def lesion_losses(separator: LesionSeparator, batch: LesionSamples) -> dict[str, Tensor]:
    """Cross-entropy and Dice within the organ, cross-entropy round each lesion, and the scan under what was painted."""
    logits, clean = separator(batch.image[:, None], batch.host[:, None].float(), batch.level)
    with torch.autocast(logits.device.type, enabled=False):
        logits = logits[torch.arange(len(logits), device=logits.device), batch.group]
        truth = batch.lesions.float()
        judged = (batch.host & ~batch.unknown).float()
        entropy = functional.binary_cross_entropy_with_logits(logits, truth, judged, reduction="none")
        share = logits.sigmoid() * judged
        overlap = (share * truth).sum((1, 2, 3))
        total = (share + truth * judged).sum((1, 2, 3))
        dice = (2 * overlap + _SMOOTHING) / (total + _SMOOTHING)
        healed = grown(batch.painted, 0, 1) & batch.host
        error = functional.smooth_l1_loss(clean[:, 0], batch.clean, reduction="none", beta=0.03) * healed
        total_entropy, voxels = summed(torch.stack([entropy.sum(), judged.sum()]))
        return {
            "lesions": 2 * total_entropy / voxels.clamp(min=1) + 1 - dice.mean(),
            "each lesion": 2 * ((entropy * batch.care).sum((1, 2, 3)) / (batch.care.sum((1, 2, 3)) + 1)).mean(),
            "clean": 10 * (error.sum((1, 2, 3)) / (healed.sum((1, 2, 3)) + _SMOOTHING)).mean(),
        }
