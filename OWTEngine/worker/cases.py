"""What the panel can ask of a library of cases."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from OWTEngine.inference.case import Case
from OWTEngine.search.blending import Blend
from OWTEngine.search.indexing import index
from OWTEngine.search.library import Library, signatures_of
from OWTEngine.worker.mailbox import Mailbox, Reply


class Cases:
    """Stays open, since a library's first search is its slowest."""

    _blend: Blend

    def __init__(self, folder: str, mailbox: Mailbox) -> None:
        self.folder = folder
        self._mailbox = mailbox
        self._library = Library(folder)

    def count(self) -> int:
        return len(self._library)

    def search(self, query: Case, organs: list[str], top: int) -> list[Reply]:
        matches = self._library.search(query, organs, top)
        return [
            match.as_json() | {"name": match.entry.name, "thumbnail": match.parts[0].thumbnail} for match in matches
        ]

    def open(self, query: Case, number: int, organs: list[str]) -> Reply:
        """Leave the case's scan in the mailbox, or its reconstruction if the scan has gone, and get ready to blend."""
        query = self._library.encode(query)
        other = self._library.open(number)
        self._blend = Blend(query, other, organs)
        picture = other.scan or other.picture(other.groups, other.tokens.grid)
        with self._mailbox.write_voxels() as file:
            picture.voxels.tofile(file)
        return {
            "shape": picture.voxels.shape,
            "dtype": picture.voxels.dtype.name,
            "affine": picture.affine,
            "window": other.tokens.window,
            "generated": other.scan is None,
            "centres": [next(iter(signatures_of(case, organs).values())).centre_ras for case in (query, other)],
            "blend_window": query.tokens.window,
        }

    def blend(self, weight: float) -> Reply:
        picture = self._blend.picture(weight, self._blend.grid)
        return {"voxels": picture.voxels, "affine": picture.affine}


def add_scans(library: str, path: str, model: str | None, progress: Callable[[int, int], None] | None) -> Reply:
    report = index(library, [Path(path)], model, progress)
    return asdict(report) | {"count": len(Library(library))}
