"""What the compact model is taught."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from OWTEngine.networks.framed import FramedOWT
from OWTEngine.scans.scan import Box, bounding_box
from OWTEngine.training.losses import share_loss
from OWTEngine.training.samples import Samples


def framed_losses(model: FramedOWT, batch: Samples, favour: Sequence[float]) -> dict[str, Tensor]:
    """The collector's attention learns from the labels; the parts after the tokens, by reconstructing groups.

    Each class's odds are divided by its ``favour`` here alone, so the trained model has them that much higher. A model
    that has seen few scans draws a variable organ too small in a new one.
    """
    logits = model.attend(batch.image)
    with torch.autocast(logits.device.type, enabled=False):
        logits = logits.to(torch.float32, memory_format=torch.contiguous_format)
        share = (logits - logits.new_tensor(favour).log().view(-1, 1, 1, 1)).softmax(1)
        losses = {"attention": _attention_loss(share, batch)}
        middle = slice(share.shape[2] // 2, share.shape[2] // 2 + 1)
        for n in range(len(share)):
            parts = _group_losses(
                model,
                share[n, :, middle].detach(),
                batch.image[n, 0, middle],
                batch.classes[n, middle],
                batch.known[n],
                batch.kept[n],
            )
            losses |= {name: losses.get(name, 0) + value / len(share) for name, value in parts.items()}
    return losses


def decode_groups(
    model: FramedOWT, share: Tensor, image: Tensor, known: Tensor, kept: Tensor
) -> Iterator[tuple[int, Box, Tensor, Tensor]]:
    """Each kept group that (slices, H, W) pixels show, through its tokens: its frame, occupancy logit and texture."""
    organs = share[1 : model.groups] * known[1 : model.groups, None, None, None]
    shares = torch.cat([1 - organs.sum(0, keepdim=True), organs])
    for group in kept.nonzero().flatten().tolist():
        if box := bounding_box((shares[group] > 0.3).any(0).cpu().numpy(), 3):
            frame = (slice(None), *(slice(2 * side.start, 2 * side.stop) for side in box))
            pixels = image[frame]
            tokens = model.collector(pixels, shares[group][:, box[0], box[1]], model.lattices[group])
            yield group, frame, *model.decode(tokens, (pixels.shape[1], pixels.shape[2]))


def _attention_loss(share: Tensor, batch: Samples) -> Tensor:
    """The target is each class's part of every 2x2 pixels."""
    target = torch.zeros_like(share)
    quarter = target.new_full((), 0.25).expand(len(share), 1, *share.shape[2:])
    for row, column in ((0, 0), (0, 1), (1, 0), (1, 1)):
        target.scatter_add_(1, batch.classes[:, None, :, row::2, column::2], quarter)
    return share_loss(share.flatten(2), target.flatten(2), batch.known)


def _group_losses(
    model: FramedOWT, share: Tensor, image: Tensor, classes: Tensor, known: Tensor, kept: Tensor
) -> dict[str, Tensor]:
    """Token group-based reconstruction of (slices, H, W) pixels from the kept groups."""
    owner = classes * (classes < model.groups)
    outline, texture = image.new_zeros(()), image.new_zeros(())
    for group, frame, logit, drawn in decode_groups(model, share, image, known, kept):
        truth = (owner[frame] == group).float()
        outline = outline + functional.binary_cross_entropy_with_logits(logit, truth, reduction="sum")
        texture = texture + ((drawn - image[frame]).square() * logit.detach().sigmoid()).sum()
    return {"outline": outline / image.numel(), "texture": 20 * texture / image.numel()}
