"""Optimizers, and the learning rate as a function of progress."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from OWTEngine.training.preset import Schedule


def make_optimizers(network: torch.nn.Module, schedule: Schedule, cases: int = 1) -> list[torch.optim.Optimizer]:
    """AdamW, without decay on biases and norms. With ``optimizer = "muon"``, Muon takes the convolution kernels.

    Each group's "factor" scales its learning rate. It is below 1 for the encoders, if there are few training ``cases``.
    """
    rate, decay = peak_rate(schedule), schedule.weight_decay
    slow = min(cases / max(schedule.full_rate_cases, 1), 1)
    taught = {name: value for name, value in network.named_parameters() if value.requires_grad}
    kernels = [taught.pop(name) for name in list(taught) if schedule.optimizer == "muon" and name.endswith(".kernel")]
    slowed = [taught.pop(name) for name in list(taught) if slow < 1 and "encoder" in name.split(".")]
    groups = [
        {"params": [value for value in taught.values() if value.ndim > 1], "weight_decay": decay},
        {"params": [value for value in taught.values() if value.ndim <= 1], "weight_decay": 0.0},
        {"params": slowed, "weight_decay": 0.0, "factor": slow},
    ]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, rate, betas=(0.9, 0.95), fused=True)]
    if kernels:
        group = {"params": kernels, "factor": slow}
        optimizers.append(torch.optim.Muon([group], rate, decay, momentum=0.9, adjust_lr_fn="match_rms_adamw"))
    return optimizers


class WithoutBf16(TorchFunctionMode):
    """Within it, torch computes in float32 what it asks for in bf16. Muon does so even where bf16 is emulated."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = {key: torch.float32 if value is torch.bfloat16 else value for key, value in (kwargs or {}).items()}
        return function(*args, **kwargs)


def peak_rate(schedule: Schedule) -> float:
    return schedule.rate_factor * (schedule.learning_rate or schedule.base_learning_rate * schedule.batch / 256)


def learning_rate(schedule: Schedule, progress: float) -> float:
    """A linear warm-up, then half a cosine or a straight line to zero."""
    if progress < schedule.warm_up:
        return peak_rate(schedule) * progress / schedule.warm_up
    done = (progress - schedule.warm_up) / (1 - schedule.warm_up)
    return peak_rate(schedule) * (1 - done if schedule.decay == "linear" else (1 + math.cos(math.pi * done)) / 2)
