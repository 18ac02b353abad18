"""What a batch remembers of each file that it wrote, in ``FOLDER/.done/NAME.json``."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.files import atomic, file_digest
from OWTEngine.scans.find import Source
from OWTEngine.scans.identity import file_stamp, reveal
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan

VERSION = 2
_RECORDS = ".done"
_MEAN_TOLERANCE = 1e-3  # a row gives its mean intensity to four digits


@dataclass
class Record:
    """A file in a batch's folder. All but ``path`` and ``content`` is for masks."""

    path: Path
    content: str = ""  # the file's digest as it was written; without one, the file is the user's
    rows: list[dict[str, Any]] = field(default_factory=list)
    settings: str = ""  # a digest of the options and models
    scan: str = ""  # the scan's content digest; version 1 had none
    place: str = ""  # a digest of the scan's path and series
    stamp: str = ""  # of all the scan's files; in version 1, of their sizes and dates alone
    file: str = ""  # the first of those files, concealed
    file_stamp: str = ""
    series: str | None = None

    @classmethod
    def load(cls, path: Path) -> "Record":
        """The record of the file at ``path``; an empty one if it has none that can be read."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            entries = json.loads(_stored_at(path).read_bytes())
            if entries.pop("version") > VERSION:
                raise InputError(
                    f"{path} was written by a newer OWTEngine. Upgrade OWTEngine, or choose another folder."
                )
            return cls(path, **entries)
        return cls(path)

    @property
    def name(self) -> str:
        """What the table calls the scan."""
        return self.path.name.rpartition("_organs.")[0]

    def is_edited(self) -> bool:
        """Whether the path holds anything but what the batch wrote there."""
        with suppress(OSError):
            return self.path.exists() and file_digest(self.path) != self.content
        return True

    def check_unedited(self) -> None:
        if self.is_edited():
            cause = "was edited after it was written" if self.content else "is there already"
            raise InputError(f"{self.path} {cause}. Move it away, or choose another folder.")

    def write(self, save: Callable[[Path], None], overwrite: bool) -> None:
        """Write the file with ``save``. The record goes first, so that a kill leaves no file without its own."""
        with atomic(self.path) as scratch:
            save(scratch)
            if not overwrite:
                self.check_unedited()
            self.path.unlink(missing_ok=True)
            self.content = file_digest(scratch)
            self.store()

    def store(self) -> None:
        entries = {key: value for key, value in vars(self).items() if key != "path"}
        with atomic(_stored_at(self.path)) as scratch:
            scratch.write_text(json.dumps({"version": VERSION} | entries), "utf-8")

    def scan_is_in_place(self) -> bool:
        """Whether the scan still lies where it was read."""
        return bool(self.file_stamp) and file_stamp(reveal(self.file)) == self.file_stamp

    def is_version_1_of(self, source: Source, scan: Scan) -> bool:
        """Whether a record that has no content digest was made from this scan.

        Its rows tell: no other scan has the same mean within each organ of the mask. Where the mask is edited, empty or
        no volume, the scan's place, size and date must do, if the system has seen no change to its files since.
        """
        if self.scan or not (self.name in source.name or source.name in self.name):  # names grow to stay apart
            return False
        same_files = self.stamp == source.stamp()
        if not (same_files or self.name == source.name):
            return False
        found = [row for row in self.rows if row["found"]]
        if found and not self.is_edited():
            with suppress(InputError):
                mask = read_scan(self.path)
                if mask.voxels.shape != scan.voxels.shape or not np.allclose(mask.affine, scan.affine, atol=0.01):
                    return False
                means = [scan.voxels[mask.voxels == row["label"]].mean(dtype=float) for row in found]
                return np.allclose(means, [row["mean_intensity"] for row in found], rtol=_MEAN_TOLERANCE)
        recorded = _stored_at(self.path).stat().st_mtime_ns
        untouched = all(file.stat().st_ctime_ns <= recorded for file in source.files)
        return same_files and untouched and self.place == source.place


def mask_records(folder: Path) -> list[Record]:
    """Those of the masks that lie in the folder, from the oldest to the newest."""
    stored = sorted((folder / _RECORDS).glob("*_organs.*.json"), key=lambda path: (path.stat().st_mtime_ns, path))
    records = [Record.load(folder / path.stem) for path in stored]
    return [record for record in records if record.rows and record.path.exists()]


def _stored_at(path: Path) -> Path:
    return path.parent / _RECORDS / f"{path.name}.json"
