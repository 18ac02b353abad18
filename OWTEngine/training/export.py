"""Write the model folder that every other command loads."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomlkit
import torch

from OWTEngine.files import atomic
from OWTEngine.inference.folder import PRESET, VERSION, describe, write_description
from OWTEngine.organs import ORGANS
from OWTEngine.training.atlas import body_size, joined_atlas, make_atlas
from OWTEngine.training.calibration import calibrate
from OWTEngine.training.checkpoint import write_tensors
from OWTEngine.training.data import Split, make_sampler
from OWTEngine.training.fine_tune import WEIGHTS
from OWTEngine.training.keeping import keeps
from OWTEngine.training.methods import Method
from OWTEngine.training.preset import Preset

_EXAMPLES = 24
UNMEASURED = "How many lesions this model finds was not measured."


def export_model(method: Method, preset: Preset, card: str, folder: Path, split: Split) -> None:
    sampler = make_sampler(split.training, preset.teaching_all)
    examples = (sampler(step, [0], torch.device("cpu")) for step in range(_EXAMPLES))
    with atomic(folder) as scratch:
        scratch.mkdir()
        weights = {name: w.half() if w.numel() > 4096 else w for name, w in method.network.state_dict().items()}
        write_tensors(scratch / WEIGHTS, weights, {"version": str(VERSION)})  # for fine-tuning
        (scratch / PRESET).write_text(tomlkit.dumps(preset.table()), "utf-8")
        (scratch / "card.md").write_text(card, "utf-8")
        description: dict[str, Any] = {
            "name": preset.name,
            "modality": preset.modality,
            "organs": list(preset.organs),
            "framing": asdict(preset.framing),
            "least_ml": _least_ml(preset),
            "unmeasured": [organ for organ in preset.card.unmeasured if organ in preset.organs],
            "notice": preset.card.notice,
        }
        if preset.nested:
            description |= {"nested": preset.nested, "lesion_notice": preset.card.lesion_notice or UNMEASURED}
        description |= method.export(scratch, examples)
        if preset.compact:
            description["options"]["atlas"] = make_atlas(split.training, preset)
            description["options"]["body_mm"] = body_size(split.training, preset)
            inherited = _inherit(description["options"], preset, split) if keeps(preset) else {}
            write_description(scratch, description)
            measured = preset.card.calibration or calibrate(scratch, split.held_out, preset)
            description["calibration"] = inherited | measured
        write_description(scratch, description)
        shutil.rmtree(folder, ignore_errors=True)


def _inherit(options: dict[str, Any], preset: Preset, split: Split) -> dict[str, float]:
    """The starting model saw more bodies: take its atlas into ``options``. Returns its kept organs' calibration."""
    start = describe(preset.start)
    options["atlas"] = joined_atlas(start.options.get("atlas", {}), options["atlas"])
    options["body_mm"] = start.options.get("body_mm", options["body_mm"])
    return {name: start.calibration[name] for name in split.kept(preset) if name in start.calibration}


def _least_ml(preset: Preset) -> dict[str, float]:
    """The organ table's, but for those that the preset gives. An empty table in the preset means none at all."""
    own = preset.card.least_ml
    sizes = {} if own == {} else {organ.name: organ.facts.least_ml for organ in ORGANS} | (own or {})
    return {name: ml for name, ml in sizes.items() if name in preset.organs}
