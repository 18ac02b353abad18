"""The token groups' text prompts, and their encodings."""

import torch
from torch import Tensor

from OWTEngine.errors import InputError
from OWTEngine.organs import BACKGROUND
from OWTEngine.training.preset import Preset


def write_prompts(preset: Preset) -> list[str]:
    """One for each group, in the words of the paper's section 6.2.2."""
    titles = {name: name.replace("_", " ").title() for name in preset.organs}
    *others, last = titles.values()
    listed = f"{', '.join(others)}, and {last}" if others else last
    phrases = {BACKGROUND: f"background without the {listed}"} | {name: f"of a {titles[name]}" for name in titles}
    return [preset.text.template.replace("{}", preset.text.phrases.get(name, phrases[name])) for name in phrases]


@torch.no_grad()
def encode_prompts(prompts: list[str], encoder: str) -> Tensor:
    """(prompts, features): CLIP's text embedding, or the mean of any other encoder's last layer."""
    import transformers

    try:
        clip = transformers.AutoConfig.from_pretrained(encoder, trust_remote_code=False).model_type == "clip"
        kind = transformers.CLIPModel if clip else transformers.AutoModel
        model = kind.from_pretrained(encoder, trust_remote_code=False).float().eval()
        words = transformers.AutoTokenizer.from_pretrained(encoder, trust_remote_code=False)(
            prompts, padding=True, truncation=True, return_tensors="pt", return_token_type_ids=False
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the text encoder {encoder}. Check the name and the connection to Hugging Face, or set "
            "text.encoder to a folder with a copy."
        ) from error
    if clip:
        return model.text_projection(model.text_model(**words).pooler_output)
    weights = words["attention_mask"][..., None]
    return (model(**words).last_hidden_state * weights).sum(1) / weights.sum(1)
