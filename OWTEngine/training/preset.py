"""A preset: everything that decides a training run, read from a TOML file."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.scans.body import Framing

FOLDER = Path(__file__).parent / "presets"


@dataclass(frozen=True)
class Augmentation:
    """Ranges, and the share of samples that get each change. The defaults change nothing."""

    turn: float = 0.0  # degrees
    zoom: float = 0.0
    elastic: float = 0.0  # millimetres
    intensity: float = 0.0  # brightness, contrast, blur and noise
    field_of_view: float = 0.0
    thick_slices: float = 0.0
    contrast_phase: float = 0.0  # CT without contrast, or in another phase
    lesions: float = 0.0
    missing_organ: float = 0.0
    no_organs: float = 0.0
    other_contrast: float = 0.0  # MR with other tissue contrasts
    from_ct: float = 0.0  # CT cases, given an MR contrast


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    learning_rate: float
    optimizer: str = "adamw"
    weight_decay: float = 0.05
    warm_up: float = 0.03  # share of the run
    decay: str = "cosine"
    freeze_norms: float = 1.0  # from this share of the run on, batch norms use their running statistics
    clip: float = 0.0  # the longest gradient; 0 for no limit
    minutes: float = 0.0  # if set, the schedule is hurried so that it ends in this time
    bf16: bool = True
    seed: int = 0
    validation: float = 0.0  # share of the cases that are held out


@dataclass(frozen=True)
class Preset:
    name: str
    modality: str
    method: str
    organs: dict[str, list[int]]  # each token group's label values in the data
    framing: Framing
    patches: list[list[int]]  # (D, H, W); each step draws one of them
    schedule: Schedule
    extra_labels: dict[str, list[int]] = field(default_factory=dict)
    network: dict[str, Any] = field(default_factory=dict)
    augmentation: Augmentation = Augmentation()
    card: dict[str, Any] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        """What the label values of prepared cases stand for."""
        return ["background", *self.organs, *self.extra_labels]


def load_preset(name: str | Path) -> Preset:
    path = Path(name) if Path(name).is_file() else FOLDER / f"{name}.toml"
    if not path.is_file():
        known = ", ".join(sorted(file.stem for file in FOLDER.glob("*.toml")))
        raise InputError(f"There is no preset {name}. Give a TOML file or one of: {known}.")
    table = tomllib.loads(path.read_text("utf-8-sig"))
    sections = {"framing": Framing, "schedule": Schedule, "augmentation": Augmentation}
    return Preset(path.stem, **table | {key: kind(**table.get(key, {})) for key, kind in sections.items()})
