"""The one training loop."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from tqdm import tqdm

from OWTEngine.training.cache import Prepared, prepare_data_set
from OWTEngine.training.cases import find_cases
from OWTEngine.training.checkpoint import Position, load_checkpoint, save_checkpoint
from OWTEngine.training.methods import METHODS, Method
from OWTEngine.training.optimizers import learning_rate, make_optimizers
from OWTEngine.training.preset import Preset
from OWTEngine.training.samples import draw_batch

CHECKPOINT_SECONDS = 120


def train(data: Sequence[Path], run: Path, preset: Preset) -> Path:
    """Train on the data sets, carrying on from the run's checkpoint if it has one. Returns the model folder."""
    accelerator = Accelerator(
        mixed_precision="bf16" if preset.schedule.bf16 else "no",
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )
    with accelerator.main_process_first():
        cases = [case for folder in data for case in prepare_data_set(find_cases(folder), preset, run / "cache")]
    torch.manual_seed(preset.schedule.seed)
    torch.set_flush_denormal(True)
    method = METHODS[preset.method](preset)
    _optimize(accelerator, method, cases, preset, run / "checkpoint.safetensors")
    if accelerator.is_main_process:
        from OWTEngine.training.export import export_model

        export_model(method.cpu().eval(), preset, run / "model")
    return run / "model"


def _optimize(
    accelerator: Accelerator, method: Method, cases: list[Prepared], preset: Preset, checkpoint: Path
) -> None:
    schedule = preset.schedule
    optimizers = make_optimizers(method.to(accelerator.device).network, schedule)
    position = load_checkpoint(checkpoint, method.network, optimizers) if checkpoint.exists() else Position()
    model = accelerator.prepare(method)
    places = range(schedule.batch)[accelerator.process_index :: accelerator.num_processes]
    started, saved = time.monotonic() - position.seconds, position.seconds
    with tqdm(desc="Training", total=schedule.steps, initial=position.step, mininterval=2) as bar:
        while True:
            hurry = position.seconds / 60 / schedule.minutes if schedule.minutes else 0
            progress = max((position.step + 0.5) / schedule.steps, hurry)
            if progress >= 1:
                break
            for module in method.modules():
                if isinstance(module, torch.nn.BatchNorm3d):
                    module.train(progress < schedule.freeze_norms)
            losses = model(draw_batch(cases, preset, position.step, places, accelerator.device))
            accelerator.backward(sum(losses.values()))
            if schedule.clip:
                accelerator.clip_grad_norm_(method.parameters(), schedule.clip)
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = learning_rate(schedule, progress)
                optimizer.step()
                optimizer.zero_grad()
            position = Position(position.step + 1, time.monotonic() - started)
            bar.set_postfix({name: f"{value.item():.3f}" for name, value in losses.items()}, refresh=False)
            bar.update()
            if position.seconds - saved > CHECKPOINT_SECONDS and accelerator.is_main_process:
                save_checkpoint(checkpoint, method.network, optimizers, position)
                saved = position.seconds
    if accelerator.is_main_process:
        save_checkpoint(checkpoint, method.network, optimizers, position)
