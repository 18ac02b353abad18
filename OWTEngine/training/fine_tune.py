"""Start a network from a trained model, whose organs may differ."""

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from OWTEngine.datasets.names import parts
from OWTEngine.errors import InputError
from OWTEngine.inference.folder import damaged, describe
from OWTEngine.organs import BACKGROUND
from OWTEngine.training.methods import Method
from OWTEngine.training.preset import Preset
from OWTEngine.training.preset_files import stored_preset

WEIGHTS = "weights.safetensors"
_OPTIONAL = ("separator.", "group_encoder.")  # parts that a preset may leave out


def start_from_model(method: Method, preset: Preset) -> None:
    """An organ that the model knows keeps its rows, by name; one made of its two sides gets their mean."""
    start = describe(preset.start)
    table = stored_preset(preset.start)
    try:
        weights = load_file(start.folder / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise damaged(start.folder / WEIGHTS) from error
    own = method.network.state_dict()
    weights = {name: value for name, value in weights.items() if name in own or not name.startswith(_OPTIONAL)}
    groups = list(start.nested)
    for name in {"separator.share.weight", "separator.share.bias"} & weights.keys():
        old = weights[name].float().unflatten(0, (len(groups), -1))
        weights[name] = torch.cat([old[groups.index(one) if one in groups else 0] for one in preset.nested])
    known = [BACKGROUND, *table["organs"], *(table.get("extra_labels", {}) if preset.compact else ())]  # with rows
    wanted = preset.classes if preset.compact else [BACKGROUND, *preset.organs]
    for name in {f"{layer}.{part}" for layer in method.by_class for part in ("weight", "bias")} & weights.keys():
        old = weights[name].float().unflatten(0, (len(known), -1))
        new = own[name].clone().unflatten(0, (len(wanted), -1))
        if old.shape[1:] == new.shape[1:]:
            for row, organ in zip(new, wanted, strict=True):
                if sources := [known.index(part) for part in parts(organ, known)]:
                    row.copy_(old[sources].mean(0))
                elif preset.compact:  # a new organ starts as a small part of the background
                    row.copy_(old[0] - (4 if name.endswith("bias") else 0))
            weights[name] = new.flatten(0, 1)
    shapes = {name: value.shape for name, value in weights.items()}
    if table["method"] != preset.method or any(own.get(name, torch.empty(0)).shape != shapes[name] for name in shapes):
        raise InputError(
            f"The model {preset.start} has another network than the preset {preset.name}. Use the preset fine-tune, "
            "which takes the model's own; a segmenter must also keep its number of organs."
        )
    method.network.load_state_dict(own | weights)
