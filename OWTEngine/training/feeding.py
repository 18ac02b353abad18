"""Draw each step's samples ahead of it. One core draws far fewer than a GPU can learn from."""

import os
import signal
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from OWTEngine.training.samples import Sampler, Samples
from OWTEngine.training.slices import Slices

_MOST_WORKERS = 16  # by default, for each GPU


@dataclass(frozen=True)
class _Steps(Dataset[list[Any]]):
    sampler: Sampler
    places: list[list[int]]

    def __getitem__(self, step: int) -> list[Any]:
        if isinstance(self.sampler, Slices):  # they are augmented on the device, a whole batch at once
            return [self.sampler.cut(step, part) for part in self.places]
        parts = (self.sampler(step, part, torch.device("cpu")) for part in self.places)
        return [part._replace(classes=part.classes.byte()) for part in parts]  # an eighth as much to pass on


def feed(
    sampler: Sampler, first: int, places: list[list[int]], device: torch.device, workers: int | None
) -> Generator[list[Samples]]:
    """The parts of each step's batch on ``device``, from step ``first`` on. They do not depend on ``workers``."""
    if workers is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        spare = cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1
        workers = 0 if device.type == "cpu" else min(spare, _MOST_WORKERS)
    loader = DataLoader(
        _Steps(sampler, places),
        batch_size=None,
        sampler=range(first, 2**40),
        num_workers=max(workers, 0),
        pin_memory=device.type == "cuda",
        worker_init_fn=_leave_signals_to_the_loop,
        generator=torch.Generator(),  # or starting it would draw from the generator that the networks use
    )
    for parts in loader:
        moved = tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), parts)
        if isinstance(sampler, Slices):
            yield [sampler.vary(*part) for part in moved]
        else:
            yield [part._replace(classes=part.classes.long()) for part in moved]


def _leave_signals_to_the_loop(_: int) -> None:
    """Ctrl-C and a scheduler signal every process. The loop needs its workers until it has saved a checkpoint."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
