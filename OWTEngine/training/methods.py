"""What a preset's ``method`` means: a network, what it is taught, what it draws, and the graphs that it exports."""

import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic
import torch
from torch import Tensor, nn
from torch.nn import functional

from OWTEngine.networks.baselines import MAE, Segmenter
from OWTEngine.networks.framed import FramedOWT
from OWTEngine.networks.paper import PaperOWT
from OWTEngine.training.framed_export import export_framed
from OWTEngine.training.framed_loss import decode_groups, framed_losses
from OWTEngine.training.lesion_loss import lesion_losses
from OWTEngine.training.losses import PictureLoss, attention_loss, merge_unlabelled, share_loss
from OWTEngine.training.onnx_graph import save_graph
from OWTEngine.training.preset import STRICT, Preset, explain, wrong_preset
from OWTEngine.training.prompts import encode_prompts, write_prompts
from OWTEngine.training.samples import Samples

THRESHOLDS = {"draw": 0.02, "direct": 0.15, "indirect": 0.15}  # the paper's
_MAY_BE_ZERO = ("depths", "stem_depth", "detail", "pose", "group_encoder", "tile")  # keys of [network]


class Drawing(NamedTuple):
    """Of each sample's middle slice. What a method does not make is None."""

    picture: Tensor | None  # (batch, channels, H, W), from all groups
    labels: Tensor | None  # (batch, H, W), from each group alone


class Method(nn.Module):
    """The training loop sees only this."""

    network: nn.Module
    by_class: tuple[str, ...] = ()  # the layers whose rows belong to the classes, in order

    def forward(self, batch: Samples) -> dict[str, Tensor]:
        """Named losses. Their sum is minimised."""
        raise NotImplementedError

    def draw(self, batch: Samples) -> Drawing:
        raise NotImplementedError

    def export(self, folder: Path, examples: Iterable[Samples]) -> dict[str, Any]:
        """Write the ONNX graphs, and return the entries of ``model.json`` that say how to run them.

        ``examples`` show what the network's inputs are like.
        """
        raise NotImplementedError


class Framed(Method):
    network: FramedOWT
    by_class = ("collector.share", "collector.split")

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.network = _build(FramedOWT, preset, len(preset.organs) + 1, len(preset.extra_labels), len(preset.nested))
        self.decoded = min(0.3, 1.2 / preset.schedule.batch)  # the decoder is small, and learns from few samples
        self.favour = preset.by_class(preset.loss.favour)
        if (np.array(preset.patches) % self.network.encoder.multiple).any():
            raise wrong_preset(preset.name, [f"patches must be multiples of {list(self.network.encoder.multiple)}"])

    def forward(self, batch: Samples) -> dict[str, Tensor]:
        losses = framed_losses(self.network, batch, self.favour, self.decoded) if batch.image.numel() else {}
        if batch.lesions and self.network.separator:
            losses |= lesion_losses(self.network.separator, batch.lesions)
        return losses

    def draw(self, batch: Samples) -> Drawing:
        images = middle(batch.image)
        features = self.network.features(batch.image)
        shares = self.network.collector.shares(features[:, features.shape[1] // 2], images[:, 0]).transpose(0, 1)
        occupancy, texture = images.new_zeros(2, len(images), self.network.groups, *images.shape[2:])
        for n, (share, image) in enumerate(zip(shares, images, strict=True)):
            everything = torch.ones_like(batch.kept[n])
            for group, frame, logit, drawn in decode_groups(
                self.network, share[:, None], image, everything, everything
            ):
                occupancy[n, group][None][frame], texture[n, group][None][frame] = logit.sigmoid(), drawn
        picture = texture.gather(1, occupancy.argmax(1, keepdim=True)) * (occupancy.sum(1, keepdim=True) > 0.5)
        return Drawing(picture, _strongest(occupancy[:, 1:], 0.5))

    def export(self, folder: Path, examples: Iterable[Samples]) -> dict[str, Any]:
        return export_framed(self.network, folder, list(examples))


class Paper(Method):
    network: PaperOWT
    by_class = ("collector.alpha",)

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        text = encode_prompts(write_prompts(preset), preset.text.encoder) if preset.text.encoder else None
        self.shape = preset.input_shape
        self.context = preset.data.context
        self.network = _build(PaperOWT, preset, self.shape, len(preset.organs) + 1, text, self.context)
        self.loss = PictureLoss(preset.loss)
        self.guidance = preset.loss.attention
        self.favour = preset.by_class(preset.loss.favour) if preset.loss.favour else None

    def forward(self, batch: Samples) -> dict[str, Tensor]:
        kept, target = group_target(batch)
        holistic = self.network.encoder(batch.image)
        # L2 shares a doubtful pixel among the groups by their odds, which these weights multiply.
        weights = target.new_tensor(self.favour)[batch.classes[:, None]] if self.favour else 1.0
        losses = self.loss(self.network.decode(self.network.collect(holistic), kept), target, weights)
        if self.guidance:
            losses["attention"] = self.guidance * attention_loss(self.network, holistic, batch)
        return losses

    def draw(self, batch: Samples) -> Drawing:
        groups = self.network.encode(batch.image)
        organs = [middle(self.network.decode(organ)).amax(1) for organ in groups[:, 1:].split(1, 1)]
        return Drawing(middle(self.network.decode(groups)), _strongest(torch.stack(organs, 1), THRESHOLDS["direct"]))

    def export(self, folder: Path, examples: Iterable[Samples]) -> dict[str, Any]:
        network = self.network
        channels, slab, *plane = self.shape
        image = torch.zeros(1, channels, slab + 2 * self.context, *plane)
        save_graph(network, network.encode, {"image": (image, ())}, folder / "encoder.onnx")
        save_graph(network, network.decode, {"groups": (network.encode(image).detach(), (1,))}, folder / "decoder.onnx")
        return {"codec": "paper", "options": {"slab": slab, "context": self.context}, "thresholds": THRESHOLDS}


class Autoencoder(Method):
    network: MAE

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.shape = preset.input_shape
        self.network = _build(MAE, preset, self.shape)
        self.loss = PictureLoss(preset.loss)

    def forward(self, batch: Samples) -> dict[str, Tensor]:
        picture, predicted = self.network(batch.image, self._order(batch))
        losses = self.loss(picture, batch.image)
        return losses | {"l2": losses["l2"] / predicted}

    def draw(self, batch: Samples) -> Drawing:
        return Drawing(middle(self.network(batch.image, self._order(batch))[0]), None)

    def export(self, folder: Path, examples: Iterable[Samples]) -> dict[str, Any]:
        def picture(image: Tensor, order: Tensor) -> Tensor:
            return self.network(image, order)[0].clamp(0, 1)

        patches = self.network.patches
        inputs = {"image": (torch.zeros(1, *self.shape), ()), "order": (torch.arange(patches)[None], ())}
        save_graph(self.network, picture, inputs, folder / "network.onnx")
        return {"codec": "mae", "options": {"slab": self.shape[1], "patches": patches}, "thresholds": THRESHOLDS}

    def _order(self, batch: Samples) -> Tensor:
        orders = [np.random.default_rng(seed).permutation(self.network.patches) for seed in batch.seeds]
        return torch.as_tensor(np.array(orders), device=batch.image.device)


class Labelling(Method):
    network: Segmenter

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.shape, self.groups = preset.input_shape, len(preset.organs) + 1
        self.network = _build(Segmenter, preset, self.shape, len(preset.classes))

    def forward(self, batch: Samples) -> dict[str, Tensor]:
        logits = self.network(batch.image)
        with torch.autocast(logits.device.type, enabled=False):
            target = functional.one_hot(batch.classes.flatten(), logits.shape[1]).T.float()
            shares = map(merge_unlabelled, logits.float().flatten(2).softmax(1), batch.known)
            return {"segmentation": share_loss(torch.cat(list(shares), 1), target)}

    def draw(self, batch: Samples) -> Drawing:
        return Drawing(None, middle(self._labels(batch.image))[:, 0])

    def export(self, folder: Path, examples: Iterable[Samples]) -> dict[str, Any]:
        save_graph(self.network, self._labels, {"image": (torch.zeros(1, *self.shape), ())}, folder / "network.onnx")
        return {"codec": "segmenter", "options": {"slab": self.shape[1]}, "thresholds": THRESHOLDS}

    def _labels(self, image: Tensor) -> Tensor:
        classes = self.network(image).argmax(1, keepdim=True)
        return classes * (classes < self.groups)


METHODS: dict[str, type[Method]] = {"framed": Framed, "paper": Paper, "mae": Autoencoder, "segmenter": Labelling}


def group_target(batch: Samples) -> tuple[Tensor, Tensor]:
    """The groups to keep, and the image with their pixels alone.

    An organ that a case does not label lies somewhere in its background, so the two are kept or dropped together.
    """
    groups = batch.kept.shape[1]
    tied = ~batch.known[:, :groups]
    tied[:, 0] = True
    kept = torch.where(tied, (batch.kept & tied).any(1, keepdim=True), batch.kept)
    owner = batch.classes * (batch.classes < groups)
    context = (batch.image.shape[2] - owner.shape[1]) // 2
    shown = kept.gather(1, owner.flatten(1)).view_as(owner)
    return kept, batch.image.narrow(2, context, owner.shape[1]) * shown[:, None]


def middle(volumes: Tensor) -> Tensor:
    """(..., D, H, W) to (..., H, W)."""
    return volumes[..., volumes.shape[-3] // 2, :, :]


def _strongest(organs: Tensor, threshold: float) -> Tensor:
    value, organ = organs.max(1)
    return (organ + 1) * (value > threshold)


def _build[Network: nn.Module](kind: type[Network], preset: Preset, *given: Any) -> Network:
    """The preset's ``network`` table holds the arguments that follow those given."""
    parameters = list(inspect.signature(kind).parameters.values())[len(given) :]
    fields: dict[str, Any] = {parameter.name: (parameter.annotation, parameter.default) for parameter in parameters}
    try:
        options = dict(pydantic.create_model("Network", __config__=STRICT, **fields)(**preset.network))
        for key, value in options.items():
            if not isinstance(value, str | float) and np.min(value, initial=1) < (0 if key in _MAY_BE_ZERO else 1):
                raise ValueError(f"network.{key} must be above 0")
        return kind(*given, **options)
    except pydantic.ValidationError as error:
        raise wrong_preset(preset.name, explain(error, "network")) from error
    except (ValueError, IndexError) as error:
        raise wrong_preset(preset.name, [f"the network cannot be built: {str(error).rstrip('.')}"]) from error
