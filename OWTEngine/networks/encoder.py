"""Encoders: from an image to holistic features."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from OWTEngine.networks.blocks import Conv

CUBE, FLAT, POINT, HALVE = (3, 3, 3), (1, 3, 3), (1, 1, 1), (2, 2, 2)


class ConvEncoder(nn.Module):
    """A 3D U-Net that ends at half the in-plane resolution. Its skips stay inside it."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int]) -> None:
        """``depths`` counts the convolutions on the way down, for each level below the first."""
        super().__init__()
        self.multiple = (2 ** len(depths), 2 ** len(widths), 2 ** len(widths))
        self.stem = Conv(1, widths[0], (3, 4, 4), (1, 2, 2))
        self.down = nn.ModuleList(
            nn.ModuleList([Conv(fine, coarse, HALVE, HALVE), *(Conv(coarse, coarse, CUBE) for _ in range(depth))])
            for (fine, coarse), depth in zip(pairwise(widths), depths, strict=True)
        )
        self.narrow = nn.ModuleList(Conv(coarse, fine, POINT) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(Conv(width, width, CUBE) for width in widths[1:-1])
        self.enlarge = nn.Upsample(scale_factor=2.0)
        self.leave = Conv(widths[0], widths[0], FLAT)

    def forward(self, image: Tensor) -> Tensor:
        """(batch, 1, D, H, W), in multiples of ``multiple``, to (batch, widths[0], D, H/2, W/2)."""
        fine = self.stem(image)
        return self.leave(fine + self.enlarge(self._context(fine, 0)))

    def _context(self, x: Tensor, level: int) -> Tensor:
        """What the coarser levels make of ``x``, at half its resolution and with its width."""
        halve, *convolutions = self.down[level].children()
        x = halve(x)
        for convolution in convolutions:
            x = x + convolution(x)
        if level + 1 < len(self.down):
            x = self.up[level](x + self.enlarge(self._context(x, level + 1)))
        return self.narrow[level](x)
