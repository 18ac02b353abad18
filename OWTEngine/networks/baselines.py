"""What the paper compares itself with: a masked autoencoder, and 2D segmenters from MONAI."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from OWTEngine.networks.backbones import Attention, InputShape, from_patches, patch_grid, start_like_mae, to_patches
from OWTEngine.networks.decoder import PatchDecoder
from OWTEngine.networks.encoder import PatchEncoder


class MAE(nn.Module):
    """OWT's encoder and decoder with a class token, and nothing between them.

    ``mask`` is the part of the patches that training hides; ``test_mask``, the part that testing hides. The preset
    `mae` sets ``attention`` to softmax, as published. Stored presets that lack the key were trained with linear.
    """

    def __init__(
        self,
        shape: InputShape,
        *,
        attention: Attention = "linear",
        mask: float = 0.75,
        test_mask: float = 0.25,
        width: int = 768,
        patch: int = 16,
        heads: int = 12,
        decoder_heads: int = 16,
        encoder_blocks: int = 12,
        decoder_blocks: int = 8,
    ) -> None:
        super().__init__()
        if not (0 <= mask < 1 and 0 <= test_mask < 1):
            raise ValueError("mask and test_mask must be at least 0 and below 1")
        self.mask, self.test_mask = mask, test_mask
        self.encoder = PatchEncoder(shape, patch, width, heads, encoder_blocks, attention)
        self.decoder = PatchDecoder(shape, patch, width, decoder_heads, decoder_blocks, attention)
        self.class_token, self.mask_token = (nn.Parameter(0.02 * torch.randn(1, 1, width)) for _ in range(2))
        self.patches = len(self.encoder.positions)
        start_like_mae(self)

    def forward(self, image: Tensor, order: Tensor) -> tuple[Tensor, float]:
        """The picture, and the part of it that was predicted: patches that were shown are copied from the image.

        ``order`` (batch, patches) shuffles the patches, and the last ones are hidden. If none is, all are predicted.
        """
        encoder, decoder, batch = self.encoder, self.decoder, len(image)
        count = max(int(self.patches * (1 - (self.mask if self.training else self.test_mask))), 1)
        shown = order[:, :count, None].expand(-1, -1, self.mask_token.shape[2])
        x = torch.cat([self.class_token.expand(batch, -1, -1), encoder.patches(image).gather(1, shown)], 1)
        x = decoder.embed(encoder.transformer(x)).float()
        filled = self.mask_token.expand(batch, self.patches, -1).scatter(1, shown, x[:, 1:]) + decoder.positions
        picture = decoder.draw(decoder.transformer(torch.cat([x[:, :1], filled], 1))[:, 1:]).float()
        if count == self.patches:
            return picture, 1.0
        hidden = torch.ones_like(filled[..., :1]).scatter(1, shown[..., :1], 0.0)
        mixed = torch.lerp(to_patches(image, encoder.patch), to_patches(picture, encoder.patch), hidden)
        return from_patches(mixed, encoder.grid, encoder.patch), 1 - count / self.patches


class Segmenter(nn.Module):
    """``widths`` are the levels' channels: five for U-Net and U-Net++. The Swin U-Net takes one, a multiple of 12."""

    def __init__(
        self,
        shape: InputShape,
        classes: int,
        *,
        kind: Literal["unet", "unet++", "attention-unet", "swin-unet"] = "unet",
        widths: Sequence[int] = (32, 64, 128, 256, 512),
        swin_depths: Sequence[int] = (2, 2, 2, 2),
    ) -> None:
        vars(torch.jit).setdefault("interface", lambda kind: kind)  # MONAI 1.6 imports it; torch 2.16 has dropped it
        from monai.networks import nets

        super().__init__()
        levels = {"attention-unet": max(len(widths), 3), "swin-unet": 1}.get(kind, 5)
        if len(widths) != levels:
            raise ValueError(f"{kind} needs {levels} widths")
        patch_grid(shape, 32 if kind == "swin-unet" else 2 ** (levels - 1))
        channels = shape[0]
        self.net: nn.Module
        if kind == "unet":
            self.net = nets.BasicUNet(2, channels, classes, [*widths, widths[0]])
        elif kind == "unet++":
            self.net = nets.BasicUNetPlusPlus(2, channels, classes, [*widths, widths[0]])
        elif kind == "attention-unet":
            self.net = nets.AttentionUnet(2, channels, classes, widths, [2] * (levels - 1))
        else:
            self.net = nets.SwinUNETR(channels, classes, depths=swin_depths, feature_size=widths[0], spatial_dims=2)

    def forward(self, image: Tensor) -> Tensor:
        """(batch, channels, D, H, W) to each class's logit, (batch, classes, D, H, W), slice by slice."""
        logits = self.net(image.transpose(1, 2).flatten(0, 1))
        logits = logits[0] if isinstance(logits, list) else logits
        return logits.unflatten(0, (len(image), -1)).transpose(1, 2)
