"""Token Group Encoders: the kept tokens attend to each other."""

import torch
from torch import Tensor, nn

from OWTEngine.networks.backbones import Transformer
from OWTEngine.networks.blocks import LinearAttentionBlock
from OWTEngine.networks.collector import FRAMED_WIDTH, OUTLINE, TEXTURE


class FramedGroupEncoder(nn.Module):
    """One block within one group, so that groups stay independent. It starts as the identity."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.enter, self.leave = nn.Linear(FRAMED_WIDTH, width), nn.Linear(width, FRAMED_WIDTH, bias=False)
        self.block = LinearAttentionBlock(width, heads=1, expansion=2)
        nn.init.zeros_(self.leave.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        """(slices, rows, columns, FRAMED_WIDTH) to the same."""
        gain = torch.cat([_frequency(tokens, TEXTURE), _frequency(tokens, OUTLINE)], -1) ** 1.5 + 1
        update = self.leave(self.block(self.enter(tokens * gain).flatten(1, 2)))
        return tokens + 0.01 * update.reshape(tokens.shape) / gain


def _frequency(tokens: Tensor, block: int) -> Tensor:
    """Each value's frequency. Spectra fall with it, and the block wants values of one size."""
    rows, columns = (torch.arange(n * block, device=tokens.device, dtype=torch.float32) for n in tokens.shape[1:3])
    return (rows.reshape(-1, 1, block, 1) ** 2 + columns.reshape(1, -1, 1, block) ** 2).sqrt().flatten(2)


class AttentionGroupEncoder(Transformer):
    """Blocks over all kept groups together, with a skip round them."""

    def forward(self, x: Tensor, kept: Tensor | None = None) -> Tensor:
        """(batch, tokens, width) to the same. Tokens that are false in ``kept`` (batch, tokens) reach no other."""
        return x + super().forward(x, kept)
