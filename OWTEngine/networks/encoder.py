"""Encoders: from an image to holistic features."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from OWTEngine.networks import backbones
from OWTEngine.networks.blocks import Conv

CUBE, FLAT, POINT, HALVE = (3, 3, 3), (1, 3, 3), (1, 1, 1), (2, 2, 2)


class ConvEncoder(nn.Module):
    """A 3D U-Net that ends at half the in-plane resolution. Its skips stay inside it."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], stem_depth: int = 0, inputs: int = 1) -> None:
        """``stem_depth`` counts the convolutions on the way down at the first level, and ``depths`` at each other."""
        super().__init__()
        self.multiple = (2 ** len(depths), 2 ** len(widths), 2 ** len(widths))
        self.stem = Conv(inputs, widths[0], (3, 4, 4), (1, 2, 2))
        self.fine = nn.ModuleList(Conv(widths[0], widths[0], FLAT) for _ in range(stem_depth))
        for convolution in self.fine.modules():
            if isinstance(convolution, Conv):  # they start quiet, so that a trained encoder can be given more
                nn.init.constant_(convolution.norm.weight, 0.1)
        self.down = nn.ModuleList(
            nn.ModuleList([Conv(fine, coarse, HALVE, HALVE), *(Conv(coarse, coarse, CUBE) for _ in range(depth))])
            for (fine, coarse), depth in zip(pairwise(widths), depths, strict=True)
        )
        self.narrow = nn.ModuleList(Conv(coarse, fine, POINT) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(Conv(width, width, CUBE) for width in widths[1:-1])
        self.enlarge = nn.Upsample(scale_factor=2.0)
        self.leave = Conv(widths[0], widths[0], FLAT)

    def forward(self, image: Tensor) -> Tensor:
        """(batch, inputs, D, H, W), in multiples of ``multiple``, to (batch, widths[0], D, H/2, W/2)."""
        fine = self.stem(image)
        for convolution in self.fine:
            fine = fine + convolution(fine)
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


class PatchEncoder(nn.Module):
    """MAE's encoder without its class token. Its linear layer is a 1 x patch x patch convolution."""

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
        self.embed = nn.Linear(shape[0] * patch**2, width)
        self.register_buffer("positions", backbones.positions(self.grid, width), persistent=False)
        self.transformer = backbones.Transformer(width, heads, depth, attention)

    def patches(self, image: Tensor) -> Tensor:
        return self.embed(backbones.to_patches(image, self.patch)) + self.positions

    def forward(self, image: Tensor) -> Tensor:
        """(batch, channels, D, H, W) to (batch, d*h*w, width)."""
        return self.transformer(self.patches(image))


class VQGANEncoder(nn.Module):
    """VQGAN's encoder on each slice, with no codebook. ``widths`` are its levels', each half as fine as the last."""

    def __init__(self, shape: backbones.InputShape, widths: Sequence[int], blocks: int, width: int) -> None:
        super().__init__()
        self.grid = backbones.patch_grid(shape, 2 ** (len(widths) - 1))
        layers: list[nn.Module] = [nn.Conv2d(shape[0], widths[0], 3, padding=1)]
        for level, (inputs, outputs) in enumerate(pairwise([widths[0], *widths]), 1):
            layers += backbones.vqgan_level(inputs, outputs, blocks, attend=level == len(widths))
            if level < len(widths):
                layers += [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(outputs, outputs, 3, stride=2)]
        self.layers = nn.Sequential(
            *layers, *backbones.vqgan_middle(widths[-1]), backbones.norm_and_conv(widths[-1], width)
        )

    def forward(self, image: Tensor) -> Tensor:
        """(batch, channels, D, H, W) to (batch, d*h*w, width)."""
        features = self.layers(image.transpose(1, 2).flatten(0, 1))
        return features.flatten(2).mT.reshape(len(image), -1, features.shape[1])
