"""What the compact model is taught."""

import torch
from torch import Tensor
from torch.nn import functional

from OWTEngine.networks.framed import FramedOWT
from OWTEngine.scans.scan import bounding_box
from OWTEngine.training.samples import Batch


def framed_losses(model: FramedOWT, batch: Batch) -> dict[str, Tensor]:
    """The collector's attention learns from the labels; the parts after the tokens, by reconstructing groups."""
    logits = model.attend(batch.image)
    with torch.autocast(logits.device.type, enabled=False):
        share = logits.to(torch.float32, memory_format=torch.contiguous_format).softmax(1)
        losses = {"attention": _attention_loss(share, batch)}
        for n in range(len(share)):
            middle = slice(share.shape[2] // 2, share.shape[2] // 2 + 1)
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


def _attention_loss(share: Tensor, batch: Batch) -> Tensor:
    """Cross-entropy and Dice against each class's part of every 2x2 pixels."""
    target = torch.zeros_like(share)
    quarter = target.new_full((), 0.25).expand(len(share), 1, *share.shape[2:])
    for row, column in ((0, 0), (0, 1), (1, 0), (1, 1)):
        target.scatter_add_(1, batch.classes[:, None, :, row::2, column::2], quarter)
    share, target = share.flatten(2), target.flatten(2)
    if not batch.known.all():  # a class that a case does not label is neither right nor wrong in its background
        merge = torch.diag_embed(batch.known.float())
        merge[:, 0] += ~batch.known
        share = merge @ share
    entropy = -(target * (share + 1e-6).log()).sum(1).mean()
    overlap = (share * target).sum((0, 2))[1:]
    total = (share.square().sum((0, 2)) + target.square().sum((0, 2)))[1:]  # squares: least where share equals target
    return 2 * entropy + 1 - ((2 * overlap + 20) / (total + 20)).mean()


def _group_losses(
    model: FramedOWT, share: Tensor, image: Tensor, classes: Tensor, known: Tensor, kept: Tensor
) -> dict[str, Tensor]:
    """Token group-based reconstruction of (slices, H, W) pixels from the kept groups."""
    organs = share[1 : model.groups] * known[1 : model.groups, None, None, None]
    shares = torch.cat([1 - organs.sum(0, keepdim=True), organs])
    owner = classes * (classes < model.groups)
    outline, texture = image.new_zeros(()), image.new_zeros(())
    for group in kept.nonzero().flatten().tolist():
        box = bounding_box((shares[group] > 0.3).any(0).cpu().numpy(), 3)
        if box is None:
            continue
        frame = (slice(None), *(slice(2 * side.start, 2 * side.stop) for side in box))
        pixels, truth = image[frame], (owner[frame] == group).float()
        tokens = model.collector(pixels, shares[group][:, box[0], box[1]], model.lattices[group])
        logit, drawn = model.decode(tokens, (pixels.shape[1], pixels.shape[2]))
        outline = outline + functional.binary_cross_entropy_with_logits(logit, truth, reduction="sum")
        texture = texture + ((drawn - pixels).square() * logit.detach().sigmoid()).sum()
    return {"outline": outline / image.numel(), "texture": 20 * texture / image.numel()}
