"""A small convolutional encoder and decoder for the paper's equations, built to learn from few scans.

The collector averages patches, and an average forgets where each lay. So both networks multiply each channel by a
cosine of the patch's place: a token then holds a cosine transform of what it attends to, which the decoder can undo.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from OWTEngine.networks.backbones import InputShape, patch_grid
from OWTEngine.networks.blocks import cosines


class Tiling(nn.Module):
    """Cuts a grid of patches into tiles with ``tile`` patches a side. Without ``tile``, the grid is one tile."""

    waves: Tensor

    def __init__(self, shape: InputShape, patch: int, tile: int, width: int) -> None:
        super().__init__()
        _, rows, columns = patch_grid(shape, patch)
        self.size = (tile, tile) if tile else (rows, columns)
        self.counts = patch_grid(shape, patch * tile)[1:] if tile else (1, 1)
        self.register_buffer("waves", _waves(*self.size, width), persistent=False)

    def split(self, features: Tensor) -> Tensor:
        """(batch, width, h, w) to (batch*tiles, patches, width)."""
        tiles = features.unflatten(3, (-1, self.size[1])).unflatten(2, (-1, self.size[0]))
        return tiles.permute(0, 2, 4, 3, 5, 1).flatten(3, 4).flatten(0, 2)

    def join(self, patches: Tensor) -> Tensor:
        """The inverse of ``split``."""
        tiles = patches.unflatten(1, self.size).unflatten(0, (-1, *self.counts))
        return tiles.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _waves(rows: int, columns: int, width: int) -> Tensor:
    """(patches, width): a quarter of the channels are flat, and the rest take the slowest cosines in turn."""
    like = torch.empty(0)
    waves = torch.kron(cosines(rows, rows, like), cosines(columns, columns, like))
    frequency = (torch.arange(rows)[:, None] / rows) ** 2 + (torch.arange(columns) / columns) ** 2
    turns = (torch.arange(width) - width // 4).clamp(min=0) % len(waves)
    return waves[frequency.flatten().argsort(stable=True)[turns]].T.contiguous()


class SliceEncoder(nn.Module):
    """A 2D U-Net that ends at the patches' resolution. ``widths`` are its levels', from half the resolution down.

    Its input holds ``context`` further slices on each side. Its skips stay inside it.
    """

    places: Tensor

    def __init__(self, shape: InputShape, context: int, widths: Sequence[int], blocks: int, patch: int, tiling: Tiling):
        super().__init__()
        channels, _, rows, columns = shape
        patch_grid(shape, 2 ** len(widths))
        self.grid = (1, *tiling.size)
        self.patch = patch
        self.tiling = tiling
        last = _level(patch, widths)
        places = torch.meshgrid(torch.linspace(-1, 1, rows), torch.linspace(-1, 1, columns), indexing="ij")
        self.register_buffer("places", torch.stack(places), persistent=False)
        self.down = nn.ModuleList([_Conv(channels * (2 * context + 1) + 2, widths[0], 4, 2)])
        for fine, coarse in pairwise(widths):
            self.down.append(nn.Sequential(_Conv(fine, coarse, 2, 2), *(_Residual(coarse) for _ in range(blocks))))
        self.narrow = nn.ModuleList(_Conv(coarse, fine, 1) for fine, coarse in pairwise(widths[last:]))
        self.up = nn.ModuleList(_Residual(width) for width in widths[last:-1])
        width = tiling.waves.shape[1]
        self.leave = _Conv(widths[last], width, 1)
        self.leave.norm.weight.data[0] = 0  # this channel is the blank patch's own
        self.blank = nn.Parameter(4 * torch.eye(1, width)[None])

    def forward(self, image: Tensor) -> Tensor:
        """(batch, channels, slices, H, W) to (batch*tiles, patches + 1, width).

        The last patch is blank: there a group's tokens can attend when their organ is not in view.
        """
        x = torch.cat([4 * image.flatten(1, 2) - 1, self.places.expand(len(image), -1, -1, -1)], 1)
        x = x.contiguous(memory_format=torch.channels_last)
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            x = up(skips.pop() + functional.interpolate(narrow(x), scale_factor=2.0))
        patches = self.tiling.split(self.leave(x)) * self.tiling.waves
        return torch.cat([patches, self.blank.expand(len(patches), -1, -1)], 1)

    def spread(self, masks: Tensor) -> Tensor:
        """(batch, groups, H, W) to (batch, tiles, groups, patches + 1): how each mask is shared out among the patches.

        The blank patch counts as one whole patch of every mask.
        """
        shares = self.tiling.split(functional.avg_pool2d(masks, self.patch)).mT
        shares = functional.pad(shares, (0, 1), value=1.0)
        return (shares / shares.sum(2, keepdim=True)).unflatten(0, (len(masks), -1))


class SliceDecoder(nn.Module):
    """Residual convolutions from the patches' resolution up. It takes the encoder's ``widths``."""

    def __init__(self, shape: InputShape, widths: Sequence[int], blocks: int, patch: int, tiling: Tiling) -> None:
        super().__init__()
        self.tiling = tiling
        *finer, first = widths[: _level(patch, widths) + 1]
        layers: list[nn.Module] = [_Conv(tiling.waves.shape[1], first, 1), *(_Residual(first) for _ in range(blocks))]
        for coarse, fine in pairwise([first, *reversed(finer)]):
            layers += [_Conv(coarse, 4 * fine, 1), nn.PixelShuffle(2), _Residual(fine)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(widths[0], 4 * shape[0], 3, padding=1), nn.PixelShuffle(2))

    def forward(self, restored: Tensor) -> Tensor:
        """(batch*tiles, patches, width) to the picture's logits, (batch, channels, 1, H, W)."""
        return self.layers(self.tiling.join(restored * self.tiling.waves))[:, :, None]


def _level(patch: int, widths: Sequence[int]) -> int:
    sizes = [2**level for level in range(1, len(widths) + 1)]
    if patch not in sizes:
        raise ValueError(f"the patch must be one of {sizes}")
    return sizes.index(patch)


class _Conv(nn.Module):
    """A convolution, batch norm and ReLU. The kernel is kept as a matrix, which is what Muon optimizes."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.size = size
        self.stride = stride
        self.kernel = nn.Parameter(nn.init.orthogonal_(torch.empty(outputs, size * size * inputs)))
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.kernel.view(len(self.kernel), self.size, self.size, -1).permute(0, 3, 1, 2)
        return self.norm(functional.conv2d(x, weight, None, self.stride, (self.size - self.stride) // 2)).relu()


class _Residual(_Conv):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
