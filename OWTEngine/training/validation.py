"""Measure a method on fixed, unaugmented samples, and draw what it makes of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from OWTEngine.inference.pictures import overlay, sheet
from OWTEngine.organs import Organ
from OWTEngine.training.cache import Prepared
from OWTEngine.training.data import make_sampler
from OWTEngine.training.methods import Drawing, Method, middle
from OWTEngine.training.preset import Augmentation, Preset

_ROWS, _TILE = 4, 192


@dataclass(frozen=True)
class Scores:
    samples: int
    losses: dict[str, float]
    dice: dict[str, float]  # in percent, over the middle slices of all samples; only organs that those show
    picture: Image.Image

    def __str__(self) -> str:
        losses = ", ".join(f"{name} {value:.4g}" for name, value in self.losses.items())
        dice = ", ".join(f"{name} {value:.1f}" for name, value in self.dice.items())
        return f"losses: {losses}" + (f"; Dice: {dice}" if dice else "")


@torch.no_grad()
def validate(
    method: Method, cases: Sequence[Prepared], preset: Preset, samples: int, batch: int, device: torch.device
) -> Scores:
    """``method`` is in eval mode, and takes ``batch`` samples at a time."""
    own = [case for case in cases if case.modality == preset.modality] or cases
    plain = replace(preset, augmentation=Augmentation(), schedule=replace(preset.schedule, batch=batch, seed=0))
    plain = plain.teaching_all
    sampler, organs = make_sampler(own, plain), [Organ(name, n) for n, name in enumerate(preset.organs, 1)]
    losses: Counter[str] = Counter()
    counts = torch.zeros(len(organs), 3, device=device)  # both, labelled, drawn
    rows: list[tuple[int, list[tuple[str, Image.Image]]]] = []
    for step, first in enumerate(range(0, samples, batch)):
        part = sampler(step, range(min(batch, samples - first)), device)
        losses.update({name: value.item() * len(part.image) / samples for name, value in method(part).items()})
        drawing, truth = method.draw(part), middle(part.classes)
        for n, organ in enumerate(organs) if drawing.labels is not None else ():
            known = part.known[:, organ.label, None, None]
            labelled, drawn = known & (truth == organ.label), known & (drawing.labels == organ.label)
            counts[n] += torch.stack([(labelled & drawn).sum(), labelled.sum(), drawn.sum()])
        variety = [len(labels.unique()) for labels in truth]
        rows.append((max(variety), _row(middle(part.image), truth, drawing, int(np.argmax(variety)), organs)))
        rows = sorted(rows, key=lambda row: -row[0])[:_ROWS]
    totals = zip(organs, counts.tolist(), strict=True)
    dice = {organ.name: 200 * both / (labelled + drawn) for organ, (both, labelled, drawn) in totals if labelled}
    return Scores(samples, dict(losses), dice, sheet([row for _, row in rows]))


def _row(
    images: Tensor, truth: Tensor, drawing: Drawing, n: int, organs: Sequence[Organ]
) -> list[tuple[str, Image.Image]]:
    def tile(image: Tensor) -> Image.Image:
        return Image.fromarray(
            (255 * image.clamp(0, 1)).round().byte().expand(3, -1, -1).permute(1, 2, 0).cpu().numpy()
        )

    scan = tile(images[n])
    tiles = {"input": scan, "labels": overlay(scan, truth[n].cpu().numpy(), organs)}
    if drawing.labels is not None:
        tiles["model's masks"] = overlay(scan, drawing.labels[n].cpu().numpy(), organs)
    if drawing.picture is not None:
        tiles["reconstruction"] = tile(drawing.picture[n])
    return [(title, picture.resize((_TILE, _TILE), Image.Resampling.NEAREST)) for title, picture in tiles.items()]
