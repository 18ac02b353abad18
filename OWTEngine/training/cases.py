"""Find the labelled scans in a folder."""

from dataclasses import dataclass
from pathlib import Path

from OWTEngine.errors import InputError


@dataclass(frozen=True)
class Case:
    name: str
    image: Path
    label: Path


def find_cases(folder: Path) -> list[Case]:
    cases = [
        Case(image.name.partition("_image.")[0], image, image.with_name(image.name.replace("_image.", "_label.")))
        for image in sorted(folder.glob("*_image.*"))
    ]
    if not cases:
        raise InputError(f"{folder} holds no labelled scans. Name them NAME_image.nii.gz and NAME_label.nii.gz.")
    return cases
