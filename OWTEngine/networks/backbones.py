"""What the paper's encoders and decoders are made of: MAE's vision transformer, and VQGAN's blocks."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from OWTEngine.networks.blocks import LinearAttentionBlock

type InputShape = tuple[int, int, int, int]  # of one input: (channels, D, H, W)
Attention = Literal["linear", "softmax"]


def patch_grid(shape: InputShape, patch: int) -> tuple[int, int, int]:
    """(d, h, w): an input's size in patches, which are one slice thick."""
    _, depth, height, width = shape
    if height % patch or width % patch:
        raise ValueError(f"the field's rows and columns must be multiples of {patch}")
    return depth, height // patch, width // patch


def positions(grid: Sequence[int], width: int) -> Tensor:
    """(patches, width): fixed sines and cosines of the position, with equal room for each axis longer than one."""
    axes = [axis.flatten() for axis in torch.meshgrid(*map(torch.arange, grid), indexing="ij") if axis.any()]
    count = width // (2 * max(len(axes), 1))
    angles = torch.cat([axis[:, None] / 10000 ** (torch.arange(count) / count) for axis in axes or [torch.zeros(1)]], 1)
    return functional.pad(torch.cat([angles.sin(), angles.cos()], 1), (0, width - 2 * angles.shape[1]))


def to_patches(image: Tensor, patch: int) -> Tensor:
    """(batch, channels, D, H, W) to (batch, d*h*w, channels*patch*patch)."""
    split = image.unflatten(4, (-1, patch)).unflatten(3, (-1, patch))
    return split.permute(0, 2, 3, 5, 1, 4, 6).flatten(4).flatten(1, 3)


def from_patches(patches: Tensor, grid: tuple[int, int, int], patch: int) -> Tensor:
    """The inverse of ``to_patches``."""
    split = patches.unflatten(2, (-1, patch, patch)).unflatten(1, grid)
    return split.permute(0, 4, 1, 2, 5, 3, 6).flatten(5).flatten(3, 4)


def start_like_mae(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)


class SoftmaxAttentionBlock(LinearAttentionBlock):
    """The same layers with the usual attention, as MAE has it."""

    def forward(self, x: Tensor, kept: Tensor | None = None) -> Tensor:
        queries, keys, values = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mask = None if kept is None else kept[:, None, None]
        x = x + self.mix(
            functional.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2).flatten(2)
        )
        return x + self.mlp(x)


class Transformer(nn.Module):
    """Attention blocks, then a norm."""

    def __init__(self, width: int, heads: int, depth: int, attention: Attention = "linear") -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"the width must be a multiple of the {heads} heads")
        block = SoftmaxAttentionBlock if attention == "softmax" else LinearAttentionBlock
        self.blocks = nn.ModuleList(block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, kept: Tensor | None = None) -> Tensor:
        for block in self.blocks:
            x = block(x, kept)
        return self.norm(x)


def norm_and_conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_group_norm(inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))


def vqgan_level(inputs: int, outputs: int, blocks: int, attend: bool = False) -> list[nn.Module]:
    """Residual blocks at one resolution. At the coarsest, attention follows each."""
    layers: list[nn.Module] = []
    for block in range(blocks):
        layers.append(_Residual(outputs if block else inputs, outputs))
        if attend:
            layers.append(_PlaneAttention(outputs))
    return layers


def vqgan_middle(width: int) -> list[nn.Module]:
    return [_Residual(width, width), _PlaneAttention(width), _Residual(width, width)]


def _group_norm(width: int) -> nn.GroupNorm:
    """VQGAN's 32 groups, or fewer where a scaled-down network has too few channels."""
    return nn.GroupNorm(max(n for n in range(1, 33) if width % n == 0 and n <= max(width // 4, 1)), width, 1e-6)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(norm_and_conv(inputs, outputs), norm_and_conv(outputs, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.branch(x)


class _PlaneAttention(nn.Module):
    """Softmax attention with one head, among the pixels of a slice."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.mix = _group_norm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.qkv(self.norm(x).flatten(2).mT)[:, None].chunk(3, -1)
        return x + self.mix(functional.scaled_dot_product_attention(queries, keys, values)[:, 0]).mT.reshape(x.shape)
