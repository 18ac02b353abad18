"""Runs that are split, stopped, killed and broken."""

import errno
import os
import shutil
import signal
import subprocess
import time

import filelock
import pytest
import tomlkit
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from OWTEngine.cli import main
from OWTEngine.datasets.layouts import find_cases
from OWTEngine.errors import InputError
from OWTEngine.training import loop
from OWTEngine.training.cases import choose_organs
from OWTEngine.training.methods import Paper
from OWTEngine.training.preset import load_preset
from OWTEngine.training.run import train
from Testing.datasets.data_sets import write_nnunet
from Testing.phantoms import write_phantoms
from Testing.training.tiny import RENAMED, arguments, command, tiny, write_names

pytestmark = pytest.mark.usefixtures("no_export")
SHORT = "schedule.steps=4", "schedule.validation_samples=2"
EVERY_STEP = "schedule.checkpoint_minutes=0"
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def vector(run, part="network/"):
    tensors = load_file(run / loop.CHECKPOINT)
    return torch.cat([tensors[name].flatten() for name in sorted(tensors) if part in name and "tracked" not in name])


def distance(one, other, part="network/"):
    return (vector(one, part) - vector(other, part)).norm()


def at_step(monkeypatch, step, action):
    """Call ``action`` on the losses of the paper's method, in one step."""
    forward, calls = Paper.forward, []

    def changed(self, batch):
        calls.append(batch)
        losses = forward(self, batch)
        return action(losses) or losses if len(calls) == step else losses

    monkeypatch.setattr(Paper, "forward", changed)


def test_two_processes_end_with_the_weights_of_one(phantom_data, tmp_path, monkeypatch):
    """Batches split unevenly. All but paper-2d have batch norms and a Dice loss over the whole batch, and the compact
    model decodes a sample only by chance, so that in some steps one process uses the decoder, or none.

    SiLU stands in for ReLU. Where rounding flips one ReLU of so small a network, the gradients differ by a percent.
    """
    common = [*SHORT, "schedule.batch=3", "schedule.optimizer=adamw", "schedule.learning_rate=1e-5"]
    runs = {
        "paper-2d": common,
        "paper-small": [*common, "schedule.batch=5", "schedule.accumulate=2"],
        "compact-ct": common,
    }
    script = tmp_path / "both.py"
    script.write_text(
        "from pathlib import Path\n"
        "import torch\n"
        "from OWTEngine.training import run\n"
        "from Testing.training.tiny import tiny\n"
        "run.export_model = lambda *arguments: None\n"
        "torch.Tensor.relu = torch.Tensor.relu_ = torch.nn.functional.silu\n"
        f"for name, changes in {runs}.items():\n"
        f"    run.train([Path({str(phantom_data)!r})], Path({str(tmp_path)!r}, name, 'two'), tiny(name, *changes))\n"
    )
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = ONE_THREAD | {"PYTHONPATH": os.curdir, "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(command("torch.distributed.run", *launch, script), env=environment, check=True, timeout=600)
    for name in ("relu", "relu_"):
        monkeypatch.setattr(torch.Tensor, name, torch.nn.functional.silu)
    for name, changes in runs.items():
        train([phantom_data], tmp_path / name / "one", tiny(name, *changes))
        one, two = tmp_path / name / "one", tmp_path / name / "two"
        # At this small rate rounding does not grow, and Adam's moments show any fault in the gradients.
        assert distance(one, two, "exp_avg") < 0.001 * vector(one, "exp_avg").norm()
        assert (vector(one) - vector(two)).abs().mean() < 1e-7  # a step moves each weight by about 1e-5


def test_accumulation_ends_with_the_weights_of_the_whole_batch(phantom_data, tmp_path):
    for run, change in {"whole": EVERY_STEP, "parts": "schedule.accumulate=3", "first": "schedule.steps=1"}.items():
        train([phantom_data], tmp_path / run, tiny("paper-2d", *SHORT, change))
    assert distance(tmp_path / "whole", tmp_path / "parts") < 0.003 * distance(tmp_path / "whole", tmp_path / "first")


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(phantom_data, tmp_path):
    changes, run = ("schedule.steps=30", "schedule.validation_samples=2"), tmp_path / "killed"
    threads = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    words = arguments("compact-ct", phantom_data, run, *changes, EVERY_STEP)
    with subprocess.Popen(command("OWTEngine", *words), env=threads) as process:
        while process.poll() is None and not (run / loop.CHECKPOINT).exists():
            time.sleep(0.05)
        process.kill()
    with safe_open(run / loop.CHECKPOINT, "pt") as file:
        assert '"step": 30' not in file.metadata()["position"]
    for folder in (run, tmp_path / "unbroken"):
        train([phantom_data], folder, tiny("compact-ct", *changes))
    assert distance(run, tmp_path / "unbroken") == 0
    assert not list(run.glob(".partial-*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_a_checkpoint(number, phantom_data, tmp_path, monkeypatch, capsys):
    at_step(monkeypatch, 2, lambda _: signal.raise_signal(number))
    monkeypatch.setattr("OWTEngine.cli.train.keep_freed_memory", lambda: None)
    assert main(arguments("paper-2d", phantom_data, tmp_path / "run", *SHORT)) == 128 + number
    assert "Stopped after step 2" in capsys.readouterr().err
    for run in ("run", "unbroken"):
        train([phantom_data], tmp_path / run, tiny("paper-2d", *SHORT))
    assert "Carrying on after step 2" in capsys.readouterr().err
    assert distance(tmp_path / "run", tmp_path / "unbroken") == 0


@pytest.mark.parametrize("message", ["not finite at step 3", "schedule.accumulate=2", "No space left"])
def test_a_failure_is_explained_and_leaves_the_last_checkpoint(message, phantom_data, tmp_path, monkeypatch):
    saved = []

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fail(losses):
        saved.append((tmp_path / loop.CHECKPOINT).read_bytes())
        if "finite" in message:
            return {"l2": losses["l2"] / 0}
        if "accumulate" in message:
            raise torch.OutOfMemoryError
        monkeypatch.setattr(os, "fsync", full)

    at_step(monkeypatch, 3, fail)
    with pytest.raises(InputError, match=message):
        train([phantom_data], tmp_path, tiny("paper-2d", *SHORT, EVERY_STEP))
    assert [(tmp_path / loop.CHECKPOINT).read_bytes()] == saved
    assert not list(tmp_path.glob(".partial-*"))


def test_a_run_carries_on_only_with_its_own_preset_and_data(phantom_data, tmp_path):
    run, preset = tmp_path / "run", tiny("paper-2d", *SHORT)
    train([phantom_data], run, preset)
    with pytest.raises(InputError, match=r"another preset \(changed: schedule.seed\)"):
        train([phantom_data], run, tiny("paper-2d", *SHORT, "schedule.seed=1"))
    with pytest.raises(InputError, match="other data"):
        train([write_phantoms(tmp_path / "other", 5, seed=1)], run, preset)
    moved = shutil.copytree(phantom_data, tmp_path / "moved")
    train([moved], run, tiny("paper-2d", *SHORT, "schedule.accumulate=2", "card.notice=New"))

    with filelock.FileLock(run / ".lock"), pytest.raises(InputError, match="Another training"):
        train([phantom_data], run, preset)
    save_file({}, run / loop.CHECKPOINT, {"version": "3"})
    with pytest.raises(InputError, match="newer"):
        train([phantom_data], run, preset)
    (run / loop.CHECKPOINT).write_bytes(b"half a file")
    with pytest.raises(InputError, match="damaged"):
        train([phantom_data], run, preset)


def test_a_model_folder_of_the_users_is_not_replaced(phantom_data, tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(InputError, match="would replace it"):
        train([phantom_data], tmp_path, tiny("paper-2d"))


def test_a_validation_folder_must_not_repeat_training_scans(phantom_data, tmp_path):
    with pytest.raises(InputError, match="same scan"):
        train(
            [phantom_data],
            tmp_path / "run",
            tiny("paper-2d", "schedule.validation=0"),
            [write_phantoms(tmp_path / "v", 1)],
        )


def test_one_data_sets_numbers_are_not_taken_for_anothers(phantom_data, tmp_path):
    backwards, run = write_nnunet(tmp_path / "backwards"), tmp_path / "run"
    preset = load_preset("fine-tune", ["schedule.steps=1"])
    for data, validation in (([backwards, phantom_data], []), ([backwards], [phantom_data])):
        with pytest.raises(InputError, match="does not name its labels"):
            train(data, run, preset, validation)
    alike = write_names(write_phantoms(tmp_path / "alike", 1), {"Liver": 1, "aorta": 6})
    cases = find_cases(alike), find_cases(phantom_data)
    assert choose_organs(preset, *cases).organs == load_preset("compact-ct").organs
    assert choose_organs(load_preset("fine-tune", ["loss.keep=false"]), *cases).organs == {"liver": [1], "aorta": [6]}


def test_data_sets_that_number_organs_differently_leave_a_usable_preset(tmp_path, monkeypatch):
    stored = tmp_path / "preset.toml"
    monkeypatch.setattr(
        "OWTEngine.training.run.export_model", lambda _, preset, *rest: stored.write_text(tomlkit.dumps(preset.table()))
    )
    data = [write_nnunet(tmp_path / "a"), write_names(write_phantoms(tmp_path / "b", 1, seed=7), RENAMED)]
    train(data, tmp_path / "run", tiny("paper-2d", *SHORT, "organs={}"))
    organs = load_preset(stored).organs
    assert list(organs.items())[:4] == [("spleen", [1]), ("left_kidney", [2]), ("right_kidney", [3]), ("liver", [4])]


def test_folders_may_be_given_as_text(phantom_data, tmp_path):
    validation = [str(write_phantoms(tmp_path / "v", 1, seed=9))]
    assert train([str(phantom_data)], str(tmp_path), tiny("paper-2d", *SHORT), validation) == tmp_path / "model"


def test_a_time_limit_ends_a_long_schedule(phantom_data, tmp_path, capsys):
    train(
        [phantom_data],
        tmp_path,
        tiny("paper-2d", "schedule.epochs=1e6", "schedule.minutes=0.002", "schedule.bf16=true"),
    )
    assert "100%" in capsys.readouterr().err
