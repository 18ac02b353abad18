"""How fast samples are drawn from the cache, on phantoms of clinical size. One row for each sampler."""

import tempfile
import time
from pathlib import Path

import torch

from OWTEngine.cli.train import keep_freed_memory
from OWTEngine.training.cases import split_cases
from OWTEngine.training.data import make_sampler, prepare_split
from OWTEngine.training.preset import load_preset
from Testing.phantoms import write_phantoms

AUGMENTED = ["augmentation.turn=15", "augmentation.zoom=0.2", "augmentation.intensity=1"]
ROWS = [
    ("224x224 slices: turned, zoomed, brightened", "paper-2d", AUGMENTED),
    ("224x224 slices, in slabs of 4: the same", "paper-4slice", AUGMENTED),
    ("224x224 slices, as published", "paper-2d", []),
    ("`compact-ct` patches, with all its augmentation", "compact-ct", []),
]


def rates(data, name, changes, seconds=4):
    preset = load_preset(name, changes)
    preset, split = prepare_split(*split_cases([data], [], preset), preset, data / "cache", lambda _: None)
    sampler, places, device = make_sampler(split.training, preset), range(preset.schedule.batch), torch.device("cpu")
    sampler(0, places, device)
    steps, clock, cpu = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() - clock < seconds:
        sampler(steps := steps + 1, places, device)
    count = steps * len(places) * preset.data.slab
    return count / (time.perf_counter() - clock), count / (time.process_time() - cpu)


if __name__ == "__main__":
    keep_freed_memory()
    print(f"| Samples | A second, {torch.get_num_threads()} threads | A CPU-second |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        data = write_phantoms(Path(scratch), 3, shape=(60, 128, 128), spacing=(4, 3, 3))
        for title, name, changes in ROWS:
            print("| {} | {:.0f} | {:.0f} |".format(title, *rates(data, name, changes)))
