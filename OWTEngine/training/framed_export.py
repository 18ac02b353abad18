"""The compact model's graphs: encoder, collector and decoder, and those of its further parts."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from OWTEngine.inference.attention import as_blocks
from OWTEngine.networks.blocks import Conv
from OWTEngine.networks.collector import FRAMED_WIDTH, SURE
from OWTEngine.networks.framed import FramedOWT
from OWTEngine.networks.lesions import LesionSeparator, as_channels
from OWTEngine.networks.pose import REGION, THUMBNAIL, PoseFinder
from OWTEngine.training.onnx_graph import save_graph
from OWTEngine.training.quantize import quantize
from OWTEngine.training.samples import Samples


def export_framed(network: FramedOWT, folder: Path, examples: Sequence[Samples]) -> dict[str, Any]:
    """The U-Nets become 8-bit, with the ranges that they show on the first sample of each of the ``examples``."""
    multiple = network.encoder.multiple
    _export_encoder(network, folder / "encoder.onnx")
    quantize(folder / "encoder.onnx", ({"image": as_blocks(one.image[0, 0].numpy(), multiple)} for one in examples))
    _export_tokens(network, folder)
    options: dict[str, Any] = {"multiple": multiple, "lattices": network.lattices}
    if network.collector.detail:
        _export_detail(network, folder / "detail.onnx")
    if network.pose:
        _export_pose(network.pose, folder / "pose.onnx")
        options["region"] = REGION
    if network.separator:
        _export_separator(network.separator, folder / "lesions.onnx", examples)
        options["lesion_multiple"] = network.separator.encoder.multiple
    return {"codec": "framed", "options": options, "thresholds": {"draw": 0.5, "direct": 0.5, "indirect": 0.1}}


def _export_encoder(network: FramedOWT, path: Path) -> None:
    encoder = _on_slices(network.encoder)
    head = nn.Conv2d(network.collector.share.in_channels, network.collector.share.out_channels, 1)
    head.load_state_dict({name: value.squeeze(-1) for name, value in network.collector.share.state_dict().items()})

    def attend(blocks: Tensor) -> tuple[Tensor, ...]:
        """To the organs' shares (D, organs, H/2, W/2); with detail, also the numbers and features of cells in doubt."""
        features = encoder(4 * _as_slices(blocks) - 1)
        logits = head(features)
        powers = (logits - logits.amax(1, keepdim=True)).exp()  # ONNX Runtime's softmax is slow across channels
        total = powers.sum(1, keepdim=True)
        shares = powers[:, 1 : network.groups] / total
        if not network.collector.detail:
            return (shares,)
        doubtful = (total > 1 / SURE).flatten().nonzero().flatten()
        return shares, doubtful, features.movedim(1, -1).flatten(0, 2).index_select(0, doubtful)

    save_graph(nn.ModuleList([encoder, head]), attend, _blocks(encoder.multiple), path)


def _export_detail(network: FramedOWT, path: Path) -> None:
    def split(features: Tensor, pixels: Tensor) -> Tensor:
        logits = network.collector.pixel_logits(features, pixels)
        powers = (logits - logits.amax(0)).exp()
        return powers[1 : network.groups] / powers.sum(0)

    features = torch.zeros(7, network.collector.share.in_channels)
    save_graph(network.collector, split, {"features": (features, (0,)), "pixels": (torch.zeros(7, 4), (0,))}, path)


def _export_pose(finder: PoseFinder, path: Path) -> None:
    flat = _on_slices(finder)

    def vote(blocks: Tensor) -> tuple[Tensor, Tensor]:
        planes = functional.avg_pool2d(_as_slices(blocks), THUMBNAIL[1:])
        votes, organs = flat(planes.unflatten(0, (-1, THUMBNAIL[0])).mean(1))
        return votes.log_softmax(-1), organs.sigmoid()

    save_graph(flat, vote, _blocks(REGION), path)


def _export_separator(separator: LesionSeparator, path: Path, examples: Sequence[Samples]) -> None:
    flat = _on_slices(separator)
    multiple = separator.encoder.multiple

    def separate(image: Tensor, host: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        features = flat.encoder(as_channels(_as_slices(image), _as_slices(host), level))
        logits, clean = flat.heads(features.movedim(1, -1), level)
        return logits.sigmoid(), clean

    inputs = _blocks(multiple) | {"host": _blocks(multiple)["image"], "level": (torch.zeros(1), ())}
    save_graph(flat, separate, inputs, path)
    ranges = (
        {
            "image": as_blocks(one.image[0].numpy(), multiple),
            "host": as_blocks(one.host[0].float().numpy(), multiple),
            "level": one.level[:1].numpy(),
        }
        for one in (example.lesions for example in examples)
        if one
    )
    quantize(path, ranges)


def _export_tokens(network: FramedOWT, folder: Path) -> None:
    """The inputs "lattice" and "half" carry sizes in their shapes alone."""

    def collect(image: Tensor, share: Tensor, lattice: Tensor) -> Tensor:
        return network.collector(image, share, (lattice.shape[0], lattice.shape[1]))

    def decode(tokens: Tensor, half: Tensor) -> tuple[Tensor, Tensor]:
        logit, texture = network.decode(tokens, (2 * half.shape[0], 2 * half.shape[1]))
        return logit.sigmoid(), texture

    share = torch.zeros((3, 22, 26) if network.collector.detail else (3, 11, 13))
    inputs = {"image": torch.zeros(3, 22, 26), "share": share, "lattice": torch.zeros(4, 5)}
    varying = {name: (example, range(example.ndim)) for name, example in inputs.items()}
    save_graph(network.collector, collect, varying, folder / "collector.onnx")
    tokens = torch.zeros(3, 4, 5, FRAMED_WIDTH)
    half = torch.zeros(11, 13)
    save_graph(network, decode, {"tokens": (tokens, (0, 1, 2)), "half": (half, (0, 1))}, folder / "decoder.onnx")


def _blocks(multiple: tuple[int, int, int]) -> dict[str, tuple[Tensor, tuple[int, ...]]]:
    """An example of an image with each axis split into (count, multiple), which shows that sizes divide."""
    return {"image": (torch.zeros(3, multiple[0], 4, multiple[1], 5, multiple[2]), (0, 2, 4))}


def _as_slices(blocks: Tensor) -> Tensor:
    return blocks.flatten(4).flatten(2, 3).flatten(0, 1)[:, None]


def _on_slices[Module: nn.Module](network: Module) -> Module:
    """A copy of a 3D network that takes (D, channels, H, W)."""
    flat = copy.deepcopy(network)
    for name, module in list(flat.named_modules()):
        if isinstance(module, Conv | nn.Upsample):
            flat.set_submodule(name, _SliceConv(module) if isinstance(module, Conv) else _SliceUpsample())
    return flat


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
