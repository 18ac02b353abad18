"""A batch folder as a whole: which masks count, their corrections, and the tables that follow from them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from OWTEngine.datasets.masks import Mask
from OWTEngine.errors import InputError
from OWTEngine.files import atomic
from OWTEngine.inference.measure import Measurement
from OWTEngine.organs import Organ
from OWTEngine.scans.prefetch import listing_failure
from OWTEngine.studies.measuring import measure
from OWTEngine.studies.records import RECORDS, Record, mask_records
from OWTEngine.studies.tables import Row, one_row_each, scan_columns, write_measurements

TABLE = "measurements.csv"
_FAILURES = "failures.json"
_FAILURES_VERSION = 1
_SAME_MASK = ("found", "volume_ml", "mean_intensity", "length_mm", "centre_ras")  # columns that an edit changes
_MADE_BY = ("model", "model_id", "method", "threshold", "notes")


def is_batch(folder: Path) -> bool:
    return (folder / RECORDS).is_dir()


def current_records(folder: Path) -> dict[str, Record]:
    """Each scan's mask, by name."""
    return choose_records(folder)[0]


def choose_records(folder: Path) -> tuple[dict[str, Record], list[str]]:
    """Each scan's mask by name, and a note on each that was edited or judged but does not count.

    Of several formats, the most worked-on counts, or else the newest.
    """
    records = mask_records(folder)
    current = {record.name: record for record in sorted(records, key=_work_on)}
    passed_over = [
        f"The tables describe {current[record.name].path.name}, and not {record.path.name}, which you also edited or "
        "judged. Move the one that should not count out of the folder."
        for record in records
        if record is not current[record.name] and any(_work_on(record))
    ]
    return dict(sorted(current.items())), passed_over


def _work_on(record: Record) -> tuple[bool, bool]:
    return record.is_edited(), bool(record.verdict)


def measure_edits(records: Iterable[Record]) -> list[str]:
    """Measure the masks that have changed since they were last measured. Returns why some could not be."""
    problems: dict[str, str] = {}
    for record in records:
        if record.is_unmeasured():
            with listing_failure(problems, record.name):
                digest = record.digest()  # before the reading, in case the file is saved again meanwhile
                store_edit(record, record.read_mask(record.read_scan()), digest)
    return [
        f"The edited mask of {name} was not measured, so its rows are empty. {why}" for name, why in problems.items()
    ]


def store_edit(record: Record, mask: Mask, digest: str) -> None:
    """Keep the rows of an edited mask, whose file has that digest. An organ that was left alone keeps its quality."""
    measured = measure(mask.scan, mask)
    made = {row["organ"]: row for row in record.rows}
    drawn = {row.organ: row for row in measured.measurements if row.found}
    rows = []
    for name in made | drawn:
        now = drawn.get(name) or Measurement.missing(Organ(name, made[name]["label"]), "removed by an edit")
        row = json.loads(json.dumps(asdict(now)))  # with lists for tuples, as a record has
        if name in made and all(row[column] == made[name].get(column) for column in _SAME_MASK):
            rows.append(row | made[name])
        else:
            rows.append(asdict(replace(now, edited=True, mark="edited" if now.found else now.mark)))
    origin = {column: record.rows[0][column] for column in _MADE_BY if column in record.rows[0]}
    origin |= scan_columns(mask.scan, rows)
    origin["notes"] = " ".join(filter(None, [origin.get("notes"), *(one for one in mask.notes if "left out" in one)]))
    record.edit = digest
    record.edited_rows = [{"scan": record.name} | row | origin for row in rows]
    record.edited_lesions = measured.lesions or ([] if record.lesions is not None else None)
    record.store()


def write_tables(folder: Path, records: Sequence[Record], overwrite: bool = False) -> list[str]:
    """Write the folder's tables. Returns why some were not: one that the user changed stays as it is."""
    rows = [row for record in records for row in record.table_rows()]
    tables = {TABLE: rows, "scans.csv": one_row_each(rows)}
    lesions = [own for record in records if (own := record.lesion_rows()) is not None]
    if lesions or Record.load(folder / "lesions.csv").content:
        tables["lesions.csv"] = [row for own in lesions for row in own]
    problems = []
    for name, content in tables.items():
        try:
            Record.load(folder / name).write(partial(write_measurements, content), overwrite)
        except InputError as error:
            problems.append(f"{name} was not brought up to date. {error}")
    return problems


def warnings_of(rows: Sequence[Row]) -> list[str]:
    """What would mislead whoever takes the table's rows for alike and independent."""
    scans = {row["scan"]: row for row in rows}
    recipes = {tuple(row.get(key) for key in ("model", "model_id", "method", "threshold")) for row in scans.values()}
    warnings = []
    if len(recipes) > 1:
        warnings.append(
            "The table's rows were not all made alike: see its columns model, model_id, method and threshold."
        )
    first: dict[str, str] = {}
    for name, row in scans.items():
        if row["scan_id"] and first.setdefault(row["scan_id"], name) != name:
            warnings.append(f"{name} and {first[row['scan_id']]} are copies of one scan, and both are in the table.")
    return warnings


def load_failures(folder: Path) -> dict[str, tuple[str, str]]:
    """The name and the reason of each scan that has no mask, by a digest of its place."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        stored = json.loads((folder / RECORDS / _FAILURES).read_bytes())["failures"]
        return {place: (name, reason) for place, (name, reason) in stored.items()}
    return {}


def store_failures(folder: Path, failures: Mapping[str, Sequence[str]]) -> None:
    with atomic(folder / RECORDS / _FAILURES) as scratch:
        scratch.write_text(json.dumps({"version": _FAILURES_VERSION, "failures": failures}), "utf-8")
