"""Layers that several parts share."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv(nn.Module):
    """A 3D convolution, batch norm and ReLU. The kernel is kept as a matrix, which is what Muon optimizes."""

    def __init__(
        self, inputs: int, outputs: int, kernel: tuple[int, int, int], stride: tuple[int, int, int] = (1, 1, 1)
    ) -> None:
        super().__init__()
        self.size, self.stride = kernel, stride
        self.padding = tuple((size - step) // 2 for size, step in zip(kernel, stride, strict=True))
        self.kernel = nn.Parameter(torch.empty(outputs, kernel[0] * kernel[1] * kernel[2] * inputs))
        nn.init.orthogonal_(self.kernel)
        self.norm = nn.BatchNorm3d(outputs, momentum=0.02)

    def weight(self) -> Tensor:
        """(outputs, inputs, depth, height, width), channels last in memory."""
        return self.kernel.view(len(self.kernel), *self.size, -1).permute(0, 4, 1, 2, 3)

    def folded(self) -> tuple[Tensor, Tensor]:
        """Weight and bias with the norm's running statistics folded in."""
        scale = self.norm.weight * torch.rsqrt(self.norm.get_buffer("running_var") + self.norm.eps)
        bias = self.norm.bias - self.norm.get_buffer("running_mean") * scale
        return self.weight() * scale.view(-1, 1, 1, 1, 1), bias

    def forward(self, x: Tensor) -> Tensor:
        padding = self.padding
        if self.training and x.shape[2] == 2:  # oneDNN's bf16 weight gradient is garbage on two padded slices
            x, padding = functional.pad(x, (0, 0, 0, 0, padding[0], padding[0])), (0, *padding[1:])
        if self.norm.training:
            return self.norm(functional.conv3d(x, self.weight(), None, self.stride, padding)).relu_()
        return functional.conv3d(x, *self.folded(), self.stride, padding).relu_()


class LinearAttentionBlock(nn.Module):
    """A transformer block with linear attention: a softmax on the queries and one on the keys."""

    def __init__(self, width: int, heads: int, expansion: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.qkv, self.mix = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, expansion * width), nn.GELU(), nn.Linear(expansion * width, width)
        )

    def forward(self, x: Tensor, kept: Tensor | None = None) -> Tensor:
        """(batch, tokens, width) to the same. Tokens that are false in ``kept`` (batch, tokens) reach no other."""
        queries, keys, values = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if kept is not None:
            keys = keys.masked_fill(~kept[:, None, :, None], -torch.inf)
        context = keys.softmax(2).transpose(2, 3) @ values
        x = x + self.mix((queries.softmax(3) @ context).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def cosines(size: int | torch.SymInt, count: int | torch.SymInt, like: Tensor) -> Tensor:
    """(count, size): the slowest cosines over ``size`` samples, with mean square 1; zero past the size."""
    frequency = torch.arange(count, device=like.device, dtype=torch.float32)[:, None]  # type: ignore[arg-type]
    position = torch.arange(size, device=like.device, dtype=torch.float32) + 0.5  # type: ignore[arg-type]
    length = position[-1] + 0.5
    waves = torch.cos(torch.pi * frequency * position / length)
    return waves * torch.where(frequency > 0, 2**0.5, 1.0) * (frequency < length)
