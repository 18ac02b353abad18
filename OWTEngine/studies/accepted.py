"""A batch's accepted cases as labelled scans, where they lie."""

from pathlib import Path

from OWTEngine.datasets.layouts import LabelledScan
from OWTEngine.errors import InputError
from OWTEngine.organs import Organ
from OWTEngine.studies.folder import current_records, measure_edits
from OWTEngine.studies.records import ACCEPTED, Record


def accepted_cases(folder: Path) -> list[LabelledScan]:
    """Each labels the organs that the batch drew, and any that the user added.

    Lesions are only candidates, so they count as labels once the user has corrected those of some case.
    """
    records = [record for record in current_records(folder).values() if record.verdict == ACCEPTED]
    if not records:
        raise InputError(
            f"No case in {folder} is accepted. Accept some in the panel's review, or with OWTEngine.Review."
        )
    measure_edits(records)  # one that cannot be read is reported with every other fault
    rows = [row for record in records for row in record.table_rows()]
    corrected = {row["organ"] for row in rows if row.get("edited")}
    names = dict.fromkeys(row["organ"] for row in rows)
    labelled = [name for name in names if name in corrected or not Organ(name, 0).facts.part_of]
    return [_case(record, {name: [value] for value, name in enumerate(labelled, 1)}) for record in records]


def _case(record: Record, numbering: dict[str, list[int]]) -> LabelledScan:
    own = {row["organ"] for row in record.table_rows()}
    return LabelledScan(
        record.name,
        record.scan_path or Path(record.name),
        record.path,
        {name: values for name, values in numbering.items() if name in own},
        data_set=record.path.parent,
        scan_reader=record.read_scan,
        mask_reader=record.read_mask,
    )
