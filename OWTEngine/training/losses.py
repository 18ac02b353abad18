"""Losses that several methods use."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from OWTEngine.networks.convolutional import SliceEncoder
from OWTEngine.networks.paper import PaperOWT
from OWTEngine.training.preset import Loss
from OWTEngine.training.processes import summed
from OWTEngine.training.samples import Samples

SETTLED = 0.995  # a cell whose one class has this share has nothing more to teach
_SMOOTHING = 20  # voxels: a speck of a class that the batch lacks costs little


def merge_unlabelled(share: Tensor, known: Tensor) -> Tensor:
    """A class that a case does not label is neither right nor wrong in its background, so its share joins that.

    ``share`` is (classes, ...), and ``known`` (classes,).
    """
    if known.all():
        return share
    background = share[0] + share[~known].sum(0)
    return torch.cat([background[None], share[1:] * known[1:].view(-1, *[1] * background.ndim)])


def share_loss(share: Tensor, target: Tensor, settled: Tensor | None = None, size: float = 1.0) -> Tensor:
    """Cross-entropy and Dice between two (classes, voxels) shares, whose voxels each count as ``size``.

    ``settled`` counts, for each class, further voxels that are taken to be right.
    """
    settled = share.new_zeros(len(share)) if settled is None else settled
    entropy = -size * (target * (share + 1e-6).log()).sum() / (size * share.shape[1] + settled.sum())
    overlap = size * (share * target).sum(1) + settled
    total = size * (share * share + target * target).sum(1) + 2 * settled  # squares: least where share equals target
    overlap, total = summed(torch.stack([overlap[1:], total[1:]]))
    return 2 * entropy + 1 - ((2 * overlap + _SMOOTHING) / (total + _SMOOTHING)).mean()


def attention_loss(network: PaperOWT, holistic: Tensor, batch: Samples) -> Tensor:
    """How far each group's attention, as a mean over its tokens, is from lying evenly on its organ.

    This is their Kullback-Leibler divergence and Dice loss. In the latter a pancreas counts as much as the background,
    which it does not in L2. An unlabelled organ does not count.
    """
    assert isinstance(network.encoder, SliceEncoder)
    groups = network.collector.groups
    with torch.autocast(holistic.device.type, enabled=False):
        owner = batch.classes * (batch.classes < groups)
        masks = owner == torch.arange(groups, device=owner.device)[:, None, None]
        wanted = network.encoder.spread(masks.float())
        attention = network.collector.attention(holistic.float()).unflatten(1, (groups, -1)).mean(2).view_as(wanted)
        known = batch.known[:, None, :groups, None]
        divergence = (known * functional.kl_div((attention + 1e-8).log(), wanted, reduction="none")).sum(3).mean()
        pairs = torch.stack([attention * wanted, attention.square() + wanted.square()]) * known
        overlap, total = summed(pairs[..., :-1].sum((1, 2, 4))) + 0.01 * pairs.new_tensor([[1], [2]])
        return divergence + 1 - (2 * overlap / total).mean()


class PictureLoss(nn.Module):
    """The paper's equation 5: the mean squared error, and LPIPS on each slice."""

    def __init__(self, loss: Loss) -> None:
        from OWTEngine.networks.lpips import load_lpips

        super().__init__()
        self.weight = loss.lpips
        self.lpips = load_lpips(Path(loss.lpips_folder) if loss.lpips_folder else None) if loss.lpips else None

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # LPIPS holds dropout

    def forward(self, picture: Tensor, target: Tensor, weights: Tensor | float = 1.0) -> dict[str, Tensor]:
        """Both are (batch, channels, D, H, W), from 0 to 1. ``weights`` are the pixels' in the squared error."""
        with torch.autocast(picture.device.type, enabled=False):
            losses = {"l2": (weights * (picture - target).square()).mean()}
            if self.lpips is not None:
                slices = (image.transpose(1, 2).flatten(0, 1) for image in (picture, target))
                losses["lpips"] = self.weight * self.lpips(*slices, normalize=True).mean()
        return losses
