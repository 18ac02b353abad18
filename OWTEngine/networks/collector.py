"""Organ Collectors: from holistic features to token groups."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from OWTEngine.networks.blocks import cosines

TEXTURE, OUTLINE = 8, 4  # a framed token holds 8x8 frequencies of the picture and 4x4 of the group's share
FRAMED_WIDTH = TEXTURE**2 + OUTLINE**2
REACH = 8  # the picture is collected in full wherever the share is 1/REACH or more
SURE = 0.98  # a cell of 2x2 pixels in which no class has this share is in doubt


class FramedCollector(nn.Module):
    """Learns each group's share of every voxel, and lays cosine weights over the group's frame.

    Shares are found for cells of 2x2 pixels. With ``detail``, a hidden layer of that width then gives each pixel of a
    cell in doubt its own: few cells are, so thin organs get their outlines at little cost.

    The weights stretch with the frame, so tokens describe an organ wherever it lies. They are orthogonal, so their
    transpose restores all the frequencies that the tokens hold.
    """

    def __init__(self, width: int, classes: int, detail: int = 0) -> None:
        super().__init__()
        self.share = nn.Conv3d(width, classes, 1)
        self.share.get_parameter("bias").data[0] = 4  # most of a scan is background
        self.detail = nn.Sequential(nn.Linear(width + 4, detail), nn.ReLU()) if detail else None
        if detail:
            self.split = nn.Linear(detail, classes * 4, bias=False)
            nn.init.zeros_(self.split.weight)

    def cell_logits(self, features: Tensor) -> Tensor:
        """(cells, width) to (classes, cells)."""
        return torch.addmm(self.share.get_parameter("bias")[:, None], self.share.weight.flatten(1), features.T)

    def pixel_logits(self, features: Tensor, pixels: Tensor) -> Tensor:
        """(cells, width) and each cell's (cells, 4) pixels to (classes, 4, cells)."""
        assert self.detail is not None
        hidden = self.detail(torch.cat([features, (8 * (pixels - pixels.mean(1, keepdim=True))).to(features)], 1))
        return self.cell_logits(features)[:, None] + (self.split.weight @ hidden.T).unflatten(0, (-1, 4))

    def shares(self, features: Tensor, image: Tensor) -> Tensor:
        """(slices, H/2, W/2, width) and (slices, H, W) to (classes, slices, H/2, W/2); with ``detail``, to H and W."""
        cells = features.flatten(0, 2)
        share = self.cell_logits(cells).softmax(0)
        if self.detail is None:
            return share.unflatten(1, features.shape[:3])
        fine = self.pixel_logits(cells, as_cells(image)).softmax(0)
        fine = torch.where(share.amax(0) < SURE, fine, share[:, None]).unflatten(2, features.shape[:3])
        return torch.pixel_shuffle(fine.transpose(1, 2), 2)[:, :, 0]

    def forward(self, image: Tensor, share: Tensor, lattice: tuple[int, int]) -> Tensor:
        """A frame's (slices, H, W) pixels and one group's ``shares`` to (slices, *lattice, FRAMED_WIDTH)."""
        if self.detail is None:
            weight = functional.interpolate(share[:, None], scale_factor=2.0, mode="bilinear")[:, 0]
        else:  # the picture reaches a pixel past a sharp outline
            weight = functional.avg_pool2d(share[:, None], 3, 1, 1, count_include_pad=False)[:, 0]
        texture = image * (REACH * weight).clamp(max=1)
        return torch.cat([_collect(texture, lattice, TEXTURE), _collect(share, lattice, OUTLINE)], -1)


def as_cells(image: Tensor) -> Tensor:
    """(slices, H, W) to (cells, 4): the pixels of each cell, row by row."""
    return image.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).reshape(-1, 4)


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

    def attention(self, holistic: Tensor) -> Tensor:
        """Equation 1: (batch, d*h*w, width) to (batch, groups*tokens, h*w)."""
        return self.alpha(self._columns(holistic)).mT.softmax(2)

    def forward(self, holistic: Tensor) -> Tensor:
        """Equation 2: (batch, d*h*w, width) to (batch, groups, tokens, width)."""
        return (self.attention(holistic) @ self.gamma(self._columns(holistic))).unflatten(1, (self.groups, -1))

    def _columns(self, holistic: Tensor) -> Tensor:
        return holistic.unflatten(1, (self.slices, -1)).permute(0, 2, 3, 1).flatten(2)


class Prompts(nn.Module):
    """Adds each group's text encoding, mapped to the tokens' width, to all of its tokens."""

    encodings: Tensor

    def __init__(self, encodings: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("encodings", encodings, persistent=False)
        self.project = nn.Linear(encodings.shape[1], width)

    def forward(self, groups: Tensor) -> Tensor:
        return groups + self.project(self.encodings)[:, None]
