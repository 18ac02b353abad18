"""The compact model: the five parts with framed tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from OWTEngine.networks.collector import FramedCollector
from OWTEngine.networks.decoder import FramedDecoder
from OWTEngine.networks.encoder import ConvEncoder
from OWTEngine.networks.group_encoder import FramedGroupEncoder
from OWTEngine.networks.lesions import LesionSeparator
from OWTEngine.networks.pose import PoseFinder
from OWTEngine.networks.restorer import FramedRestorer


class FramedOWT(nn.Module):
    """``classes`` are the groups, background first, then ``extra`` labels that are taught but count as background.

    ``lesions`` counts the groups that are nested in an organ. They are no classes: a separator finds them.
    """

    def __init__(
        self,
        groups: int,
        extra: int = 0,
        lesions: int = 0,
        widths: Sequence[int] = (32, 48, 96, 128),
        depths: Sequence[int] = (1, 2, 2),
        lattice: Sequence[int] = (10, 10),
        background_lattice: Sequence[int] = (16, 20),
        stem_depth: int = 0,
        detail: int = 0,
        pose: int = 0,
        group_encoder: int = 32,
        separator: Sequence[int] = (16, 32, 48, 64),
        lesion_lattice: Sequence[int] = (24, 24),
    ) -> None:
        """``detail``, ``pose`` and ``group_encoder`` are the widths of those parts; 0 leaves one out."""
        super().__init__()
        self.groups = groups
        lattices = [background_lattice] + [lattice] * (groups - 1) + [lesion_lattice] * lesions
        self.lattices = [(rows, columns) for rows, columns in lattices]
        self.encoder = ConvEncoder(widths, depths, stem_depth)
        self.collector = FramedCollector(widths[0], groups + extra, detail)
        self.group_encoder = FramedGroupEncoder(group_encoder) if group_encoder else nn.Identity()
        self.restorer = FramedRestorer()
        self.decoder = FramedDecoder()
        self.pose = PoseFinder(pose) if pose else None
        self.separator = LesionSeparator(lesions, separator) if lesions else None

    def features(self, image: Tensor) -> Tensor:
        """(batch, 1, D, H, W) to (batch, D, H/2, W/2, width)."""
        return self.encoder((4 * image - 1).contiguous(memory_format=torch.channels_last_3d)).movedim(1, -1)

    def decode(self, tokens: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """One group's tokens, and nothing else, to its occupancy's logit and its texture: (slices, *size) each."""
        return self.decoder(self.restorer(self.group_encoder(tokens), size))
