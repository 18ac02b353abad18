"""The ``dataset.json`` of nnU-Net and of the Medical Segmentation Decathlon."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.scans import limits

_EXAMPLE = '"labels": {"background": 0, "liver": 1, "kidneys": [2, 3]}'
_MOST_DIGITS = 5  # label maps have 16 bits at most


@dataclass(frozen=True)
class DatasetJson:
    organs: dict[str, list[int]]  # each name's label values, without the background
    channel: int  # the one that is read: the CT, or else the first


def read_dataset_json(path: Path) -> DatasetJson:
    def once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        names = [name for name, _ in pairs]
        if len(set(names)) < len(names):
            raise InputError(f"{path} gives {max(names, key=names.count)!r} twice. Keep one.")
        return dict(pairs)

    try:
        entries = json.loads(path.read_bytes(), object_pairs_hook=once)
    except OSError as error:
        raise limits.unreadable(path, error) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Correct it, and save it as UTF-8.") from error
    if not isinstance(entries, dict) or not isinstance(entries.get("labels"), dict):
        raise InputError(f"{path} does not name its labels. Add an entry such as {_EXAMPLE}.")
    organs: dict[str, list[int]] = {}
    for name, value in entries["labels"].items():
        if name.strip().isdecimal() and isinstance(value, str):  # the Decathlon's and nnU-Net 1's way round
            name, value = value, name
        texts = [str(one).strip().removesuffix(".0") for one in (value if isinstance(value, list) else [value])]
        if not texts or not all(text.isdecimal() and len(text) <= _MOST_DIGITS for text in texts) or not name.strip():
            raise InputError(f"{path} gives {name!r} the value {value!r}. Give whole numbers, as in {_EXAMPLE}.")
        if values := [int(text) for text in texts if int(text)]:
            organs.setdefault(name.strip(), []).extend(values)
    if not organs:
        raise InputError(f"{path} names no organ. Add them, as in {_EXAMPLE}.")
    channels = entries.get("channel_names") or entries.get("modality")
    ct = [n for n, kind in channels.items() if str(kind).strip().upper() == "CT"] if isinstance(channels, dict) else []
    return DatasetJson(organs, int(ct[0]) if ct and ct[0].isdecimal() else 0)
