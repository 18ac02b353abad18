"""Find a case from what a person typed."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from OWTEngine.errors import InputError
from OWTEngine.scans.formats import extension
from OWTEngine.scans.identity import hide
from OWTEngine.search.results import Entry

_LISTED = 5  # cases that a message names


class Names:
    """A case answers to ``#NUMBER``, to its path, and to any end of its path, with or without the extension."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._cases: defaultdict[tuple[str, ...], set[int]] = defaultdict(set)
        self._filed_under: defaultdict[str, set[int]] = defaultdict(set)  # by any file or folder called a number
        for entry in entries:
            self._cases[f"#{entry.id}",].add(entry.id)
            for path, _ in entry.places:
                stem = str(path)[: len(str(path)) - len(extension(path, (".zip",)) or extension(path) or "")]
                # The names in a DICOM path that has gone are known only by their digests.
                for parts in (_plain(str(path)), _plain(stem), _hidden(str(path)) if entry.missing else ()):
                    for start in range(len(parts)):
                        self._cases[parts[start:]].add(entry.id)
                for part in filter(str.isdecimal, _plain(stem)):
                    self._filed_under[part.lstrip("0")].add(entry.id)  # spreadsheets drop leading zeros

    def find(self, name: str) -> int:
        """The number of the one case that answers to ``name``."""
        name = name.strip()
        whole = os.path.abspath(name)  # noqa: PTH100 (Path.absolute keeps "..")
        keys = (_plain(name), _plain(whole), _hidden(name), _hidden(whole))
        cases = next((self._cases[key] for key in keys if key in self._cases), None)
        if not (name and cases):
            raise InputError(f"No case is called {name!r}. Give its file name, its path, or its number as '#12'.")
        if len(cases) > 1:
            numbers = ", ".join(f"#{case}" for case in sorted(cases)[:_LISTED])
            raise InputError(f"{name!r} names {len(cases)} cases ({numbers}). Give more of the path, or the number.")
        return min(cases)

    def find_one_meaning(self, name: str) -> int:
        """As ``find``, where a bare number might also be meant as a case's own."""
        name = name.strip()
        found = self.find(name)
        if self.is_case_number(name) and found != int(name):
            raise InputError(
                f"{name!r} could mean case #{name}, or case #{found}, whose file or folder is called {name}. "
                f"Write '#{name}' or '#{found}', or give more of the path."
            )
        return found

    def is_case_number(self, name: str) -> bool:
        return (f"#{name}",) in self._cases

    def is_in_another_path(self, number: str) -> bool:
        """Whether a file or folder is called by this number, and is not just that of the case which has it."""
        return any(str(case) != number for case in self._filed_under.get(number.lstrip("0"), ()))


def _split(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def _plain(path: str) -> tuple[str, ...]:
    return tuple(_split(unicodedata.normalize("NFC", path).casefold()))


def _hidden(path: str) -> tuple[str, ...]:
    return tuple(map(hide, _split(path)))
