"""What a batch remembers of each file that it wrote, in ``FOLDER/.done/NAME.json``."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from OWTEngine.datasets.masks import Mask, read_mask
from OWTEngine.errors import InputError
from OWTEngine.files import atomic, file_digest
from OWTEngine.inference.measure import Measurement
from OWTEngine.organs import Organ
from OWTEngine.scans.find import Source
from OWTEngine.scans.identity import content_digest, file_stamp, reveal
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.studies.tables import SHORT_ID, Row

VERSION = 2
RECORDS = ".done"
ACCEPTED = "accepted"
REJECTED = "rejected"
_MEAN_TOLERANCE = 1e-3  # a row gives its mean intensity to four digits


@dataclass
class Record:
    """A file in a batch's folder. All but ``path`` and ``content`` is for masks."""

    path: Path
    content: str = ""  # the file's digest as it was written; without one, the file is the user's
    rows: list[Row] = field(default_factory=list)  # of the model's mask
    settings: str = ""  # a digest of the options and models
    scan: str = ""  # the scan's content digest; version 1 had none
    place: str = ""  # a digest of the scan's path and series
    stamp: str = ""  # of all the scan's files; in version 1, of their sizes and dates alone
    file: str = ""  # the first of those files, concealed
    file_stamp: str = ""
    source: str = ""  # the path to read it from, concealed
    series: str | None = None
    frame: int | None = None
    organs: dict[str, int] = field(default_factory=dict)  # all the model's labels, asked for or not
    modality: str = ""
    jump: float = 0.0  # see ``concerns.jump_of``
    lesions: list[Row] | None = None  # where they were asked for
    verdict: str = ""
    edit: str = ""  # the digest of the edited file that the next two describe
    edited_rows: list[Row] = field(default_factory=list)
    edited_lesions: list[Row] | None = None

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

    @property
    def scan_path(self) -> Path | None:
        return reveal(self.source) if self.source else None

    @property
    def model_organs(self) -> tuple[Organ, ...]:
        labels = self.organs or {row["organ"]: row["label"] for row in self.rows}
        return tuple(Organ(name, label) for name, label in labels.items())

    @property
    def numbering(self) -> dict[str, list[int]]:
        return {organ.name: [organ.label] for organ in self.model_organs}

    def digest(self) -> str:
        """Of the file as it is now."""
        status = self.path.stat()
        return _digest_at(self.path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def is_edited(self) -> bool:
        """Whether the path holds anything but what the batch wrote there."""
        with suppress(OSError):
            return self.path.exists() and self.digest() != self.content
        return True

    def is_unmeasured(self) -> bool:
        """Whether no rows describe the mask as it is now."""
        with suppress(OSError):
            return self.digest() not in (self.content, self.edit)
        return True

    def table_rows(self) -> list[Row]:
        """Those of the mask as it is now. An edit that was not measured has no numbers."""
        rows = self.edited_rows if self.is_edited() else self.rows
        if self.is_unmeasured():
            unknown = dict.fromkeys([*asdict(Measurement("", 0, False)), "contrast_phase", "liver_less_spleen"])
            unknown = {column: None for column in unknown if column not in ("organ", "label")}
            rows = [row | unknown | {"mark": "not measured"} for row in self.rows]
        return [row | self._standing() for row in rows]

    def lesion_rows(self) -> list[Row] | None:
        """One for each lesion; None if they were neither asked for nor drawn."""
        lesions = None if self.is_unmeasured() else self.edited_lesions if self.is_edited() else self.lesions
        return lesions and [
            {"scan": self.name, "lesion": number} | row | self._standing() for number, row in enumerate(lesions, 1)
        ]

    def _standing(self) -> Row:
        scan_id = self.scan and f"s{self.scan[:SHORT_ID]}"
        return {"scan_id": scan_id, "mask_edited": self.is_edited(), "verdict": self.verdict}

    def read_scan(self) -> Scan:
        if not (path := self.scan_path) or not path.exists():
            raise InputError(f"The batch does not know where the scan {self.name} is. Run it on that scan again.")
        return self.checked(read_scan(path, self.series, self.frame))

    def checked(self, scan: Scan) -> Scan:
        if content_digest(scan) != self.scan:
            raise InputError(f"Another scan lies where {self.name} did. Run the batch again on the original.")
        return scan

    def check_readable(self) -> None:
        if self.path.suffix == ".stl":
            raise InputError("STL surfaces cannot be read back. Run the batch again with --format .seg.nrrd.")

    def read_mask(self, scan: Scan, organs: Sequence[Organ] | None = None) -> Mask:
        """With the labels of ``organs``, by default the model's."""
        self.check_readable()
        return read_mask(self.path, scan, organs or self.model_organs, self.numbering)

    def check_unedited(self) -> None:
        if self.is_edited():
            cause = "was edited after it was written" if self.content else "is there already"
            raise InputError(f"{self.path} {cause}. Move it away, or choose another folder.")

    def write(self, save: Callable[[Path], object], overwrite: bool) -> None:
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
        same_files = self.stamp == source.stamp_of_version_1()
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
    stored = sorted((folder / RECORDS).glob("*_organs.*.json"), key=lambda path: (path.stat().st_mtime_ns, path))
    records = [Record.load(folder / path.stem) for path in stored]
    return [record for record in records if record.rows and record.path.exists()]


@lru_cache(maxsize=2**14)
def _digest_at(path: Path, *version: int) -> str:
    """A verdict rewrites the tables, which ask of every mask whether it was edited."""
    return file_digest(path)


def _stored_at(path: Path) -> Path:
    return path.parent / RECORDS / f"{path.name}.json"
