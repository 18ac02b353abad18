"""Teach a compact model the user's organs, and hold the others to what the starting model makes of the same samples.

Masks of a few patients would not hold them: the network would learn those patients. The starting model's own shares,
on every altered patch, give no gradient until the network drifts. (Learning without forgetting: Li and Hoiem, 2016.)
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from OWTEngine.networks.collector import as_cells
from OWTEngine.networks.framed import FramedOWT
from OWTEngine.training.lesion_loss import lesion_losses
from OWTEngine.training.losses import SETTLED, merge_unlabelled, share_loss
from OWTEngine.training.methods import Framed
from OWTEngine.training.samples import Samples


class Keeping(Framed):
    """Only the encoder and the collector learn, and the lesion groups if the data labels them."""

    kept: Tensor  # for each class, whether the starting model has it

    def hold(self, kept: Sequence[bool]) -> None:
        """Take the network as it is now for the starting model."""
        self.start = copy.deepcopy(self.network).requires_grad_(False)
        self.register_buffer("kept", torch.tensor(kept), persistent=False)

    def forward(self, batch: Samples) -> dict[str, Tensor]:
        losses = self._attention_losses(self.network, self.start.eval(), batch) if batch.image.numel() else {}
        if batch.lesions and self.network.separator:
            losses |= lesion_losses(self.network.separator, batch.lesions)
        return losses

    def _attention_losses(self, model: FramedOWT, start: FramedOWT, batch: Samples) -> dict[str, Tensor]:
        """As in ``framed_loss``, with shares for a target where that has labels."""
        features = model.features(batch.image).flatten(1, 3).float()  # (batch, cells, width)
        with torch.no_grad():
            before = start.features(batch.image).flatten(1, 3).float()
        bias = batch.image.new_tensor(self.favour).log()[:, None, None]
        settled = torch.zeros(len(bias), device=bias.device)
        parts: dict[str, list[tuple[Tensor, Tensor]]] = {"attention": [], "detail": []}
        with torch.autocast(features.device.type, enabled=False):
            for cells, old, image, classes, known in zip(
                features, before, batch.image[:, 0], batch.classes, batch.known, strict=True
            ):
                labels = as_cells(classes * known[classes]).T  # (4, cells)
                chosen, counts = self._unsettled(cells, old, labels, known)
                settled += counts
                cells = cells[chosen]
                old = old[chosen]
                pixels = as_cells(image)[chosen]
                logits = {
                    "attention": [
                        model.collector.cell_logits(cells)[:, None],
                        start.collector.cell_logits(old)[:, None],
                    ]
                }
                if model.collector.detail:
                    logits["detail"] = [
                        model.collector.pixel_logits(cells, pixels),
                        start.collector.pixel_logits(old, pixels),
                    ]
                for name, (now, then) in logits.items():
                    share = _merged((now - bias).softmax(0), known | self.kept)
                    target = self._target((then - bias).softmax(0), labels[:, chosen], known)
                    parts[name].append((share.flatten(1), (target if name == "detail" else target.mean(1)).flatten(1)))

            def loss(name: str, size: float) -> Tensor:
                shares, targets = zip(*parts[name], strict=True)
                return share_loss(torch.cat(shares, 1), torch.cat(targets, 1), settled, size)

            if not model.collector.detail:
                return {"attention": loss("attention", 1)}
            return {"attention": 0.3 * loss("attention", 1), "detail": 0.7 * loss("detail", 1 / 4)}

    def _target(self, before: Tensor, labels: Tensor, known: Tensor) -> Tensor:
        """(classes, 4, cells): the label where there is one, and elsewhere the starting model's kept organs."""
        target = _merged(before, self.kept & ~known) * (labels == 0)
        return target.scatter_add_(0, labels[None], (labels[None] > 0).float())

    @torch.no_grad()
    def _unsettled(self, cells: Tensor, old: Tensor, labels: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """The indices of the cells that may be wrong or in doubt, and how many of each class the others are."""
        sure, held = _merged(self.start.collector.cell_logits(old).softmax(0), self.kept & ~known).max(0)
        wanted = torch.where(labels[0] > 0, labels[0], held)
        share = _merged(self.network.collector.cell_logits(cells).softmax(0), known | self.kept)
        right = share.gather(0, wanted[None])[0]
        unsettled = (right < SETTLED) | (sure < SETTLED) | (labels.amax(0) != labels.amin(0))
        return unsettled.nonzero()[:, 0], torch.bincount(wanted[~unsettled], minlength=len(known))


def _merged(share: Tensor, apart: Tensor) -> Tensor:
    """Of (classes, ...) shares, those that are not ``apart`` join the background's."""
    return merge_unlabelled(share, torch.cat([apart.new_ones(1), apart[1:]]))
