"""A small network that tells how the body lies in an image."""

from torch import Tensor, nn
from torch.nn import functional

from OWTEngine.networks.blocks import Conv
from OWTEngine.networks.encoder import CUBE, HALVE

POSES = 16  # each of the three axes reversed or not, and rows swapped with columns or not
THUMBNAIL = (2, 4, 4)  # voxels of the image in one of the thumbnail's
REGION = (8, 16, 16)  # and in one region that votes


class PoseFinder(nn.Module):
    """Each region of a thumbnail votes for a pose. Regions without organs know little, and say so."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Conv(1, width, CUBE),
            Conv(width, 2 * width, HALVE, HALVE),
            Conv(2 * width, 2 * width, CUBE),
            Conv(2 * width, 4 * width, HALVE, HALVE),
        )
        self.context = nn.ModuleList(Conv(4 * width, 4 * width, CUBE) for _ in range(2))
        self.vote = nn.Linear(4 * width, POSES + 1)

    def forward(self, thumbnail: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, 1, D, H, W) to logits of each pose, (batch, D/4, H/4, W/4, POSES), and of organs in each region."""
        x = self.layers(4 * thumbnail - 1)
        for convolution in self.context:
            x = x + convolution(x)
        votes = self.vote(x.movedim(1, -1))
        return votes[..., :POSES], votes[..., POSES]


def shrink(image: Tensor) -> Tensor:
    """(batch, 1, D, H, W) to its thumbnail."""
    return functional.avg_pool3d(image, THUMBNAIL)
