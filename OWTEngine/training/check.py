"""Check a run's cases against its preset."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from OWTEngine.datasets.check import check_cases
from OWTEngine.datasets.layouts import LabelledScan

if TYPE_CHECKING:
    from OWTEngine.training.preset import Preset


def check_for_preset(
    cases: Sequence[LabelledScan], preset: "Preset", folder: Path, held_out: Sequence[LabelledScan] = ()
) -> list[str]:
    """``check_cases`` with a preset's organs and modalities, remembered in the cache ``folder``."""
    modalities = [preset.modality, *(["CT"] if preset.augmentation.from_ct else [])]
    return check_cases(cases, preset.organs | preset.extra_labels, modalities, held_out, folder)
