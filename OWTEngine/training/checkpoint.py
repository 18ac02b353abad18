"""The state of a run, as one safetensors file: written atomically, read without running code."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from OWTEngine.files import atomic

VERSION = 1


@dataclass
class Position:
    step: int = 0
    seconds: float = 0.0


def save_checkpoint(
    path: Path, network: torch.nn.Module, optimizers: Sequence[torch.optim.Optimizer], position: Position
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{number}/{index}/{name}": value for name, value in state.items()}
    with atomic(path) as scratch:
        save_file(
            {name: value.contiguous() for name, value in tensors.items()},
            scratch,
            {"version": str(VERSION), "position": json.dumps(asdict(position))},
        )


def load_checkpoint(path: Path, network: torch.nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> Position:
    with safe_open(path, "pt") as file:
        position = Position(**json.loads(file.metadata()["position"]))
        tensors = {tuple(name.split("/")): file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    network.load_state_dict({key[1]: value for key, value in tensors.items() if key[0] == "network"})
    for number, optimizer in enumerate(optimizers):
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in tensors.items():
            if key[:2] == ("optimizer", str(number)):
                state.setdefault(int(key[2]), {})[key[3]] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return position
