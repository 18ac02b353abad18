"""What makes several processes train as one: sums, gradients and batch statistics over all of them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn


def several() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def disband() -> None:
    if several():
        distributed.destroy_process_group()


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _Sum.forward(context, gradients[0])


def summed(values: Tensor) -> Tensor:
    """The sum over all processes, with its gradient. Validation, which has none, runs in one process alone."""
    return _Sum.apply(values) if several() and torch.is_grad_enabled() else values


def sum_gradients(parameters: Sequence[Tensor]) -> None:
    """One exchange after the backward pass, which so never interleaves with those that ``summed`` makes in it."""
    if not several():
        return
    used = parameters[0].new_tensor([parameter.grad is not None for parameter in parameters])
    flat = torch.cat([*((torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters), used])
    distributed.all_reduce(flat)
    *gradients, used = flat.split([*(parameter.numel() for parameter in parameters), len(parameters)])
    for parameter, gradient, count in zip(parameters, gradients, used.tolist(), strict=True):
        parameter.grad = gradient.view_as(parameter) if count else None


class _SharedNorm(nn.SyncBatchNorm):
    """Batch norm over all processes' samples. torch's own does this on GPUs only."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        x, axes, shape = input.float(), [0, *range(2, input.ndim)], [-1] + [1] * (input.ndim - 2)
        total, count = summed(torch.stack([x.sum(axes), x.new_full(x.shape[1:2], x[:, 0].numel())]))
        x = x - (total / count).view(shape)
        variance = summed(x.square().sum(axes)) / count
        with torch.no_grad():
            self.get_buffer("running_mean").lerp_(total / count, self.momentum or 0)
            self.get_buffer("running_var").lerp_(variance * count / (count - 1), self.momentum or 0)
            self.get_buffer("num_batches_tracked").add_(1)
        return (x * (self.weight * (variance + self.eps).rsqrt()).view(shape) + self.bias.view(shape)).to(input.dtype)


def share_norms(network: nn.Module) -> None:
    for name, norm in list(network.named_modules()) if several() else []:
        if isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
            shared = _SharedNorm(norm.num_features, norm.eps, norm.momentum)
            shared.load_state_dict(norm.state_dict())
            network.set_submodule(name, shared)
