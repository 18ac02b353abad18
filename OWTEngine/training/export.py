"""Write the model folder that every other command loads."""

import shutil
from dataclasses import asdict
from pathlib import Path

import tomlkit
import torch

from OWTEngine.files import atomic
from OWTEngine.inference.folder import VERSION, write_description
from OWTEngine.training.checkpoint import write_tensors
from OWTEngine.training.fine_tune import WEIGHTS
from OWTEngine.training.methods import Method
from OWTEngine.training.preset import Preset
from OWTEngine.training.preset_files import STORED
from OWTEngine.training.samples import Sampler

_EXAMPLES = 24


def export_model(method: Method, preset: Preset, card: str, folder: Path, sampler: Sampler) -> None:
    examples = (sampler(step, [0], torch.device("cpu")) for step in range(_EXAMPLES))
    with atomic(folder) as scratch:
        scratch.mkdir()
        weights = {name: w.half() if w.numel() > 4096 else w for name, w in method.network.state_dict().items()}
        write_tensors(scratch / WEIGHTS, weights, {"version": str(VERSION)})  # for fine-tuning
        (scratch / STORED).write_text(tomlkit.dumps(preset.table()), "utf-8")
        (scratch / "card.md").write_text(card, "utf-8")
        description = {
            "name": preset.name,
            "modality": preset.modality,
            "organs": list(preset.organs),
            "framing": asdict(preset.framing),
            "least_ml": {organ: ml for organ, ml in preset.card.least_ml.items() if organ in preset.organs},
            "unmeasured": [organ for organ in preset.card.unmeasured if organ in preset.organs],
            "notice": preset.card.notice,
        }
        write_description(scratch, description | method.export(scratch, examples))
        shutil.rmtree(folder, ignore_errors=True)
