"""The paper's model: the five parts with attention tokens. The defaults are the published sizes."""

import math
from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn

from OWTEngine.networks.backbones import Shape, start_like_mae
from OWTEngine.networks.collector import AttentionCollector, Prompts
from OWTEngine.networks.decoder import PatchDecoder, VQGANDecoder
from OWTEngine.networks.encoder import PatchEncoder, VQGANEncoder
from OWTEngine.networks.group_encoder import AttentionGroupEncoder
from OWTEngine.networks.restorer import AttentionRestorer

_DARK = -2  # most of a target is black; a decoder that starts grey overshoots to where the sigmoid has no slope


class PaperOWT(nn.Module):
    """``groups`` counts the background, which comes first. ``text`` is (groups, features): their prompts' encodings.

    ``sharpness`` scales the first weights of the collector's and restorer's attention. Groups differ only by where
    they attend, so a short run needs them to start further apart.
    """

    encoder: PatchEncoder | VQGANEncoder
    decoder: PatchDecoder | VQGANDecoder

    def __init__(
        self,
        shape: Shape,
        groups: int,
        text: Tensor | None = None,
        *,
        backbone: Literal["vit", "vqgan"] = "vit",
        tokens: int = 20,
        width: int = 768,
        patch: int = 16,
        heads: int = 12,
        decoder_heads: int = 16,
        encoder_blocks: int = 6,
        group_blocks: int = 6,
        decoder_blocks: int = 8,
        vqgan_widths: Sequence[int] = (128, 128, 256, 256, 512),
        vqgan_blocks: int = 2,
        sharpness: float = 1.0,
    ) -> None:
        super().__init__()
        if backbone == "vit":
            self.encoder = PatchEncoder(shape, patch, width, heads, encoder_blocks)
            self.decoder = PatchDecoder(shape, patch, width, decoder_heads, decoder_blocks)
        else:
            self.encoder = VQGANEncoder(shape, vqgan_widths, vqgan_blocks, width)
            self.decoder = VQGANDecoder(shape, vqgan_widths, vqgan_blocks, width)
        self.collector = AttentionCollector(shape[1], width, groups, tokens)
        self.prompts = nn.Identity() if text is None else Prompts(text, width)
        self.group_encoder = AttentionGroupEncoder(width, heads, group_blocks)
        self.restorer = AttentionRestorer(width, math.prod(self.encoder.grid))
        start_like_mae(self)
        for layer in (self.collector.alpha, self.restorer.phi):
            layer.weight.data *= sharpness

    def encode(self, image: Tensor) -> Tensor:
        """(batch, channels, D, H, W) to (batch, groups, tokens, width)."""
        return self.prompts(self.collector(self.encoder(image)))

    def decode(self, groups: Tensor, kept: Tensor | None = None) -> Tensor:
        """(batch, any groups, tokens, width) to (batch, channels, D, H, W), from 0 to 1.

        A group that is false in ``kept`` (batch, groups) is as good as cut out, so samples of one batch can differ.
        """
        tokens = groups.flatten(1, 2)
        if kept is not None:
            kept = kept.repeat_interleave(groups.shape[2], 1)
            tokens = tokens.masked_fill(~kept[..., None], 0)
        return (self.decoder(self.restorer(self.group_encoder(tokens, kept), kept)).float() + _DARK).sigmoid()
