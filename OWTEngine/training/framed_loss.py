"""What the compact model is taught."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from OWTEngine.networks.collector import FramedCollector, as_cells
from OWTEngine.networks.framed import FramedOWT
from OWTEngine.networks.pose import REGION, PoseFinder, shrink
from OWTEngine.scans.pose import Pose
from OWTEngine.scans.scan import Box, bounding_box
from OWTEngine.training.losses import SETTLED, merge_unlabelled, share_loss
from OWTEngine.training.samples import Samples


def framed_losses(model: FramedOWT, batch: Samples, favour: Sequence[float], decoded: float) -> dict[str, Tensor]:
    """The collector's attention learns from the labels; the parts after the tokens, by reconstructing groups.

    Each class's odds are divided by its ``favour`` here alone, so the trained model has them that much higher. A model
    that has seen few scans draws a variable organ too small in a new one. ``decoded`` is the part of the samples that
    are also reconstructed.
    """
    features = model.features(batch.image)
    randoms = [np.random.default_rng(seed) for seed in batch.seeds]
    losses = {"pose": _pose_loss(model.pose, batch, randoms)} if model.pose else {}
    losses |= _attention_losses(model.collector, features, batch, batch.image.new_tensor(favour).log())
    with torch.autocast(features.device.type, enabled=False):
        losses |= {name: batch.image.new_zeros(()) for name in ("outline", "texture")}
        middle = slice(features.shape[1] // 2, features.shape[1] // 2 + 1)
        for n in [n for n, random in enumerate(randoms) if random.random() < decoded]:
            image = batch.image[n, 0, middle]
            with torch.no_grad():
                share = model.collector.shares(features[n, middle].float(), image)
            parts = _group_losses(model, share, image, batch.classes[n, middle], batch.known[n], batch.kept[n])
            losses |= {name: losses[name] + value / len(randoms) / decoded for name, value in parts.items()}
    return losses


def decode_groups(
    model: FramedOWT, share: Tensor, image: Tensor, known: Tensor, kept: Tensor
) -> Iterator[tuple[int, Box, Tensor, Tensor]]:
    """Each kept group that (slices, H, W) pixels show, through its tokens: its frame, occupancy logit and texture."""
    organs = share[1 : model.groups] * known[1 : model.groups, None, None, None]
    shares = torch.cat([1 - organs.sum(0, keepdim=True), organs])
    fineness = 2 * share.shape[-1] // image.shape[-1]  # shares along the side of a cell
    for group in kept.nonzero().flatten().tolist():
        if cells := bounding_box((functional.max_pool2d(shares[group], fineness) > 0.3).any(0).cpu().numpy(), 3):
            frame, box = ((slice(None), *(slice(n * s.start, n * s.stop) for s in cells)) for n in (2, fineness))
            pixels = image[frame]
            tokens = model.collector(pixels, shares[group][box], model.lattices[group])
            yield group, frame, *model.decode(tokens, (pixels.shape[1], pixels.shape[2]))


def _attention_losses(collector: FramedCollector, features: Tensor, batch: Samples, bias: Tensor) -> dict[str, Tensor]:
    """Of the cells' shares and of the pixels'. Most cells are settled, and only the others are worked out."""
    classes = len(bias)
    labels = as_cells(batch.classes.to(torch.uint8).flatten(0, 1)).T.contiguous()  # (4, cells)
    unsettled = _unsettled(collector, features.flatten(1, 3), labels.unflatten(1, (len(features), -1)), batch.known)
    chosen = unsettled.flatten().nonzero()[:, 0]
    counts = unsettled.sum(1).tolist()
    settled = torch.bincount(labels[0], minlength=classes) - torch.bincount(labels[0, chosen], minlength=classes)
    cells = features.flatten(0, 3).index_select(0, chosen)
    target = bias.new_zeros(classes, 4, len(chosen)).scatter_(0, labels[None, :, chosen].long(), 1)

    @torch.autocast(features.device.type, enabled=False)
    def loss(logits: Tensor, target: Tensor) -> Tensor:
        """Both are (classes, parts of a cell, cells)."""
        share = (logits - bias[:, None, None]).softmax(0)
        if not batch.known.all():
            samples = zip(share.split(counts, 2), batch.known, strict=True)
            share = torch.cat([merge_unlabelled(one, known) for one, known in samples], 2)
        return share_loss(share.flatten(1), target.flatten(1), settled, 1 / logits.shape[1])

    coarse = loss(collector.cell_logits(cells)[:, None], target.mean(1, keepdim=True))
    if collector.detail is None:
        return {"attention": coarse}
    pixels = as_cells(batch.image.flatten(0, 2))[chosen]
    return {"attention": 0.3 * coarse, "detail": 0.7 * loss(collector.pixel_logits(cells, pixels), target)}


@torch.no_grad()
def _unsettled(collector: FramedCollector, features: Tensor, labels: Tensor, known: Tensor) -> Tensor:
    """(batch, cells, width) features and (4, batch, cells) labels to a (batch, cells) mask."""
    right = [
        merge_unlabelled(collector.cell_logits(cells).float().softmax(0), labelled).gather(0, label[None].long())[0]
        for cells, label, labelled in zip(features, labels[0], known, strict=True)
    ]
    return (torch.stack(right) < SETTLED) | (labels.amax(0) != labels.amin(0))


def _group_losses(
    model: FramedOWT, share: Tensor, image: Tensor, classes: Tensor, known: Tensor, kept: Tensor
) -> dict[str, Tensor]:
    """Token group-based reconstruction of (slices, H, W) pixels from the kept groups."""
    owner = classes * (classes < model.groups)
    outline = image.new_zeros(())
    texture = image.new_zeros(())
    for group, frame, logit, drawn in decode_groups(model, share, image, known, kept):
        truth = (owner[frame] == group).float()
        outline = outline + functional.binary_cross_entropy_with_logits(logit, truth, reduction="sum")
        texture = texture + ((drawn - image[frame]).square() * logit.detach().sigmoid()).sum()
    return {"outline": outline / image.numel(), "texture": 20 * texture / image.numel()}


def _pose_loss(finder: PoseFinder, batch: Samples, randoms: Sequence[np.random.Generator]) -> Tensor:
    """Each sample is laid in two random poses, which its regions with organs must name."""
    padding = [
        end for size, unit in zip(batch.classes.shape[:0:-1], REGION[::-1], strict=True) for end in (0, -size % unit)
    ]
    thumbnails = shrink(functional.pad(batch.image, padding))
    labelled = functional.pad(batch.classes > 0, padding)
    organs = functional.avg_pool3d(labelled[:, None, ::2, ::2, ::2].float(), [n // 2 for n in REGION])
    organs = (4 * organs).clamp(max=1)
    total = batch.image.new_zeros(())
    for swapped in (False, True):
        alike = [pose for pose in Pose.all() if pose.swapped == swapped]
        drawn = [alike[random.integers(len(alike))] for random in randoms]
        image, weight = (torch.stack(list(map(_laid, samples, drawn))) for samples in (thumbnails, organs))
        votes, presence = finder(image)
        truth = torch.tensor([pose.number for pose in drawn], device=image.device)
        errors = functional.cross_entropy(
            votes.float().movedim(-1, 1), truth.view(-1, 1, 1, 1).expand(votes.shape[:-1]), reduction="none"
        )
        total = total + (errors * (weight[:, 0] + 0.05)).mean()
        total = total + 0.3 * functional.binary_cross_entropy_with_logits(presence.float(), weight[:, 0])
    return 0.25 * total


def _laid(upright: Tensor, pose: Pose) -> Tensor:
    """(channels, D, H, W) as an image in that pose would hold it."""
    flipped = upright.flip([1 + axis for axis in pose.reversed_axes])
    return flipped.transpose(2, 3) if pose.swapped else flipped
