"""Segment many scans into one folder."""

import json
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from OWTEngine.errors import InputError
from OWTEngine.files import atomic
from OWTEngine.inference.api import Names, Segmentation, segment
from OWTEngine.inference.case import ModelLike
from OWTEngine.inference.folder import bundled_names, describe, digest
from OWTEngine.inference.model import load_model
from OWTEngine.inference.tables import write_measurements
from OWTEngine.scans.find import Source, find_scans
from OWTEngine.scans.prefetch import prefetch
from OWTEngine.scans.write import EXTENSIONS, check_not_input

VERSION = 1  # of the records in OUT/.done, which say what each mask was made from


@dataclass
class Batch:
    table: Path
    rows: list[dict[str, Any]] = field(default_factory=list)  # one for each organ of each finished scan
    failures: dict[str, str] = field(default_factory=dict)  # path: reason
    segmented: int = 0
    skipped: int = 0


def segment_many(
    paths: Iterable[str | Path],
    folder: str | Path,
    organs: Names = None,
    model: ModelLike = None,
    mask: str = "direct",
    threshold: float | None = None,
    extension: str = ".nii.gz",
) -> Batch:
    """Write ``NAME_organs`` for each scan found, and ``measurements.csv``.

    A scan is skipped if its mask is there and neither the scan nor the settings have changed. A mask that was
    edited since is never replaced.
    """
    folder, extension = Path(folder), "." + extension.lower().lstrip(".")
    if extension not in EXTENSIONS["mask"]:
        raise InputError(f"Cannot write masks as {extension}. Choose one of {', '.join(EXTENSIONS['mask'])}.")
    models = [describe(name) for name in bundled_names()] if model is None else [load_model(model).description]
    if organs is not None:
        models[0].select(organs)
    models[0].threshold(mask, threshold)
    settings = [organs, mask, threshold, [description.hash for description in models]]
    sources = list(find_scans(paths))
    inputs = {file.resolve() for source in sources for file in source.files}
    jobs = {source: _Job(source, folder / f"{source.name}_organs{extension}", settings) for source in sources}
    batch = Batch(folder / "measurements.csv")

    waiting = [source for source, job in jobs.items() if not job.is_done()]
    batch.skipped = len(sources) - len(waiting)
    saving: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:
        for source, scan in tqdm(prefetch(waiting), "Segmenting", len(waiting), unit="scan", disable=None):
            job = jobs[source]
            try:
                if isinstance(scan, InputError):
                    raise scan
                job.check_output(inputs)
                result = segment(scan, organs, model, mask, threshold)
            except InputError as error:
                job.problem = str(error)
                continue
            if saving:
                saving.result()  # one mask waits at most
            saving = writer.submit(job.save, result)
        if saving:
            saving.result()

    for source, job in jobs.items():
        if job.problem:
            batch.failures[f"{source.path}{f' (series {source.series})' if source.series else ''}"] = job.problem
        else:
            batch.rows += job.record["rows"]
    batch.segmented = len(waiting) - len(batch.failures)
    if batch.rows:
        write_measurements(batch.rows, batch.table)
    return batch


class _Job:
    def __init__(self, source: Source, output: Path, settings: list[Any]) -> None:
        self.source, self.output, self.problem = source, output, ""
        self.record_path = output.parent / ".done" / f"{output.name}.json"
        self.key = digest(json.dumps([settings, [_stamp(file) for file in source.files]]).encode())
        self.record: dict[str, Any] = {}
        with suppress(OSError, ValueError):  # without a record the scan is simply done again
            self.record = json.loads(self.record_path.read_bytes())

    def is_done(self) -> bool:
        return self.output.exists() and (self.record.get("version"), self.record.get("key")) == (VERSION, self.key)

    def check_output(self, inputs: set[Path]) -> None:
        if self.output.resolve() in inputs:
            check_not_input(self.output, [self.output])
        if self.output.exists() and self.record.get("mask") not in (None, digest(self.output.read_bytes())):
            raise InputError(f"{self.output} was edited after it was written. Move it away to have it made again.")

    def save(self, result: Segmentation) -> None:
        facts = {"model": result.model, "notes": " ".join(result.notes)}
        rows = [{"scan": self.source.name} | asdict(row) | facts for row in result.measurements]
        try:
            self.record_path.unlink(missing_ok=True)  # a kill must not leave the old record beside the new mask
            result.save(self.output)
            self.record = {"version": VERSION, "key": self.key, "mask": digest(self.output.read_bytes()), "rows": rows}
            with atomic(self.record_path) as scratch:
                scratch.write_text(json.dumps(self.record), "utf-8")
        except (InputError, OSError) as error:
            self.problem = str(error)


def _stamp(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):  # reported when the scan is read
        return file.stat().st_size, file.stat().st_mtime_ns
    return None
