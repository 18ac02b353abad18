"""Presets as TOML tables: files, the presets that they extend, the model that they start from, and changes."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.inference.folder import PRESET, bundled_names, describe

VERSION = 1
FOLDER = Path(__file__).parent / "presets"
type Table = dict[str, Any]

_EITHER = [{"steps", "epochs"}, {"learning_rate", "base_learning_rate"}]
_FOR_CT = ("contrast_phase", "enhancement", "fatty_pancreas", "bowel_contrast", "metal")
_FOR_MR = ("other_contrast", "organ_contrast", "from_ct")
_TURN = {"modality": -1, "method": -1, "organs": -1, "card": 1}  # so that no change drops what another one set


def preset_names() -> list[str]:
    return sorted(file.stem for file in FOLDER.glob("*.toml"))


def read_preset(name: str | Path, changes: Sequence[str] = ()) -> Table:
    table = _read(_find(name, Path()))
    for change in sorted(changes, key=lambda change: _TURN.get(change.partition("=")[0].split(".")[0].strip(), 0)):
        table = _merge(table, _resolve(_change(change, table), Path()))
    return _merge(stored_preset(str(table["start"])), table) if table.get("start") else table


def stored_preset(model: str) -> Table:
    """The preset that made a model."""
    path = describe(model).folder / PRESET
    if not path.is_file():
        raise InputError(f"The model {model} has no {PRESET} and cannot be fine-tuned. Give the whole model folder.")
    return _read(path)


def _find(name: str | Path, beside: Path, child: Path | None = None) -> Path:
    """A user's copy of a shipped preset may keep its name and extend it."""
    if (beside / name).is_file():
        return beside / name
    if str(name) in preset_names():
        return FOLDER / f"{name}.toml"
    source = f", which {child} extends" if child else ""
    raise InputError(f"There is no preset {name}{source}. Give a TOML file or one of: {', '.join(preset_names())}.")


def _read(path: Path, children: tuple[Path, ...] = ()) -> Table:
    if path.resolve() in children:
        raise InputError(f"The preset {path} extends itself. Change `extends` there.")
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the preset {path}: {error}. Give a TOML file in UTF-8.") from error
    if table.pop("version", VERSION) not in range(1, VERSION + 1):
        raise InputError(f"The preset {path} is for a newer OWTEngine. Upgrade OWTEngine to use it.")
    table = _resolve(table, path.parent)
    if "extends" not in table:
        return table
    return _merge(_read(_find(str(table.pop("extends")), path.parent, path), (*children, path.resolve())), table)


def _resolve(table: Table, beside: Path) -> Table:
    """Folders are named from the file that names them."""
    for holder, key in ((table, "start"), (table.get("loss"), "lpips_folder"), (table.get("text"), "encoder")):
        name = holder.get(key) if isinstance(holder, dict) else None
        if holder and name and isinstance(name, str) and name not in bundled_names() and (beside / name).is_dir():
            holder[key] = str((beside / name).resolve())
    return table


def _change(change: str, table: Table) -> Table:
    """``section.key=value`` as a table. The value is TOML, or else plain text."""
    path, equals, text = change.partition("=")
    section, _, key = path.strip().partition(".")
    if not equals or not section:
        raise InputError(f"Cannot read the change {change!r}. Write it like schedule.batch=32.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    if not key:
        return {section: value}
    others = table.get(section) if section in ("organs", "extra_labels") else None
    return {section: (others if isinstance(others, dict) else {}) | {key: value}}


def _merge(base: Table, own: Table) -> Table:
    """Sections merge key by key; lists of organs are replaced. What a change makes untrue is left behind."""
    base = {key: dict(value) if isinstance(value, dict) else value for key, value in base.items()}

    def forget(section: str, *keys: str) -> None:
        for key in keys if isinstance(base.get(section), dict) else ():
            base[section].pop(key, None)

    if "organs" in own:
        base |= {"organs": {}, "extra_labels": {}}
    if "extra_labels" in own:
        base["extra_labels"] = {}
    if own.get("modality", base.get("modality")) != base.get("modality"):
        forget("framing", "window")
        forget("augmentation", *_FOR_CT, *_FOR_MR)
        base["lesions"] = {}
    if own.get("method", base.get("method")) != base.get("method"):
        base["network"] = {}
    for pair in _EITHER:
        if isinstance(own.get("schedule"), dict) and pair & own["schedule"].keys():
            forget("schedule", *pair)
    if own.keys() - {"card"}:
        forget("card", "results", "calibration")
    if own.get("lesions") == {}:
        base["lesions"] = {}
    return base | {
        key: base[key] | value if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in own.items()
    }
