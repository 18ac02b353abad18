"""The paper's model: the five parts with attention tokens. The defaults are the published sizes."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from OWTEngine.networks.backbones import InputShape, start_like_mae
from OWTEngine.networks.collector import AttentionCollector, Prompts
from OWTEngine.networks.convolutional import SliceDecoder, SliceEncoder, Tiling
from OWTEngine.networks.decoder import PatchDecoder, VQGANDecoder
from OWTEngine.networks.encoder import PatchEncoder, VQGANEncoder
from OWTEngine.networks.group_encoder import AttentionGroupEncoder
from OWTEngine.networks.restorer import AttentionRestorer

_DARK = -2  # most of a target is black; a decoder that starts grey overshoots to where the sigmoid has no slope


class PaperOWT(nn.Module):
    """``groups`` counts the background, which comes first. ``text`` is (groups, features): their prompts' encodings.

    ``sharpness`` scales the first weights of the collector's and restorer's attention. Groups differ only by where
    they attend, so a short run needs them to start further apart.

    The "conv" backbone takes ``conv_widths``, and sees ``context`` slices on each side of the one that it draws. With
    ``tile``, equations 1 to 4 run on each square of so many patches a side, and each has ``tokens`` for every group.
    """

    encoder: PatchEncoder | VQGANEncoder | SliceEncoder
    decoder: PatchDecoder | VQGANDecoder | SliceDecoder

    def __init__(
        self,
        shape: InputShape,
        groups: int,
        text: Tensor | None = None,
        context: int = 0,
        *,
        backbone: Literal["vit", "vqgan", "conv"] = "vit",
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
        conv_widths: Sequence[int] = (24, 48, 96, 128, 160),
        tile: int = 0,
        sharpness: float = 1.0,
    ) -> None:
        super().__init__()
        self.tiles = 1
        if backbone != "conv" and (context or tile):
            raise ValueError('only the backbone "conv" takes data.context and network.tile')
        if backbone == "conv":
            if shape[1] > 1:
                raise ValueError('the backbone "conv" takes data.context in place of data.slab')
            tiling = Tiling(shape, patch, tile, width)
            self.tiles = math.prod(tiling.counts)
            self.encoder = SliceEncoder(shape, context, conv_widths, encoder_blocks, patch, tiling)
            self.decoder = SliceDecoder(shape, conv_widths, decoder_blocks, patch, tiling)
        elif backbone == "vit":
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
        if backbone == "conv":
            self._start_clear(tiling.waves, tokens)
        for layer in (self.collector.alpha, self.restorer.phi):
            layer.weight.data *= sharpness

    @torch.no_grad()
    def _start_clear(self, waves: Tensor, tokens: int) -> None:
        """Tokens start as means of the encoder's channels, and are restored to the patches that they came from.

        Channel 0 marks the blank patch. Organs, being rare, start by attending to it, and the restorer passes it over.
        """
        nn.init.eye_(self.collector.gamma.weight)
        nn.init.eye_(self.restorer.psi.weight)
        nn.init.constant_(self.group_encoder.norm.weight, 0.1)
        self.restorer.phi.weight.copy_((waves - waves.mean(0)) / waves.shape[1] ** 0.5)
        self.restorer.phi.weight[:, 0] = -0.75
        self.collector.alpha.weight[:tokens, 0] = -0.25
        self.collector.alpha.weight[tokens:, 0] = 1.4

    def encode(self, image: Tensor) -> Tensor:
        """(batch, channels, D + 2*context, H, W) to (batch, groups, tiles*tokens, width)."""
        return self.collect(self.encoder(image))

    def collect(self, holistic: Tensor) -> Tensor:
        """The encoder's output to (batch, groups, tiles*tokens, width)."""
        groups = self.prompts(self.collector(holistic))
        return groups.unflatten(0, (-1, self.tiles)).transpose(1, 2).flatten(2, 3)

    def decode(self, groups: Tensor, kept: Tensor | None = None) -> Tensor:
        """(batch, any groups, tiles*tokens, width) to (batch, channels, D, H, W), from 0 to 1.

        A group that is false in ``kept`` (batch, groups) is as good as cut out, so samples of one batch can differ.
        """
        groups = groups.unflatten(2, (self.tiles, -1)).transpose(1, 2).flatten(0, 1)
        tokens = groups.flatten(1, 2)
        if kept is not None:
            kept = kept.repeat_interleave(self.tiles, 0).repeat_interleave(groups.shape[2], 1)
            tokens = tokens.masked_fill(~kept[..., None], 0)
        return (self.decoder(self.restorer(self.group_encoder(tokens, kept), kept)).float() + _DARK).sigmoid()
