"""Write the model folder that every other command loads."""

import shutil
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import save_file

from OWTEngine.files import atomic
from OWTEngine.inference.folder import write_description
from OWTEngine.training.methods import Method
from OWTEngine.training.preset import Preset


def export_model(method: Method, preset: Preset, folder: Path) -> None:
    with atomic(folder) as scratch:
        scratch.mkdir()
        weights = method.network.state_dict()
        small = {name: (w.half() if w.numel() > 4096 else w).contiguous() for name, w in weights.items()}
        save_file(small, scratch / "weights.safetensors")  # for fine-tuning
        description = {
            "name": preset.name,
            "modality": preset.modality,
            "organs": list(preset.organs),
            "framing": asdict(preset.framing),
            "least_ml": preset.card.get("least_ml", {}),
            "unmeasured": preset.card.get("unmeasured", []),
            "notice": preset.card.get("notice", ""),
        }
        write_description(scratch, description | method.export(scratch))
        shutil.rmtree(folder, ignore_errors=True)
