"""Decoders: from restored features to a picture."""

import torch
from torch import Tensor, nn

SHARPNESS = 8  # logits for each unit of share


class FramedDecoder(nn.Module):
    """Fits the outline to the edges in the texture, and takes the ringing out of the texture."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        last = nn.Conv2d(width, 8, 3, padding=1)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.refine = nn.Sequential(
            nn.Conv2d(2, width, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            last,
        )

    def forward(self, restored: Tensor) -> tuple[Tensor, Tensor]:
        """(slices, 2, H, W) to the occupancy's logit and the texture, each (slices, H, W)."""
        update = torch.pixel_shuffle(self.refine(4 * restored - 2), 2)
        return SHARPNESS * (restored[:, 0] - 0.5) + update[:, 0], restored[:, 1] + 0.02 * update[:, 1]
