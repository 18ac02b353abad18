"""The compact model's three graphs: attention, collector and decoder."""

import copy
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from OWTEngine.inference.framed import as_blocks
from OWTEngine.networks.blocks import Conv
from OWTEngine.networks.collector import FRAMED_WIDTH
from OWTEngine.networks.framed import FramedOWT
from OWTEngine.training.onnx_graph import save_graph
from OWTEngine.training.quantize import quantize


def export_framed(network: FramedOWT, folder: Path, images: Iterable[Tensor]) -> dict[str, Any]:
    """The encoder becomes 8-bit, with the ranges that it shows on the (D, H, W) ``images``."""
    flat = copy.deepcopy(network.encoder)
    for name, module in list(flat.named_modules()):
        if isinstance(module, Conv | nn.Upsample):
            flat.set_submodule(name, _SliceConv(module) if isinstance(module, Conv) else _SliceUpsample())
    head = nn.Conv2d(network.collector.share.in_channels, network.collector.share.out_channels, 1)
    head.load_state_dict({name: value.squeeze(-1) for name, value in network.collector.share.state_dict().items()})

    def attend(blocks: Tensor) -> Tensor:
        """The image, with each axis split into (count, multiple), to the organs' shares (D, organs, H/2, W/2)."""
        image = blocks.flatten(4).flatten(2, 3).flatten(0, 1)[:, None]
        logits = head(flat(4 * image - 1))
        powers = (logits - logits.amax(1, keepdim=True)).exp()  # ONNX Runtime's softmax is slow across channels
        return powers[:, 1 : network.groups] / powers.sum(1, keepdim=True)

    def collect(image: Tensor, share: Tensor, lattice: Tensor) -> Tensor:
        return network.collector(image, share, (lattice.shape[0], lattice.shape[1]))

    def decode(tokens: Tensor, half: Tensor) -> tuple[Tensor, Tensor]:
        logit, texture = network.decode(tokens, (2 * half.shape[0], 2 * half.shape[1]))
        return logit.sigmoid(), texture

    depth, rows, columns = flat.multiple
    blocks = torch.zeros(3, depth, 4, rows, 5, columns)
    save_graph(nn.ModuleList([flat, head]), attend, {"image": (blocks, (0, 2, 4))}, folder / "encoder.onnx")
    quantize(folder / "encoder.onnx", ({"image": as_blocks(image.numpy(), flat.multiple)} for image in images))
    # "lattice" and "half" carry sizes in their shapes alone.
    inputs = {"image": torch.zeros(3, 22, 26), "share": torch.zeros(3, 11, 13), "lattice": torch.zeros(4, 5)}
    save_graph(
        network.collector, collect, {n: (x, range(x.ndim)) for n, x in inputs.items()}, folder / "collector.onnx"
    )
    tokens, half = torch.zeros(3, 4, 5, FRAMED_WIDTH), torch.zeros(11, 13)
    save_graph(network, decode, {"tokens": (tokens, (0, 1, 2)), "half": (half, (0, 1))}, folder / "decoder.onnx")
    return {
        "codec": "framed",
        "options": {"multiple": flat.multiple, "lattices": network.lattices},
        "thresholds": {"draw": 0.5, "direct": 0.5, "indirect": 0.1},
    }


class _SliceConv(nn.Module):
    """``Conv`` on (D, channels, H, W), as 2D convolutions: ONNX Runtime runs those over twice as fast as 3D ones."""

    def __init__(self, conv: Conv) -> None:
        super().__init__()
        weight, bias = conv.folded()
        self.weight, self.bias = nn.Parameter(weight.transpose(1, 2).flatten(1, 2).contiguous()), nn.Parameter(bias)
        self.depth, self.stride, self.padding = conv.size[0], conv.stride[1:], conv.padding[1:]

    def forward(self, x: Tensor) -> Tensor:
        if self.depth == 2:
            x = x.reshape(x.shape[0] // 2, 2 * x.shape[1], *x.shape[2:])
        elif self.depth == 3:
            zero = torch.zeros_like(x[:1])
            x = torch.cat([torch.cat([zero, x[:-1]]), x, torch.cat([x[1:], zero])], 1)
        return functional.conv2d(x, self.weight, self.bias, self.stride, self.padding).relu()


class _SliceUpsample(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        twice = x.index_select(0, torch.arange(2 * x.shape[0]) // 2)
        return functional.interpolate(twice, scale_factor=2.0)
