"""Restorers (AHER): from token groups back to the image's grid."""

import torch
from torch import Tensor, nn

from OWTEngine.networks.blocks import cosines
from OWTEngine.networks.collector import OUTLINE, TEXTURE


class FramedRestorer(nn.Module):
    """The transpose of the framed collector's weights."""

    def forward(self, tokens: Tensor, size: tuple[int, int]) -> Tensor:
        """(slices, rows, columns, FRAMED_WIDTH) to (slices, 2, *size): share, then texture."""
        texture, share = tokens.split([TEXTURE**2, OUTLINE**2], -1)
        return torch.stack([_restore(share, size, OUTLINE), _restore(texture, size, TEXTURE)], 1)


def _restore(tokens: Tensor, size: tuple[int, int], block: int) -> Tensor:
    spectrum = tokens.unflatten(3, (block, block)).transpose(2, 3).flatten(3).flatten(1, 2)
    return cosines(size[0], spectrum.shape[1], tokens).T @ spectrum @ cosines(size[1], spectrum.shape[2], tokens)


class AttentionRestorer(nn.Module):
    """The paper's equations 3 and 4: each patch is a weighted mean of the kept tokens, however many they are."""

    def __init__(self, width: int, patches: int) -> None:
        super().__init__()
        self.phi, self.psi = nn.Linear(width, patches), nn.Linear(width, width)

    def forward(self, tokens: Tensor, kept: Tensor | None = None) -> Tensor:
        """(batch, tokens, width) to (batch, d*h*w, width), without the tokens that are false in ``kept``."""
        scores = self.phi(tokens).mT
        if kept is not None:
            scores = scores.masked_fill(~kept[:, None], -torch.inf)
        return scores.softmax(2) @ self.psi(tokens)
