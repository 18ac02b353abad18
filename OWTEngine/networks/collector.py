"""Organ Collectors: from holistic features to token groups."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from OWTEngine.networks.blocks import cosines

TEXTURE, OUTLINE = 8, 4  # a framed token holds 8x8 frequencies of the picture and 4x4 of the group's share
FRAMED_WIDTH = TEXTURE**2 + OUTLINE**2
REACH = 8  # the picture is collected in full wherever the share is 1/REACH or more


class FramedCollector(nn.Module):
    """Learns each group's share of every voxel, and lays cosine weights over the group's frame.

    The weights stretch with the frame, so tokens describe an organ wherever it lies. They are orthogonal, so their
    transpose restores all the frequencies that the tokens hold.
    """

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.share = nn.Conv3d(width, classes, 1)
        self.share.get_parameter("bias").data[0] = 4  # most of a scan is background

    def forward(self, image: Tensor, share: Tensor, lattice: tuple[int, int]) -> Tensor:
        """A frame's (slices, H, W) pixels and (slices, H/2, W/2) share to (slices, *lattice, FRAMED_WIDTH)."""
        weight = functional.interpolate(share[:, None], scale_factor=2.0, mode="bilinear")[:, 0]
        texture = image * (REACH * weight).clamp(max=1)
        return torch.cat([_collect(texture, lattice, TEXTURE), _collect(share, lattice, OUTLINE)], -1)


def _collect(values: Tensor, lattice: tuple[int, int], block: int) -> Tensor:
    _, height, width = values.shape
    rows, columns = cosines(height, lattice[0] * block, values), cosines(width, lattice[1] * block, values)
    spectrum = (rows / height) @ values @ (columns.T / width)
    return spectrum.reshape(-1, lattice[0], block, lattice[1], block).transpose(2, 3).flatten(3)


class AttentionCollector(nn.Module):
    """The paper's equations 1 and 2. A slab's slices are joined along the channels, so attention runs over h*w."""

    def __init__(self, slices: int, width: int, groups: int, tokens: int) -> None:
        super().__init__()
        self.slices, self.groups = slices, groups
        self.alpha, self.gamma = nn.Linear(width * slices, groups * tokens), nn.Linear(width * slices, width)

    def forward(self, holistic: Tensor) -> Tensor:
        """(batch, d*h*w, width) to (batch, groups, tokens, width)."""
        columns = holistic.unflatten(1, (self.slices, -1)).permute(0, 2, 3, 1).flatten(2)
        attention = self.alpha(columns).mT.softmax(2)
        return (attention @ self.gamma(columns)).unflatten(1, (self.groups, -1))


class Prompts(nn.Module):
    """Adds each group's text encoding, mapped to the tokens' width, to all of its tokens."""

    encodings: Tensor

    def __init__(self, encodings: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("encodings", encodings, persistent=False)
        self.project = nn.Linear(encodings.shape[1], width)

    def forward(self, groups: Tensor) -> Tensor:
        return groups + self.project(self.encodings)[:, None]
