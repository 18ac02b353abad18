"""Find a case from what a person typed."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.scans.formats import extension
from OWTEngine.search.results import Entry


class Names:
    """A case answers to ``#NUMBER``, to its path, and to any end of its path, with or without the extension."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._cases: defaultdict[tuple[str, ...], set[int]] = defaultdict(set)
        for entry in entries:
            self._cases[f"#{entry.id}",].add(entry.id)
            for path, _ in entry.places:
                for parts in map(_parts, (str(path), str(path).removesuffix(path.name[_stem_length(path) :]))):
                    for start in range(len(parts)):
                        self._cases[parts[start:]].add(entry.id)

    def find(self, name: str) -> int:
        name = name.strip()
        cases = self._cases.get(_parts(name)) or self._cases.get(_parts(os.path.abspath(name)))  # noqa: PTH100
        if not (name and cases):
            raise InputError(f"No case is called {name!r}. Give its file name, its path, or its number as '#12'.")
        if len(cases) > 1:
            numbers = ", ".join(f"#{case}" for case in sorted(cases)[:5])
            raise InputError(f"{name!r} names {len(cases)} cases ({numbers}). Give more of the path, or the number.")
        return min(cases)


def _stem_length(path: Path) -> int:
    return len(path.name) - len(extension(path) or "")


def _parts(path: str) -> tuple[str, ...]:
    text = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return tuple(part for part in text.split("/") if part not in ("", "."))
