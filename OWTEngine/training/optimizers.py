"""Optimizers, and the learning rate as a function of progress."""

import math

import torch

from OWTEngine.training.preset import Schedule


def make_optimizers(network: torch.nn.Module, schedule: Schedule) -> list[torch.optim.Optimizer]:
    """AdamW, without decay on biases and norms. With ``optimizer = "muon"``, Muon takes the convolution kernels."""
    rate, decay = peak_rate(schedule), schedule.weight_decay
    taught = {name: value for name, value in network.named_parameters() if value.requires_grad}
    kernels = [taught.pop(name) for name in list(taught) if schedule.optimizer == "muon" and name.endswith(".kernel")]
    groups = [
        {"params": [value for value in taught.values() if value.ndim > 1], "weight_decay": decay},
        {"params": [value for value in taught.values() if value.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, rate, betas=(0.9, 0.95), fused=True)]
    if kernels:
        optimizers.append(torch.optim.Muon(kernels, rate, decay, momentum=0.9, adjust_lr_fn="match_rms_adamw"))
    return optimizers


def peak_rate(schedule: Schedule) -> float:
    return schedule.rate_factor * (schedule.learning_rate or schedule.base_learning_rate * schedule.batch / 256)


def learning_rate(schedule: Schedule, progress: float) -> float:
    """A linear warm-up, then half a cosine or a straight line to zero."""
    if progress < schedule.warm_up:
        return peak_rate(schedule) * progress / schedule.warm_up
    done = (progress - schedule.warm_up) / (1 - schedule.warm_up)
    return peak_rate(schedule) * (1 - done if schedule.decay == "linear" else (1 + math.cos(math.pi * done)) / 2)
