"""Losses that several methods use."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from OWTEngine.training.preset import Loss
from OWTEngine.training.processes import summed


def share_loss(share: Tensor, target: Tensor, known: Tensor) -> Tensor:
    """Cross-entropy and Dice between two (batch, classes, voxels) shares. ``known`` is (batch, classes)."""
    if not known.all():  # a class that a case does not label is neither right nor wrong in its background
        merge = torch.diag_embed(known.float())
        merge[:, 0] += ~known
        share = merge @ share
    entropy = -(target * (share + 1e-6).log()).sum(1).mean()
    overlap = (share * target).sum((0, 2))[1:]
    total = (share.square().sum((0, 2)) + target.square().sum((0, 2)))[1:]  # squares: least where share equals target
    overlap, total = summed(torch.stack([overlap, total]))
    return 2 * entropy + 1 - ((2 * overlap + 20) / (total + 20)).mean()


class PictureLoss(nn.Module):
    """The paper's equation 5: the mean squared error, and LPIPS on each slice."""

    def __init__(self, loss: Loss) -> None:
        from OWTEngine.networks.lpips import load_lpips

        super().__init__()
        self.weight = loss.lpips
        self.lpips = load_lpips(Path(loss.lpips_folder) if loss.lpips_folder else None) if loss.lpips else None

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # LPIPS holds dropout

    def forward(self, picture: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Both are (batch, channels, D, H, W), from 0 to 1."""
        with torch.autocast(picture.device.type, enabled=False):
            losses = {"l2": (picture - target).square().mean()}
            if self.lpips is not None:
                slices = (image.transpose(1, 2).flatten(0, 1) for image in (picture, target))
                losses["lpips"] = self.weight * self.lpips(*slices, normalize=True).mean()
        return losses
