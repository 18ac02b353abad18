"""The model card. It names no case and no path."""

from collections import Counter

from OWTEngine.inference.folder import PRESET, describe
from OWTEngine.training.checkpoint import Position, settings
from OWTEngine.training.data import Split
from OWTEngine.training.preset import Preset, load_preset
from OWTEngine.training.preset_files import preset_names
from OWTEngine.training.validation import Scores

_KINDS = {
    "framed": "A compact organ-wise tokenization model",
    "paper": "An organ-wise tokenization model of the published design",
    "mae": "A masked autoencoder, as a baseline for `OWTEngine evaluate`,",
    "segmenter": "A 2D segmenter, as a baseline for `OWTEngine evaluate`,",
}


def write_card(
    preset: Preset, split: Split, scores: Scores | None, position: Position, folders: int, validation_folder: bool
) -> str:
    card = preset.card
    organs = ", ".join(f"{label} {name}" for label, name in enumerate([*preset.organs, *preset.nested], 1))
    counts = " and ".join(f"{n} {kind}" for kind, n in Counter(case.modality for case in split.training).items())
    shipped = (
        not preset.start and preset.name in preset_names() and settings(load_preset(preset.name)) == settings(preset)
    )
    command = f"OWTEngine train{' DATA' * folders} -o RUN --preset {preset.name if shipped else PRESET}"
    window = preset.framing.window
    blocks = [
        f"# {preset.name}",
        "**Research use only.** This is not a medical device, and its pictures and masks are model-generated.",
        card.notice,
        f"{_KINDS[preset.method]} for {preset.modality}. Labels: {organs}.",
        card.summary,
        "## Data",
        f"Training cases: {counts}. Held out: {len(split.held_out) or 'none'}.",
        preset.start and f"It was fine-tuned from the model {describe(preset.start).name}, whose terms carry over.",
        preset.start and split.kept(preset) and f"Kept from it, and not taught here: {', '.join(split.kept(preset))}.",
        card.data or "The source and terms of the data were not stated.",
        "## Training",
        f"    {command}{' --validation HELD_OUT' * validation_folder}",
        f"{position.step} steps of {preset.schedule.batch} samples took {position.seconds / 60:.1f} minutes. "
        f"`{PRESET}`, beside this card, holds the settings.",
        "## Results",
        *(_results(scores) if scores else [] if card.results else ["Not measured: no case was held out."]),
        card.results,
        "## Limits",
        "Accuracy on other scanners, protocols and patients than those above is unknown. Check every result.",
        f"It sees and draws values from {window[0]:g} to {window[1]:g} only." if window else "",
        f"Accuracy was not measured for: {', '.join(card.unmeasured)}." if card.unmeasured else "",
        card.limits,
    ]
    return "\n\n".join(block.strip("\n") for block in blocks if block) + "\n"


def _results(scores: Scores) -> list[str]:
    rows = [f"| Loss, {name} | {value:.4g} |" for name, value in scores.losses.items()]
    rows += [f"| Dice, {name} | {value:.1f} |" for name, value in scores.dice.items()]
    return [
        f"Measured in torch on {scores.samples} samples of the held-out cases. Dice is pooled over the samples' middle "
        "slices, on the model's grid; `OWTEngine evaluate` measures whole scans.",
        "\n".join(["| Measure | Value |", "|---|---|", *rows]),
    ]
