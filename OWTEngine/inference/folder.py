"""A model folder's ``model.json``, and where model folders are. Light enough for the panel's own process."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.organs import BACKGROUND, Organ

VERSION = 1
BUNDLED = Path(__file__).parent.parent / "bundled"


@dataclass(frozen=True, eq=False)
class Description:
    folder: Path
    name: str
    hash: str  # of this description, which holds the hashes of the graphs
    modality: str
    groups: tuple[Organ, ...]  # the background first
    codec: str
    options: dict[str, Any]  # the codec's
    framing: dict[str, Any]
    thresholds: dict[str, float]  # "draw", and the defaults of the "direct" and "indirect" masks
    least_ml: dict[str, float]  # a whole organ that is smaller is not believed
    unmeasured: list[str]  # organs whose accuracy is unknown
    notice: str  # what users of this model must be told
    graphs: dict[str, str]

    @property
    def organs(self) -> tuple[Organ, ...]:
        return self.groups[1:]

    def threshold(self, method: str, given: float | None = None) -> float:
        """The threshold for a direct or indirect mask: the one given, checked, or the model's."""
        if method not in ("direct", "indirect"):
            raise InputError(f"There is no {method!r} mask. Choose direct or indirect.")
        if given is not None and not 0 < given < 1:
            raise InputError(f"The threshold is {given}. Give a number between 0 and 1.")
        return self.thresholds[method] if given is None else given

    def select(self, names: str | Sequence[str]) -> tuple[Organ, ...]:
        """The groups named in a list or between commas, in the model's order. ``kidneys`` and ``all`` name several."""
        aliases = {group.name.casefold(): [group] for group in self.groups}
        kidneys = [organ for organ in self.organs if organ.name in ("left_kidney", "right_kidney")]
        aliases = {"all": list(self.groups)} | ({"kidneys": kidneys} if kidneys else {}) | aliases
        chosen = set()
        for name in names.split(",") if isinstance(names, str) else names:
            key = name.strip().casefold()
            key = key if key in aliases else key.replace(" ", "_").replace("-", "_")
            if key not in aliases:
                raise InputError(f"The model {self.name} has no organ {name!r}. Choose from: {', '.join(aliases)}.")
            chosen.update(aliases[key])
        return tuple(group for group in self.groups if group in chosen)


def write_description(folder: Path, entries: dict[str, Any]) -> None:
    graphs = {path.name: digest(path.read_bytes()) for path in sorted(folder.glob("*.onnx*"))}
    text = json.dumps({"version": VERSION, **entries, "graphs": graphs}, indent=1)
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
        content = digest(json.dumps(entries, sort_keys=True).encode())
        if entries.pop("version") > VERSION:
            raise InputError(f"The model in {folder} was made by a newer OWTEngine. Upgrade OWTEngine to use it.")
        groups = tuple(Organ(name, label) for label, name in enumerate([BACKGROUND, *entries.pop("organs")]))
        return Description(folder=folder, hash=content, groups=groups, **entries)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(folder / "model.json") from error


def bundled_names() -> list[str]:
    return sorted(path.parent.name for path in BUNDLED.glob("*/model.json"))


def find_by_hash(content: str) -> Description | None:
    """A bundled model, or an earlier one whose decoder stays under ``retired``."""
    descriptions = (describe(path.parent) for path in sorted(BUNDLED.rglob("model.json")))
    return next((description for description in descriptions if description.hash == content), None)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def damaged(path: Path) -> InputError:
    return InputError(f"The model file {path} is damaged or missing. Copy the model folder again, or reinstall.")
