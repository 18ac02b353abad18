"""A model folder's ``model.json``, and where model folders are. Light enough for the panel's own process."""

import hashlib
import json
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.organs import BACKGROUND, PAIRS, SPELLINGS, Organ

VERSION = 2
PRESET = "preset.toml"  # in a model folder: the settings that it was trained with
BUNDLED = Path(__file__).parent.parent / "bundled"
_FIELDS_OF_VERSION_1 = {"spleen": 220, "pancreas": 200, "left_kidney": 150, "right_kidney": 150}  # and 280 for the rest


@dataclass(frozen=True, eq=False)
class Description:
    folder: Path
    name: str
    hash: str  # of this description, which holds the hashes of the graphs
    modality: str
    groups: tuple[Organ, ...]  # the background first, and the lesion groups last
    codec: str
    options: dict[str, Any]  # the codec's
    framing: dict[str, Any]
    thresholds: dict[str, float]  # "draw", and the defaults of the "direct" and "indirect" masks
    least_ml: dict[str, float]  # a whole organ that is smaller is not believed
    field_mm: dict[str, float]  # each organ's search field. Fixed with the model, since libraries hold vectors on it
    unmeasured: list[str]  # organs whose accuracy is unknown
    notice: str  # what users of this model must be told
    graphs: dict[str, str]
    calibration: dict[str, float] = field(default_factory=dict)  # see ``quality``; only of organs that were validated
    nested: dict[str, list[str]] = field(default_factory=dict)  # each lesion group's organs
    lesion_notice: str = ""  # what was measured of the lesion groups

    @property
    def organs(self) -> tuple[Organ, ...]:
        return self.groups[1 : len(self.groups) - len(self.nested)]

    @property
    def lesions(self) -> tuple[Organ, ...]:
        """The groups that are nested in an organ."""
        return self.groups[len(self.groups) - len(self.nested) :]

    def hosts(self, group: Organ) -> tuple[Organ, ...]:
        """The organs that a lesion group lies in; none for any other group."""
        return tuple(organ for organ in self.organs if organ.name in self.nested.get(group.name, ()))

    def threshold(self, method: str, given: float | None = None) -> float:
        """The threshold for a direct or indirect mask: the one given, checked, or the model's."""
        if method not in ("direct", "indirect"):
            raise InputError(f"There is no {method!r} mask. Choose direct or indirect.")
        if given is not None and not 0 < given < 1:
            raise InputError(f"The threshold is {given}. Give a number between 0 and 1.")
        return self.thresholds[method] if given is None else given

    def select(self, names: str | Sequence[str]) -> tuple[Organ, ...]:
        """The groups named in a list or between commas, in the model's order. A pair and ``all`` name several.

        ``all`` names no lesion group: that is part of its organ already.
        """
        own = {group.name.casefold(): [group] for group in self.groups}
        pairs = {pair: [organ for organ in self.organs if organ.name in sides] for pair, sides in PAIRS.items()}
        aliases = (
            {"all": [self.groups[0], *self.organs]} | {pair: sides for pair, sides in pairs.items() if sides} | own
        )
        chosen = set()
        for name in names.split(",") if isinstance(names, str) else names:
            key = name.strip().casefold()
            key = key if key in aliases else key.replace(" ", "_").replace("-", "_")
            key = key if key in aliases else SPELLINGS.get(key, key)
            if key not in aliases:
                raise InputError(f"The model {self.name} has no organ {name!r}. Choose from: {', '.join(aliases)}.")
            chosen.update(aliases[key])
        return tuple(group for group in self.groups if group in chosen)

    def trained_labels(self) -> dict[str, list[int]]:
        """Each organ's label values in the data that the model was trained on. Empty if the folder has no preset."""
        path = self.folder / PRESET
        try:
            return tomllib.loads(path.read_text("utf-8-sig")).get("organs", {}) if path.is_file() else {}
        except (OSError, ValueError) as error:
            raise damaged(path) from error


def write_description(folder: Path, entries: dict[str, Any]) -> None:
    graphs = {path.name: sha256(path.read_bytes()) for path in sorted(folder.glob("*.onnx*"))}
    fields = {name: Organ(name, label).facts.field_mm for label, name in enumerate(entries["organs"], 1)}
    text = json.dumps({"version": VERSION, "field_mm": fields, **entries, "graphs": graphs}, indent=1)
    (folder / "model.json").write_text(text + "\n", "utf-8")


def describe(model: str | Path) -> Description:
    """Read a model folder, a training run that holds one, or a bundled model by name."""
    bundled = isinstance(model, str) and model.lower() in bundled_names()
    folder = BUNDLED / str(model).lower() if bundled else Path(model)
    folder = folder / "model" if (folder / "model" / "model.json").is_file() else folder
    if not (folder / "model.json").is_file():
        raise InputError(
            f"{model} is not a model. Give {', '.join(bundled_names())} or a folder that holds model.json."
        )
    try:
        entries = json.loads((folder / "model.json").read_bytes())
        content = sha256(json.dumps(entries, sort_keys=True).encode())
        if (version := entries.pop("version")) > VERSION:
            raise InputError(f"The model in {folder} was made by a newer OWTEngine. Upgrade OWTEngine to use it.")
        if version == 1:
            entries["field_mm"] = {name: _FIELDS_OF_VERSION_1.get(name, 280) for name in entries["organs"]}
        names = [BACKGROUND, *entries.pop("organs"), *entries.get("nested", ())]
        nested = entries.get("nested", {})
        groups = tuple(Organ(name, label, tuple(nested.get(name, ()))) for label, name in enumerate(names))
        return Description(folder=folder, hash=content, groups=groups, **entries)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(folder / "model.json") from error


def bundled_names() -> list[str]:
    return sorted(path.parent.name for path in BUNDLED.glob("*/model.json"))


def find_by_hash(content: str) -> Description | None:
    """A bundled model, or an earlier one whose decoder stays under ``retired``."""
    descriptions = (describe(path.parent) for path in sorted(BUNDLED.rglob("model.json")))
    return next((description for description in descriptions if description.hash == content), None)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def damaged(path: Path) -> InputError:
    return InputError(f"The model file {path} is damaged or missing. Copy the model folder again, or reinstall.")
