"""A library's files: a copy of each model under ``models``, and each case's tokens under ``tokens``.

They are written and removed only inside a write transaction of the store, before the rows that name them are committed.
So a killed process leaves at most a file that no row names. ``model`` is a model's hash throughout.
"""

import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.files import atomic, file_digest
from OWTEngine.inference.folder import Description, damaged, describe
from OWTEngine.inference.model import Model, load_model
from OWTEngine.organs import BACKGROUND
from OWTEngine.tokens.file import load_tokens, save_tokens
from OWTEngine.tokens.groups import Tokens

_DIGITS = 12  # of a model's hash, in the names of files


class Files:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checked: set[str] = set()

    def model(self, model: str) -> Model:
        if not self._has_model(model):
            raise InputError(
                f"The library {self._folder} has a damaged copy of its model. Mend it with `index LIBRARY --rebuild`, "
                "adding --model if the model is your own."
            )
        return load_model(self._model_folder(model))

    def copy_model(self, description: Description) -> None:
        """Make the library's copy, or mend it."""
        if self._has_model(description.hash):
            return
        if not _is_whole(description.folder, description.hash):
            raise damaged(description.folder)
        folder = self._model_folder(description.hash)
        with atomic(folder) as scratch:
            scratch.mkdir()
            for name in ("model.json", *description.graphs):
                shutil.copyfile(description.folder / name, scratch / name)
            shutil.rmtree(folder, ignore_errors=True)

    def set_aside(self, model: str) -> Path:
        """Copy a model to where it outlasts the library's use of it."""
        self.model(model)  # refuses a damaged one
        kept = self._folder / "replaced-models" / model[:_DIGITS]
        return shutil.copytree(self._model_folder(model), kept, dirs_exist_ok=True)

    def tokens(self, number: int, model: str) -> Tokens:
        try:
            return load_tokens(self._token_file(number, model))
        except InputError as error:
            raise InputError(
                f"The library {self._folder} cannot read the tokens of case {number}. "
                "Mend them with `index LIBRARY --rebuild`, adding --model if the model is your own, or remove the case."
            ) from error

    def has_tokens(self, number: int, model: str) -> bool:
        with suppress(InputError):
            return self.tokens(number, model).model == model
        return False

    def save_tokens(self, number: int, tokens: Tokens) -> None:
        """Those of the organs: the background and the fine detail are most of a file, and are not searched."""
        groups = {name: group for name, group in tokens.groups.items() if name != BACKGROUND}
        save_tokens(replace(tokens, groups=groups, details={}), self._token_file(number, tokens.model))

    def keep_only(self, encodings: Collection[tuple[int, str]], models: Iterable[str]) -> None:
        """Remove all but the tokens of ``encodings``, their models, and ``models``."""
        kept = {self._token_file(number, model) for number, model in encodings}
        kept |= {self._model_folder(model) for model in {*models, *(model for _, model in encodings)}}
        for pattern in ("tokens/*-*.owt", "*/.partial-*", "models/" + "[0-9a-f]" * _DIGITS):
            for path in set(self._folder.glob(pattern)) - kept:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def _has_model(self, model: str) -> bool:
        folder = self._model_folder(model)
        if model not in self._checked and _is_whole(folder, model):
            self._checked.add(model)
        return model in self._checked and folder.is_dir()

    def _token_file(self, number: int, model: str) -> Path:
        return self._folder / "tokens" / f"{number}-{model[:_DIGITS]}.owt"

    def _model_folder(self, model: str) -> Path:
        return self._folder / "models" / model[:_DIGITS]


def _is_whole(folder: Path, model: str) -> bool:
    with suppress(InputError, OSError):
        description = describe(folder)
        graphs = {name: file_digest(folder / name) for name in description.graphs}
        return description.hash == model and graphs == description.graphs
    return False
