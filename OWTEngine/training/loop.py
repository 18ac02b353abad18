"""The one training loop."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from OWTEngine.errors import InputError
from OWTEngine.training.checkpoint import Position, load_checkpoint, save_checkpoint
from OWTEngine.training.data import Split, make_sampler
from OWTEngine.training.feeding import feed
from OWTEngine.training.methods import Method
from OWTEngine.training.optimizers import WithoutBf16, learning_rate, make_optimizers
from OWTEngine.training.preset import Preset, Schedule
from OWTEngine.training.processes import in_parallel, several, share_norms, summed
from OWTEngine.training.samples import Samples
from OWTEngine.training.slices import Slices
from OWTEngine.training.validation import Scores, validate

CHECKPOINT = "checkpoint.safetensors"
_CURVE_POINTS = 2000
_WATCHED_SAMPLES = 8  # of the training cases, where none are held out


class Stopped(Exception):
    """A signal ended the run, and its checkpoint was saved."""

    def __init__(self, number: int, step: int) -> None:
        super().__init__(f"Stopped after step {step}, which is saved. Run the same command to carry on.")
        self.signal = number


class Loop:
    """Every process runs one. They take the same decisions, since each rests on a sum over all of them."""

    def __init__(
        self, method: Method, split: Split, preset: Preset, run: Path, origin: Mapping[str, Any], state: PartialState
    ) -> None:
        self.method, self.split, self.preset, self.run, self.origin = method, split, preset, run, origin
        self.schedule, self.device, self.main = preset.schedule, state.device, state.is_main_process
        self.places = own_places(self.schedule, state)
        self.sampler = make_sampler(split.training, preset)
        inputs = len(self.sampler) if isinstance(self.sampler, Slices) else 0
        self.steps = self.schedule.steps or math.ceil(self.schedule.epochs * inputs / self.schedule.batch)
        self.bf16 = self.schedule.bf16 and has_bf16(self.device)
        self.processes = state.num_processes
        skips = preset.method in ("framed", "segmenter")  # decoding is by chance, and U-Net++ has idle heads
        share_norms(method.network, self.device)
        self.parallel, self.local_gradients = in_parallel(method.to(self.device), self.device, skips)
        self.optimizers = make_optimizers(method.network, self.schedule, len(split.training))
        self.norms = [module for module in method.modules() if isinstance(module, _BatchNorm)]
        self.position = Position()
        if (run / CHECKPOINT).exists():
            self.position = load_checkpoint(run / CHECKPOINT, method.network, self.optimizers)
        if self._sum([self.position.step])[0] != self.position.step * state.num_processes:
            raise InputError(f"The machines see different runs in {run}. Put it on a file system that they share.")

    @property
    def progress(self) -> float:
        hurry = self.position.seconds / 60 / self.schedule.minutes if self.schedule.minutes else 0
        return max(self.position.step / self.steps, hurry)

    def finish(self) -> Scores | None:
        """Train to the end of the schedule. The main process gets the last validation."""
        if not self.main:
            self._train(None)
            return None
        with closing(SummaryWriter(self.run / "tensorboard", purge_step=self.position.step + 1)) as board:
            self._train(board)
            return self._validate(board)

    def step(self, batches: Sequence[Samples]) -> dict[str, float]:
        """One optimizer step on this process's parts of a batch. Returns the whole batch's losses."""
        schedule, parameters = self.schedule, list(self.method.network.parameters())
        progress = min(max((self.position.step + 0.5) / self.steps, self.progress), 1)
        for norm in self.norms:
            norm.train(progress < schedule.freeze_norms)
        sums: dict[str, Tensor] = {}
        for batch in batches:
            weight = len(batch.image) / schedule.batch
            with nullcontext() if batch is batches[-1] else self.local_gradients():
                with torch.autocast(self.device.type, torch.bfloat16, self.bf16):
                    losses = self.parallel(batch)
                (self.processes * weight * torch.stack(list(losses.values())).sum()).backward()
            sums = {name: sums.get(name, 0) + weight * value.detach() for name, value in losses.items()}
        length = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        *values, _ = numbers = summed(torch.stack([*sums.values(), length])).tolist()
        if not all(map(math.isfinite, numbers)):
            raise InputError(
                f"The loss or its gradient is not finite at step {self.position.step + 1}; the last checkpoint is "
                "intact. Start a new run with a lower learning rate, or carry on with --set schedule.bf16=false."
            )
        if schedule.clip:
            nn.utils.clip_grads_with_norm_(parameters, schedule.clip, length)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(schedule, progress) * group.get("factor", 1)
            with nullcontext() if has_bf16(self.device) else WithoutBf16():
                optimizer.step()
            optimizer.zero_grad()
        self.position.step += 1
        return dict(zip(sums, values, strict=True))

    def _train(self, board: SummaryWriter | None) -> None:
        position, schedule = self.position, self.schedule
        started, saved = time.monotonic() - position.seconds, position.seconds
        recent: list[dict[str, float]] = []
        layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        with (
            _signals() as received,
            closing(feed(self.sampler, position.step, self.places, self.device, schedule.workers)) as batches,
            tqdm(
                desc="Training", total=1.0, initial=min(self.progress, 1), bar_format=layout, smoothing=0.05,
                mininterval=1 if sys.stderr.isatty() else 30, disable=not self.main,
            ) as bar,
        ):  # fmt: skip
            while (before := self.progress) < 1:
                recent.append(self.step(next(batches)))
                position.seconds, stop = self._sum([(time.monotonic() - started) * self.main, bool(received)])
                bar.set_postfix_str(f"step {position.step}, loss {sum(recent[-1].values()):.4g}", refresh=False)
                bar.update(min(self.progress, 1) - bar.n)
                due = position.seconds - saved >= 60 * schedule.checkpoint_minutes
                if self.main and (due or stop or self.progress >= 1):
                    save_checkpoint(self.run / CHECKPOINT, self.method.network, self.optimizers, position, self.origin)
                    saved = position.seconds
                if stop:
                    self._sum([0])  # wait for the checkpoint: a launcher ends all processes when one exits
                    raise Stopped(received[0] if received else signal.SIGTERM, position.step)
                if _crossed(before, self.progress, _CURVE_POINTS):
                    self._plot(board, recent)
                    recent.clear()
                if board and _crossed(before, self.progress, schedule.validations) and self.progress < 1:
                    self._validate(board)

    def _plot(self, board: SummaryWriter | None, losses: Sequence[dict[str, float]]) -> None:
        if board:
            for name in losses[0]:
                board.add_scalar(f"loss/{name}", np.mean([step[name] for step in losses]), self.position.step)
            board.add_scalar("learning rate", self.optimizers[0].param_groups[0]["lr"], self.position.step)

    def _validate(self, board: SummaryWriter) -> Scores:
        held_out, step, samples = self.split.held_out, self.position.step, self.schedule.validation_samples
        title, samples = ("held-out", samples) if held_out else ("training", min(samples, _WATCHED_SAMPLES))
        cases = held_out or self.split.training
        scores = validate(self.method.eval(), cases, self.preset, samples, len(self.places[0]), self.device)
        self.method.train()
        for kind, values in (("loss", scores.losses), ("Dice", scores.dice)):
            for name, value in values.items():
                board.add_scalar(f"{title} {kind}/{name}", value, step)
        board.add_image(f"{title} cases", np.asarray(scores.picture), step, dataformats="HWC")
        tqdm.write(f"Step {step}, {title} cases: {scores}", sys.stderr)
        return scores

    def _sum(self, values: Sequence[float]) -> list[float]:
        return summed(torch.tensor(values, dtype=torch.float64, device=self.device)).tolist()


def own_places(schedule: Schedule, state: PartialState) -> list[list[int]]:
    """For each part of a batch, the places that this process takes. The parts are the same for any number of those."""
    if schedule.batch < (needed := schedule.accumulate * state.num_processes):
        raise InputError(
            f"A batch of {schedule.batch} is too small for {state.num_processes} processes and {schedule.accumulate} "
            f"parts. Use fewer, or --set schedule.batch={needed}."
        )
    parts = np.array_split(np.arange(schedule.batch), schedule.accumulate)
    return [part[state.process_index :: state.num_processes].tolist() for part in parts]


def has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _crossed(before: float, after: float, marks: int) -> bool:
    return int(before * marks) < int(after * marks)


@contextmanager
def _signals() -> Iterator[list[int]]:
    """Note SIGTERM and Ctrl-C, so that the step can end. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and received and not several():
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
