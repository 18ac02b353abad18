"""Go through a batch, worst first, and keep what the reader decides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from OWTEngine.datasets.masks import Mask
from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.write import write_mask
from OWTEngine.studies.concerns import concerns_of, gravity
from OWTEngine.studies.folder import (
    choose_records,
    current_records,
    load_failures,
    measure_edits,
    store_edit,
    write_tables,
)
from OWTEngine.studies.records import ACCEPTED, REJECTED, Record
from OWTEngine.studies.tables import Row


@dataclass(frozen=True)
class Entry:
    """One scan of a batch."""

    name: str
    scan: Path | None  # where it was read. Version 0.1.0 did not say
    series: str | None
    frame: int | None
    mask: Path
    organs: tuple[Organ, ...]  # the model's, with their labels in the mask
    model: str
    verdict: str  # "accepted", "rejected" or ""
    edited: bool
    concerns: tuple[str, ...]  # about the model's mask, the gravest first
    focus: str  # the organ of the gravest concern, if any
    rows: list[Row]  # as in measurements.csv


class Review:
    """A batch folder. Each change is on disk, and in the tables, when its method returns."""

    def __init__(self, folder: str | Path) -> None:
        """Measures the masks that were edited elsewhere, and brings the tables up to date."""
        self.folder = Path(folder)
        records, passed_over = choose_records(self.folder)
        if not records:
            raise InputError(
                f"{folder} holds no batch. Give the folder that `OWTEngine segment SCANS -o FOLDER` wrote, "
                "with its hidden .done folder."
            )
        self._paths = {name: record.path for name, record in records.items()}
        jumps = {name: record.jump for name, record in records.items()}
        self._concerns = concerns_of({name: record.rows for name, record in records.items()}, jumps)
        self.notes = measure_edits(records.values())  # what the user should know about the last call
        self.notes += passed_over
        self.notes += write_tables(self.folder, list(records.values()))

    def entries(self) -> list[Entry]:
        """Worst first. The order is that of the model's masks, so that it stays as it is during a review."""
        names = sorted(self._paths, key=lambda name: -gravity(self._concerns[name]))
        return [self.entry(name) for name in names]

    def entry(self, name: str) -> Entry:
        record = self.record(name)
        return Entry(
            name,
            record.scan_path,
            record.series,
            record.frame,
            record.path,
            record.model_organs,
            record.rows[0]["model"],
            record.verdict,
            record.is_edited(),
            tuple(concern.text for concern in self._concerns[name]),
            next((concern.organ for concern in self._concerns[name] if concern.organ), ""),
            record.table_rows(),
        )

    def failures(self) -> dict[str, str]:
        """Why each scan that has no mask has none."""
        return dict(sorted(load_failures(self.folder).values()))

    def read(self, name: str) -> tuple[Scan, Mask]:
        """Changes nothing, so another thread may load the next case with it."""
        record = self.record(name)
        scan = record.read_scan()
        return scan, record.read_mask(scan)

    def judge(self, name: str, verdict: str) -> Entry:
        """``verdict`` is "accepted" or "rejected", or "" to take one back."""
        if verdict not in (ACCEPTED, REJECTED, ""):
            raise InputError(f"{verdict!r} is no verdict. Give {ACCEPTED!r}, {REJECTED!r} or ''.")
        record = self.record(name)
        record.verdict = verdict
        record.store()
        return self._tabulate(record)

    def save_mask(
        self, name: str, labels: Scan, scan: Scan | None = None, organs: Sequence[Organ] | None = None
    ) -> Entry:
        """Replace a mask with its correction, in the same format.

        ``labels`` lies on the scan's grid, and holds the labels of ``organs``: by default, the entry's. ``scan`` saves
        reading the scan again.
        """
        record = self.record(name)
        scan = record.read_scan() if scan is None else record.checked(scan)
        if not labels.grid.matches(scan.grid):
            raise InputError(f"The mask is not on the grid of {name}. Give labels with the scan's shape and affine.")
        record.check_readable()
        write_mask(replace(scan, voxels=labels.voxels), record.path, organs or record.model_organs)
        store_edit(record, record.read_mask(scan), record.digest())
        return self._tabulate(record)

    def record(self, name: str) -> Record:
        """Read anew each time, since a batch may be running in the folder."""
        if name not in self._paths or not (record := Record.load(self._paths[name])).rows:
            raise InputError(f"{self.folder} has no scan {name!r}. Open the batch again.")
        return record

    def _tabulate(self, changed: Record) -> Entry:
        self.notes = measure_edits([changed])
        self.notes += write_tables(self.folder, list(current_records(self.folder).values()))
        return self.entry(changed.name)
