"""A training run from its folders to its model."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import torch
from accelerate import PartialState

from OWTEngine.errors import InputError
from OWTEngine.training.card import write_card
from OWTEngine.training.cases import choose_organs, split_cases
from OWTEngine.training.checkpoint import check_origin, inherited_preset, settings
from OWTEngine.training.data import prepare_split
from OWTEngine.training.export import export_model
from OWTEngine.training.fine_tune import start_from_model
from OWTEngine.training.keeping import keeps, starting_classes
from OWTEngine.training.keeping_loss import Keeping
from OWTEngine.training.loop import CHECKPOINT, Loop, own_places
from OWTEngine.training.methods import METHODS, Method
from OWTEngine.training.preset import Preset, load_preset
from OWTEngine.training.processes import PATIENCE


def train(
    data: Sequence[str | Path],
    run: str | Path,
    preset: Preset | str | Path = "compact-ct",
    validation: Sequence[str | Path] = (),
) -> Path:
    """Train on the data sets, carrying on from the run's checkpoint if it has one. Returns the model folder."""
    run, preset = Path(run), preset if isinstance(preset, Preset) else load_preset(preset)
    state = PartialState(cpu=not torch.cuda.is_available(), timeout=PATIENCE)
    own_places(preset.schedule, state)
    checkpoint, folder = run / CHECKPOINT, run / "model"
    if folder.exists() and not checkpoint.exists():
        raise InputError(f"{folder} exists, and training would replace it. Choose a new folder for this run.")
    if inherited := inherited_preset(checkpoint, preset):
        preset = inherited
    training, held_out = split_cases(list(map(Path, data)), list(map(Path, validation)), preset)
    wanted = choose_organs(preset, training, held_out)
    origin: dict[str, Any] = {"preset": settings(wanted)} | ({"inherited": {}} if inherited else {})
    check_origin(checkpoint, origin)
    method = _make_method(wanted, fresh=not checkpoint.exists())

    def tell(note: str) -> None:
        if state.is_main_process:
            print(f"Note: {note}", file=sys.stderr)

    with _plain_failures(run, preset), _held(run) if state.is_main_process else nullcontext(), _no_denormals():
        if not state.is_main_process:
            state.wait_for_everyone()
        preset, split = prepare_split(training, held_out, wanted, run / "cache", tell)
        if state.is_main_process:
            state.wait_for_everyone()
        origin["data"] = split.fingerprints()
        check_origin(checkpoint, origin)
        if preset != wanted:
            method = _make_method(preset, fresh=not checkpoint.exists())
        if not held_out:
            tell("No case is held out. To validate, give --validation FOLDER or --set schedule.validation=0.1.")
        loop = Loop(method, split, preset, run, origin, state)
        if loop.position.step:
            tell(f"Carrying on after step {loop.position.step}.")
        if inherited:
            tell("The run began with an earlier release, and keeps the settings that it began with.")
        if scores := loop.finish():
            preset = replace(preset, name=run.resolve().name) if preset.start else preset
            card = write_card(preset, split, scores if held_out else None, loop.position, len(data), bool(validation))
            export_model(method.cpu().eval(), preset, card, folder, split)
        state.wait_for_everyone()  # gloo can abort a process as it exits, and a launcher then ends the others
    return folder


def _make_method(preset: Preset, fresh: bool) -> Method:
    """The seed gives every process the same weights."""
    torch.manual_seed(preset.schedule.seed)
    method = Keeping(preset) if preset.compact and keeps(preset) else METHODS[preset.method](preset)
    if preset.start and (fresh or isinstance(method, Keeping)):
        start_from_model(method, preset)
    if isinstance(method, Keeping):
        method.hold(starting_classes(preset))
    return method


@contextmanager
def _held(run: Path) -> Iterator[None]:
    """Keep other trainings out of the folder, and clear what a killed one was writing."""
    run.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"Another training is running in {run}. Wait for it, or choose a new folder.") from error
    with lock:
        for partial in [*run.glob(".partial-*"), *run.glob("cache/.partial-*")]:
            shutil.rmtree(partial, ignore_errors=True)
        yield


@contextmanager
def _plain_failures(run: Path, preset: Preset) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            "The GPU has too little memory; the last checkpoint is intact. Carry on with the batch in more parts: "
            f"--set schedule.accumulate={2 * preset.schedule.accumulate}."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot use {run}: {error.strerror or error}. Any checkpoint is intact: make room, or choose a folder "
            "that you can write to, and run the same command."
        ) from error


@contextmanager
def _no_denormals() -> Iterator[None]:
    """Numbers near zero slow a CPU down many times."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
