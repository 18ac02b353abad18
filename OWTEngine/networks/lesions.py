"""The part of the collector that parts an organ from its lesions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from OWTEngine.networks.encoder import ConvEncoder

_GAIN = 12  # of the window: a lesion differs from its organ by a small part of it
_MOST = 3  # after that gain. Air and bone would otherwise take up the 8 bits of the exported graph


class LesionSeparator(nn.Module):
    """A U-Net on an organ's frame. It finds each lesion group's share, and draws the organ as it would be without."""

    def __init__(self, groups: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.encoder = ConvEncoder(widths, [2] * (len(widths) - 2) + [1], stem_depth=1, inputs=3)
        self.share = nn.Linear(widths[0], 4 * groups)
        self.clean = nn.Linear(widths[0], 4)
        nn.init.constant_(self.share.bias, -3)  # most of an organ is healthy

    def forward(self, image: Tensor, host: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, 1, D, H, W) pixels, the organ's mask on them, and its (batch,) median.

        Gives the groups' logits, (batch, groups, D, H, W), and the clean picture, (batch, 1, D, H, W).
        """
        level = level.view(-1, 1, 1, 1, 1)
        features = self.encoder(as_channels(image, host, level).contiguous(memory_format=torch.channels_last_3d))
        logits, clean = self.heads(features.movedim(1, -1), level)
        return logits.transpose(1, 2), clean.transpose(1, 2)

    def heads(self, features: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """(..., H/2, W/2, width) to the logits, (..., groups, H, W), and the clean picture, (..., 1, H, W)."""
        logits, clean = (torch.pixel_shuffle(head(features).movedim(-1, -3), 2) for head in (self.share, self.clean))
        return logits.float(), level + clean.float() / _GAIN


def as_channels(image: Tensor, host: Tensor, level: Tensor) -> Tensor:
    """What the U-Net sees, along axis 1: the pixels, their contrast to the organ, and the organ's mask."""
    return torch.cat([4 * image - 1, (_GAIN * (image - level)).clamp(-_MOST, _MOST), host], 1)
