"""Segment many scans into one folder."""

import json
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from OWTEngine.errors import InputError
from OWTEngine.inference.api import Names, Segmentation, segment
from OWTEngine.inference.case import ModelLike
from OWTEngine.inference.folder import bundled_names, describe, sha256
from OWTEngine.inference.measure import with_details
from OWTEngine.inference.model import load_model
from OWTEngine.scans.colour_table import write_beside
from OWTEngine.scans.find import Source, find_scans
from OWTEngine.scans.identity import conceal, content_digest, file_stamp, stamp
from OWTEngine.scans.prefetch import listing_failure, prefetch
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.write import EXTENSIONS, format_notes
from OWTEngine.studies.concerns import jump_of
from OWTEngine.studies.folder import (
    TABLE,
    choose_records,
    load_failures,
    measure_edits,
    store_failures,
    warnings_of,
    write_tables,
)
from OWTEngine.studies.naming import Naming, without_patient
from OWTEngine.studies.records import Record, mask_records
from OWTEngine.studies.tables import made_by, scan_columns


@dataclass
class Batch:
    """What one run of ``segment_many`` did."""

    table: Path
    rows: list[dict[str, Any]] = field(default_factory=list)  # one for each organ of each finished scan
    failures: dict[str, str] = field(default_factory=dict)  # path: reason
    notes: list[str] = field(default_factory=list)  # what the user should know about the folder and its table
    segmented: int = 0
    skipped: int = 0
    lesions: list[dict[str, Any]] | None = None  # one row for each, if they were asked for or drawn


def segment_many(
    paths: Iterable[str | Path],
    folder: str | Path,
    organs: Names = None,
    model: ModelLike = None,
    mask: str = "direct",
    threshold: float | None = None,
    extension: str = ".nii.gz",
    overwrite: bool = False,
) -> Batch:
    """Write ``NAME_organs`` into ``folder`` for each scan in the files and folder trees, and ``measurements.csv``.

    ``organs``, ``model``, ``mask`` and ``threshold`` are those of ``segment``, and ``extension`` chooses the masks'
    format. A scan is skipped if its mask is there and neither its content nor the settings have changed. Another
    scan's mask is never replaced, and a file that the user made or edited only with ``overwrite``.
    """
    settings = _Settings(organs, model, mask, threshold, extension)
    table = Record.load(Path(folder, TABLE))
    if not overwrite:
        table.check_unedited()
    run = _Run(list(find_scans(paths, frames=True)), Batch(table.path), settings, overwrite)
    run.segment_all()
    run.tabulate()
    return run.batch


class _Settings:
    """The options of a run, checked before any scan is read."""

    def __init__(self, organs: Names, model: ModelLike, method: str, threshold: float | None, extension: str) -> None:
        self.extension = "." + extension.lower().lstrip(".")
        if self.extension not in EXTENSIONS["mask"]:
            raise InputError(f"Cannot write masks as {self.extension}. Choose one of {', '.join(EXTENSIONS['mask'])}.")
        models = [describe(name) for name in bundled_names()] if model is None else [load_model(model).description]
        if organs is not None:
            models[0].select(organs)
        self.made_by = {one.name: made_by(one, method, threshold) for one in models}
        self.models = {one.name: one for one in models}
        self.digest = sha256(json.dumps([organs, method, threshold, [one.hash for one in models]]).encode())
        self.segment = partial(segment, organs=organs, model=model, mask=method, threshold=threshold)


class _Run:
    """One pass over the scans. Each is read while the one before is segmented, and saved while the next one is."""

    def __init__(self, sources: Sequence[Source], batch: Batch, settings: _Settings, overwrite: bool) -> None:
        self.batch = batch
        self._folder = batch.table.parent
        self._settings = settings
        self._overwrite = overwrite
        self._earlier = mask_records(self._folder)
        self._naming = Naming(self._earlier, sources)
        # Taken before any reading, since a file may still be growing.
        self._stamps = {source: stamp(source) for source in sources}
        self._finished: dict[Source, Record] = {}
        self._judged: list[str] = []  # names whose masks other settings would have replaced

    def segment_all(self) -> None:
        names = {source: self._naming.unread(now) for source, now in self._stamps.items()}
        for source, name in names.items():
            with listing_failure(self.batch.failures, source.title):
                if name and self._is_done(record := self._record(name)):
                    self._finished[source] = record
                    self.batch.skipped += 1
        waiting = [one for one in names if one not in self._finished and one.title not in self.batch.failures]

        readings = zip(waiting, prefetch(partial(_read, source) for source in waiting), strict=True)
        saving: Future[None] | None = None
        with ThreadPoolExecutor(1) as writer:
            for source, reading in tqdm(readings, "Segmenting", len(waiting), unit="scan", disable=None):
                with listing_failure(self.batch.failures, source.title):
                    scan, content = reading.result()
                    name = names[source] or self._naming.read(source, scan, content)
                    record = self._with_origin(self._record(name), source, content)
                    if self._is_done(record):
                        self._keep(source, record)
                        continue
                    if record.path.exists() and not self._overwrite:
                        if record.rows:
                            record.store()  # with the scan's place, from which an edit is measured
                        if record.verdict:
                            self._judged.append(name)
                            self._finished[source] = record
                            self.batch.skipped += 1
                            continue
                        record.check_unedited()
                    result = self._settings.segment(scan)
                    if saving:
                        saving.result()  # one mask waits at most
                    saving = writer.submit(self._save, source, record, scan, result)
                    if scan.is_long:  # or three would be held at once
                        saving.result()
                    del scan, result, reading

    def tabulate(self) -> None:
        """Measure edited masks, write the tables with this run's scans last, and fill in the batch's rows and notes."""
        records, passed_over = choose_records(self._folder)
        if not records:
            return
        own = {source: self._finished[source] for source in self._stamps if source in self._finished}
        for source, made in own.items():
            if record := records.pop(made.name, None):
                records[made.name] = record
                if record.path != made.path:
                    self.batch.notes.append(f"The tables describe {record.path.name}, which you edited or judged.")
            if made.name != source.name:
                self.batch.notes.append(f"The mask of {source.title} is {made.path.name}.")
        unmeasured = measure_edits(records.values())
        rows = [row for record in records.values() for row in record.table_rows()]
        names = {record.name for record in own.values()}
        self.batch.rows = [row for row in rows if row["scan"] in names]
        if lesions := [each for name in records if name in names and (each := records[name].lesion_rows()) is not None]:
            self.batch.lesions = [row for each in lesions for row in each]
        if self._judged:
            self.batch.notes.append(f"These have a verdict, and keep their earlier masks: {', '.join(self._judged)}.")
        self.batch.notes += warnings_of(rows) + unmeasured + passed_over
        self.batch.notes += write_tables(self._folder, list(records.values()), self._overwrite)
        self._store_failures(records.values())
        if own:  # one colour table serves all the masks
            organs = {organ.label: organ for record in own.values() for organ in record.model_organs}
            write_beside(self._folder / f"organs{self._settings.extension}", [organs[n] for n in sorted(organs)])

    def _store_failures(self, records: Iterable[Record]) -> None:
        """For the review. A path may name the patient, so the scan's name in the batch stands for it."""
        failures = load_failures(self._folder)
        masked = {record.stamp for record in records}
        for source, now in self._stamps.items():
            failures.pop(source.place, None)
            if (reason := self.batch.failures.get(source.title)) and not (now and now in masked):
                places = sorted({*map(str, source.files), str(source.path)}, key=len, reverse=True)
                name = without_patient(source.name, source.files)
                name += "" if name == source.name else f"_{source.place[:8]}"
                failures[source.place] = name, re.sub("|".join(map(re.escape, places)), "The scan", reason)
        store_failures(self._folder, failures)

    def _record(self, name: str) -> Record:
        return Record.load(self._folder / f"{name}_organs{self._settings.extension}")

    def _with_origin(self, record: Record, source: Source, content: str) -> Record:
        if record.scan not in ("", content) and record.path.exists():
            raise InputError(f"Another run has just given {record.path} to another scan. Run this again.")
        return replace(
            record,
            scan=content,
            place=source.place,
            stamp=self._stamps[source],
            file=conceal(source.files[0]),
            file_stamp=file_stamp(source.files[0]),
            source=conceal(source.path),
            series=source.series,
            frame=source.frame,
        )

    def _is_done(self, record: Record) -> bool:
        made = record.path.exists() and record.settings == self._settings.digest
        return made and not (self._overwrite and record.is_edited())

    def _keep(self, source: Source, record: Record) -> None:
        """Keep the mask of a scan that had to be read to be recognised. Version 1 did not say what made its rows."""
        record.rows = [row | self._settings.made_by[row["model"]] for row in record.rows]
        record.modality = self._settings.models[record.rows[0]["model"]].modality
        record.store()
        self._finished[source] = record
        self.batch.skipped += 1

    def _save(self, source: Source, record: Record, scan: Scan, result: Segmentation) -> None:
        with listing_failure(self.batch.failures, source.title):
            notes = (*result.notes, *format_notes(result.mask.grid, record.path))
            model = self._settings.models[result.model]
            rows = [asdict(row) for row in with_details(result.measurements, result.results, scan)]
            facts = self._settings.made_by[model.name] | {"notes": " ".join(notes)}
            facts |= scan_columns(scan, rows, model.modality)
            record.rows = [{"scan": record.name} | row | facts for row in rows]
            record.organs = {group.name: group.label for group in model.groups[1:]}
            record.modality = model.modality
            record.lesions = None if result.lesions is None else [lesion.row() for lesion in result.lesions]
            record.jump = jump_of(scan)
            record.verdict = ""
            record.edit = ""
            record.settings = self._settings.digest
            record.write(result.save, self._overwrite)
            self._finished[source] = record
            self.batch.segmented += 1


def _read(source: Source) -> tuple[Scan, str]:
    scan = source.read()
    return scan, content_digest(scan)
