"""What a preset's ``method`` means: a network, what it is taught, and the graphs that it exports."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from OWTEngine.networks.framed import FramedOWT
from OWTEngine.training.framed_loss import framed_losses
from OWTEngine.training.preset import Preset
from OWTEngine.training.samples import Batch


class Method(nn.Module):
    """The training loop sees only this."""

    network: nn.Module

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Named losses. Their sum is minimised."""
        raise NotImplementedError

    def export(self, folder: Path) -> dict[str, Any]:
        """Write the ONNX graphs, and return the entries of ``model.json`` that say how to run them."""
        raise NotImplementedError


class Framed(Method):
    network: FramedOWT

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.network = FramedOWT(len(preset.organs) + 1, len(preset.extra_labels), **preset.network)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return framed_losses(self.network, batch)

    def export(self, folder: Path) -> dict[str, Any]:
        from OWTEngine.training.framed_export import export_framed

        return export_framed(self.network, folder)


METHODS: dict[str, type[Method]] = {"framed": Framed}
