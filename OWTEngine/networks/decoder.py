"""Decoders: from restored features to a picture."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from OWTEngine.networks import backbones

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


class PatchDecoder(nn.Module):
    """MAE's decoder."""

    positions: Tensor

    def __init__(
        self,
        shape: backbones.InputShape,
        patch: int,
        width: int,
        heads: int,
        depth: int,
        attention: backbones.Attention = "linear",
    ) -> None:
        super().__init__()
        self.patch, self.grid = patch, backbones.patch_grid(shape, patch)
        self.embed = nn.Linear(width, width)
        self.register_buffer("positions", backbones.positions(self.grid, width), persistent=False)
        self.transformer = backbones.Transformer(width, heads, depth, attention)
        self.pixels = nn.Linear(width, shape[0] * patch**2)

    def draw(self, features: Tensor) -> Tensor:
        return backbones.from_patches(self.pixels(features), self.grid, self.patch)

    def forward(self, restored: Tensor) -> Tensor:
        """(batch, d*h*w, width) to the picture's logits, (batch, channels, D, H, W)."""
        return self.draw(self.transformer(self.embed(restored) + self.positions))


class VQGANDecoder(nn.Module):
    """VQGAN's decoder on each slice. It takes the encoder's ``widths``, and has one more block at each level."""

    def __init__(self, shape: backbones.InputShape, widths: Sequence[int], blocks: int, width: int) -> None:
        super().__init__()
        self.grid = backbones.patch_grid(shape, 2 ** (len(widths) - 1))
        layers = [nn.Conv2d(width, widths[-1], 3, padding=1), *backbones.vqgan_middle(widths[-1])]
        for level, (inputs, outputs) in enumerate(pairwise([widths[-1], *reversed(widths)]), 1):
            layers += backbones.vqgan_level(inputs, outputs, blocks + 1, attend=level == 1)
            if level < len(widths):
                layers += [nn.Upsample(scale_factor=2.0), nn.Conv2d(outputs, outputs, 3, padding=1)]
        self.layers = nn.Sequential(*layers, backbones.norm_and_conv(widths[0], shape[0]))

    def forward(self, restored: Tensor) -> Tensor:
        """(batch, d*h*w, width) to the picture's logits, (batch, channels, D, H, W)."""
        slices = restored.unflatten(1, self.grid).flatten(0, 1).permute(0, 3, 1, 2)
        return self.layers(slices).unflatten(0, (-1, self.grid[0])).transpose(1, 2)
