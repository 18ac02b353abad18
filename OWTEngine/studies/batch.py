"""Segment many scans into one folder."""

import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from OWTEngine.errors import InputError
from OWTEngine.files import atomic
from OWTEngine.inference.api import Names, Segmentation, segment
from OWTEngine.inference.case import ModelLike
from OWTEngine.inference.folder import bundled_names, describe, digest
from OWTEngine.inference.model import load_model
from OWTEngine.scans.find import Source, find_scans
from OWTEngine.scans.prefetch import prefetch
from OWTEngine.scans.write import EXTENSIONS
from OWTEngine.studies.tables import write_measurements

VERSION = 1  # of the records in OUT/.done, which say what each result was made from
_RECORDS = ".done"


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

    A scan is skipped if its mask is there and neither the scan nor the settings have changed. A file is replaced only
    if an earlier run wrote it for the same scan, and nobody has edited it since.
    """
    folder, extension = Path(folder), "." + extension.lower().lstrip(".")
    if extension not in EXTENSIONS["mask"]:
        raise InputError(f"Cannot write masks as {extension}. Choose one of {', '.join(EXTENSIONS['mask'])}.")
    models = [describe(name) for name in bundled_names()] if model is None else [load_model(model).description]
    if organs is not None:
        models[0].select(organs)
    models[0].threshold(mask, threshold)
    settings = [organs, mask, threshold, [description.hash for description in models]]
    table = _Output(folder / "measurements.csv")
    table.check()
    sources = list(find_scans(paths))
    jobs = {source: _Job(source, folder / f"{source.name}_organs{extension}", settings) for source in sources}
    batch = Batch(table.path)

    waiting = [source for source, job in jobs.items() if not job.is_done()]
    batch.skipped = len(sources) - len(waiting)
    saving: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:
        for source, scan in tqdm(prefetch(waiting), "Segmenting", len(waiting), unit="scan", disable=None):
            job = jobs[source]
            try:
                if isinstance(scan, InputError):
                    raise scan
                job.check()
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
            batch.failures[source.title] = job.problem
        else:
            batch.rows += job.output.record["rows"]
    batch.segmented = len(waiting) - len(batch.failures)
    if batch.rows:
        table.write(partial(write_measurements, [*_earlier_rows(folder, list(jobs.values())), *batch.rows]))
    return batch


class _Output:
    """A file in the folder, and the record of what a run last wrote there."""

    def __init__(self, path: Path) -> None:
        self.path, self._record_path = path, path.parent / _RECORDS / f"{path.name}.json"
        self.record: dict[str, Any] = {}
        with suppress(OSError, ValueError):  # without a record the file is taken for the user's
            self.record = json.loads(self._record_path.read_bytes())
        if self.record.get("version", VERSION) > VERSION:
            raise InputError(f"{path} was written by a newer OWTEngine. Upgrade OWTEngine, or choose another folder.")

    def check(self) -> None:
        if self.path.exists() and not (self.path.is_file() and self.record.get("content") == _content(self.path)):
            cause = "was edited after it was written" if self.record else "is there already"
            raise InputError(f"{self.path} {cause}. Move it away, or choose another folder.")

    def write(self, save: Callable[[Path], None], **facts: Any) -> None:
        """The record goes first, so that a kill leaves no file without its own."""
        with atomic(self.path) as scratch:
            save(scratch)
            self.check()
            self.path.unlink(missing_ok=True)
            self.record = {"version": VERSION, "content": _content(scratch), **facts}
            with atomic(self._record_path) as draft:
                draft.write_text(json.dumps(self.record), "utf-8")


class _Job:
    def __init__(self, source: Source, output: Path, settings: list[Any]) -> None:
        self.name, self.output, self.problem = source.name, _Output(output), ""
        self.origin = {
            "place": source.place,
            "stamp": source.stamp(),
            "settings": digest(json.dumps(settings).encode()),
        }

    def is_done(self) -> bool:
        return self.output.path.exists() and self._recorded("stamp") and self._recorded("settings")

    def check(self) -> None:
        self.output.check()
        if self.output.path.exists() and not (self._recorded("place") or self._recorded("stamp")):
            raise InputError(
                f"{self.output.path} is the mask of another scan of this name. Move it away, or choose another folder."
            )

    def save(self, result: Segmentation) -> None:
        facts = {"model": result.model, "notes": " ".join(result.notes)}
        rows = [{"scan": self.name} | asdict(row) | facts for row in result.measurements]
        try:
            self.output.write(result.save, rows=rows, **self.origin)
        except InputError as error:
            self.problem = str(error)

    def _recorded(self, fact: str) -> bool:
        return self.output.record.get(fact) == self.origin[fact]


def _earlier_rows(folder: Path, jobs: list[_Job]) -> Iterator[dict[str, Any]]:
    """Those of the other scans whose masks lie in the folder, each scan once."""
    listed = {job.name for job in jobs if not job.problem} | {job.origin["place"] for job in jobs}
    for path in sorted((folder / _RECORDS).glob("*_organs.*.json")):
        output = _Output(folder / path.stem)
        if (rows := output.record.get("rows")) and output.path.exists():
            known_as = {rows[0]["scan"], output.record["place"]}
            if listed.isdisjoint(known_as):
                listed |= known_as
                yield from rows


def _content(file: Path) -> str:
    return digest(file.read_bytes())
