"""The state of a run, as one safetensors file: written atomically, read without running code."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from OWTEngine.errors import InputError
from OWTEngine.files import atomic
from OWTEngine.training.preset import Preset, with_settings

VERSION = 2
_ORDERED = ("organs", "extra_labels", "lesions")  # tables whose order matters
# These suit a run to its machine or describe it, and may change when it carries on.
_FREE = (
    "version",
    "card.",
    "loss.lpips_folder",
    "schedule.accumulate",
    "schedule.bf16",
    "schedule.workers",
    "schedule.checkpoint_minutes",
    "schedule.validations",
    "schedule.validation_samples",
)


@dataclass
class Position:
    step: int = 0
    seconds: float = 0.0


def settings(preset: Preset) -> dict[str, Any]:
    """All of a preset that decides the weights, by dotted key."""
    return {key: value for key, value in _flat(preset).items() if not key.startswith(_FREE)}


def _flat(preset: Preset) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for section, value in preset.table().items():
        if section in _ORDERED:
            flat[section] = [list(item) for item in value.items()]
        else:
            flat |= {f"{section}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {section: value}
    return flat


def inherited_preset(path: Path, given: Preset) -> Preset | None:
    """For a run that began with checkpoint version 1: its own settings, and those that are free from ``given``.

    The shipped presets of that time are gone, so its command no longer gives what it began with.
    """
    if not path.exists():
        return None
    with _opened(path) as file:
        began = json.loads(file.metadata()["origin"])
        if int(file.metadata()["version"]) > 1 and "inherited" not in began:
            return None
    free = {key: value for key, value in _flat(given).items() if key.startswith(_FREE) and key != "version"}
    table: dict[str, Any] = {}
    for key, value in (began["preset"] | free).items():
        section, _, name = key.partition(".")
        if name:
            table.setdefault(section, {})[name] = value
        else:
            table[key] = dict(value) if key in _ORDERED else value
    return with_settings(given, table)


def check_origin(path: Path, origin: Mapping[str, Any]) -> None:
    """Refuse to carry on a run that began with another "preset" or "data", whichever ``origin`` holds."""
    if not path.exists():
        return
    with _opened(path) as file:
        began = json.loads(file.metadata().get("origin", "{}"))
    for part in sorted(began.keys() & origin.keys(), reverse=True):
        old, new = began[part], origin[part]
        if changed := sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)):
            raise InputError(
                f"{path.parent} holds a run with {'another preset' if part == 'preset' else 'other data'} (changed: "
                f"{', '.join(changed)}). Give what it began with, or choose a new folder for this run."
            )


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor], metadata: dict[str, str]) -> None:
    """Python does the writing, so that a full disk is an ``OSError`` and the file gets the usual permissions."""
    with path.open("wb") as file:
        file.write(save({name: value.cpu().contiguous() for name, value in tensors.items()}, metadata))
        file.flush()
        os.fsync(file.fileno())


def save_checkpoint(
    path: Path,
    network: torch.nn.Module,
    optimizers: Sequence[torch.optim.Optimizer],
    position: Position,
    origin: Mapping[str, Any],
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{number}/{index}/{name}": value for name, value in state.items()}
    metadata = {"version": str(VERSION), "position": json.dumps(asdict(position)), "origin": json.dumps(origin)}
    with atomic(path) as scratch:
        write_tensors(scratch, tensors, metadata)


def load_checkpoint(path: Path, network: torch.nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> Position:
    with _opened(path) as file:
        position = Position(**json.loads(file.metadata()["position"]))
        tensors = {tuple(name.split("/")): file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    weights = {key[1]: value for key, value in tensors.items() if key[0] == "network"}
    if {name: w.shape for name, w in weights.items()} != {name: w.shape for name, w in network.state_dict().items()}:
        raise InputError(f"{path} holds another network. Give the run's own preset, or choose a new folder.")
    network.load_state_dict(weights)
    for number, optimizer in enumerate(optimizers):
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in tensors.items():
            if key[:2] == ("optimizer", str(number)):
                state.setdefault(int(key[2]), {})[key[3]] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return position


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            if int(file.metadata()["version"]) > VERSION:
                raise InputError(f"{path} was written by a newer OWTEngine. Upgrade OWTEngine to carry on.")
            yield file
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The checkpoint {path} is damaged. Restore a copy, or remove it to start again.") from error
