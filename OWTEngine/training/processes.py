"""What makes several processes train as one: gradients, batch statistics and sums over all of them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

PATIENCE = timedelta(hours=24)  # the other processes wait while the first prepares the cases or validates


def several() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def disband() -> None:
    if several():
        distributed.destroy_process_group()
        _side_channel.cache_clear()


def in_parallel(
    method: nn.Module, device: torch.device, skips: bool
) -> tuple[nn.Module, Callable[[], AbstractContextManager[Any]]]:
    """``method`` with gradients over all processes, and a context in which gradients stay local.

    The gradients are the processes' mean. ``skips`` says that a step may leave some parameters unused.
    """
    if not several():
        return method, nullcontext
    options = DistributedDataParallelKwargs(find_unused_parameters=skips)
    accelerator = Accelerator(cpu=device.type == "cpu", mixed_precision="no", kwargs_handlers=[options])
    parallel = accelerator.prepare(method)
    return parallel, lambda: accelerator.no_sync(parallel)


@cache
def _side_channel() -> Any:
    """For sums within a pass. A process that skipped a parameter sends gradients sooner than one that used it, so on
    the gradients' channel a sum could meet another process's gradients.
    """
    return distributed.new_group(timeout=PATIENCE)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=_side_channel())
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _Sum.forward(context, gradients[0])


def summed(values: Tensor) -> Tensor:
    """The sum over all processes, with its gradient. Validation, which has none, runs in one process alone."""
    return _Sum.apply(values) if several() and torch.is_grad_enabled() else values


class _SharedNorm(_BatchNorm):
    """SyncBatchNorm for CPUs, which torch's own refuses."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        x = input.float()
        axes = [0, *range(2, input.ndim)]
        shape = [-1] + [1] * (input.ndim - 2)
        total, count = summed(torch.stack([x.sum(axes), x.new_full(x.shape[1:2], x[:, 0].numel())]))
        x = x - (total / count).view(shape)
        variance = summed(x.square().sum(axes)) / count
        with torch.no_grad():
            self.get_buffer("running_mean").lerp_(total / count, self.momentum or 0)
            self.get_buffer("running_var").lerp_(variance * count / (count - 1), self.momentum or 0)
            self.get_buffer("num_batches_tracked").add_(1)
        return (x * (self.weight * (variance + self.eps).rsqrt()).view(shape) + self.bias.view(shape)).to(input.dtype)

    def _check_input_dim(self, input: Tensor) -> None:
        """It stands in for norms of any dimension."""


def share_norms(network: nn.Module, device: torch.device) -> None:
    """Give the batch norms the statistics of all processes' samples."""
    if not several():
        return
    if device.type != "cpu":
        nn.SyncBatchNorm.convert_sync_batchnorm(network, _side_channel())
        return
    for name, norm in list(network.named_modules()):
        if isinstance(norm, _BatchNorm):
            shared = _SharedNorm(norm.num_features, norm.eps, norm.momentum)
            shared.load_state_dict(norm.state_dict())
            network.set_submodule(name, shared)
