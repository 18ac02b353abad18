"""The ``.owt`` file: gzip round one line of JSON, then each group's values and the fine tokens."""

import json
import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal import igzip, isal_zlib

from OWTEngine.errors import InputError
from OWTEngine.files import atomic
from OWTEngine.scans.scan import Grid
from OWTEngine.tokens.detail import PATCH, Detail, lattice_of
from OWTEngine.tokens.groups import TokenGroup, Tokens

VERSION = 2
SUFFIX = ".owt"
MOST_VALUES = 2**31  # in a grid or a group


def is_token_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() == SUFFIX


def check_token_path(path: str | Path) -> None:
    if not is_token_file(path):
        raise InputError(f"Cannot write tokens as {Path(path).name}. End the name in {SUFFIX}.")


def save_tokens(tokens: Tokens, path: str | Path) -> None:
    check_token_path(path)
    details = {name: tokens.details[group] for name, group in tokens.groups.items() if group in tokens.details}
    unhealed = {name: tokens.unhealed[group] for name, group in tokens.groups.items() if group in tokens.unhealed}
    header = {
        "format": "owt",
        "version": VERSION,
        "model": tokens.model,
        "window": tokens.window,
        "grid": _describe(tokens.grid),
        "scan_grid": _describe(tokens.scan_grid),
        "reasons": dict(tokens.reasons),
        "edited": sorted(tokens.edited),
        "unhealed": [{"name": name, "step": group.step} for name, group in unhealed.items()],
        "details": [
            {"name": name, "frame": [(s.start, s.stop) for s in detail.box], "step": detail.step}
            for name, detail in details.items()
        ],
        "groups": [
            {"name": name, "frame": [(s.start, s.stop) for s in g.box], "shape": g.levels.shape, "step": g.step}
            for name, g in tokens.groups.items()
        ],
    }
    # Given a path, gzip would keep the file's name, which may be the patient's, through any renaming.
    with atomic(Path(path)) as scratch, scratch.open("wb") as raw, igzip.IGzipFile("", "wb", 1, raw, mtime=0) as file:
        file.write(json.dumps(header).encode() + b"\n")
        for group in tokens.groups.values():
            file.write(group.levels.astype("<i2").tobytes())
        for name, group in unhealed.items():  # as a difference, which is zero in slices without lesions
            file.write((group.levels - tokens.groups[name].levels).astype("<i2").tobytes())
        for detail in details.values():
            file.write(detail.places.tobytes())
            file.write(detail.levels.T.astype("<i2").tobytes())  # by frequency, since the highest are mostly zero


def load_tokens(path: str | Path) -> Tokens:
    try:
        with igzip.open(path) as file:
            header = json.loads(file.readline(2**20))
            if header["version"] > VERSION:
                raise InputError(f"{path} was written by a newer OWTEngine. Upgrade OWTEngine to open it.")
            grid = _grid(header["grid"])
            groups = {}
            for entry in header["groups"]:
                levels = _read_levels(file, entry["shape"])
                box = tuple(slice(start, stop) for start, stop in entry["frame"])
                _count(grid.crop(box).shape)
                groups[entry["name"]] = TokenGroup(box, levels, entry["step"])
            unhealed = {}
            for entry in header.get("unhealed", ()):
                healed = groups[entry["name"]]
                levels = healed.levels + _read_levels(file, healed.levels.shape)
                unhealed[healed] = TokenGroup(healed.box, levels, entry["step"])
            details = {groups[entry["name"]]: _read_detail(file, entry) for entry in header.get("details", ())}
            file.read(1)  # reaching the end verifies the checksum
            low, high = header["window"]
            reasons = dict(header["reasons"]) if header["version"] > 1 else {}
            return Tokens(
                groups,
                grid,
                _grid(header["scan_grid"]),
                (low, high),
                header["model"],
                (Path(path),),
                reasons,
                frozenset(header.get("edited", ())),
                details,
                unhealed,
            )
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (OSError, EOFError, ValueError, KeyError, TypeError, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(f"{path} is damaged or is not a token file. Encode the scan again.") from error


def _read_levels(file: BinaryIO, shape: Any) -> np.ndarray:
    return np.frombuffer(file.read(2 * _count(shape)), "<i2").reshape(shape)


def _read_detail(file: BinaryIO, entry: dict[str, Any]) -> Detail:
    box = tuple(slice(start, stop) for start, stop in entry["frame"])
    lattice = lattice_of(box)
    places = np.frombuffer(file.read(_count(lattice)), np.uint8).reshape(lattice) > 0
    count = int(np.count_nonzero(places))
    levels = np.frombuffer(file.read(2 * PATCH**2 * count), "<i2").reshape(PATCH**2, count)
    return Detail(box, places, levels.T, entry["step"])


def _describe(grid: Grid) -> dict[str, Any]:
    return {"shape": grid.shape, "affine": grid.affine.tolist()}


def _grid(entry: dict[str, Any]) -> Grid:
    _count(entry["shape"])
    return Grid(tuple(entry["shape"]), np.array(entry["affine"], float).reshape(4, 4))


def _count(shape: Any) -> int:
    if min(shape) < 1 or math.prod(shape) > MOST_VALUES:
        raise ValueError(shape)
    return math.prod(shape)
