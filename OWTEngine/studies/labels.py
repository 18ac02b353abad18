"""A scan's corrected mask, from a file or from a batch folder, for making its tokens."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from OWTEngine.datasets.masks import Mask, read_mask
from OWTEngine.errors import InputError
from OWTEngine.files import digest, file_digest
from OWTEngine.inference.case import Case, ModelLike, open_case
from OWTEngine.inference.model import load_model
from OWTEngine.organs import Organ
from OWTEngine.scans.identity import content_digest
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.studies.folder import current_records, is_batch
from OWTEngine.studies.records import REJECTED, Record
from OWTEngine.tokens.file import is_token_file


def labels_for(path: str | Path, scan: Scan, organs: Sequence[Organ] | None = None) -> Mask:
    """The scan's mask with the labels of ``organs``. In a batch folder, the scan is known by its content."""
    path = Path(path)
    if not is_batch(path):
        return read_mask(path, scan, organs)
    record = _record_of(path, content_digest(scan))
    if record.verdict == REJECTED:
        raise InputError(f"The mask of {record.name} was rejected. Correct and accept it, or leave the scan out.")
    mask = record.read_mask(scan, organs)
    drawn = {row["organ"] for row in record.rows}  # a file need not name what was erased from it
    erased = [one for one in organs or record.model_organs if one.name in drawn and one not in mask.organs]
    return replace(mask, organs=(*mask.organs, *erased))


def open_labelled(
    scan: str | Path | Scan,
    labels: str | Path,
    model: ModelLike = None,
    series: str | None = None,
    frame: int | None = None,
    background: bool = True,
) -> Case:
    """The case whose tokens are collected from the outlines in ``labels``. What the mask had to say joins its notes.

    The model looks for lesions only if the mask has no word on them.
    """
    if not isinstance(scan, Scan):
        if is_token_file(scan):
            raise InputError("Tokens are collected from the scan, so a mask cannot change a token file. Give the scan.")
        scan = read_scan(scan, series, frame)
    loaded = load_model(guess_modality(scan).lower() if model is None else model)
    groups = loaded.description.groups[1:]
    mask = labels_for(labels, scan, groups)
    notes = [*scan.notes, *mask.notes]
    if unknown := [organ for organ in mask.segments if organ not in groups]:
        notes.append(f"The model has no group for: {', '.join(organ.title for organ in unknown)}.")
    known = replace(mask, segments={organ: own for organ, own in mask.segments.items() if organ in groups})
    case = open_case(replace(scan, notes=tuple(notes)), loaded, background=background, labels=known.labels)
    for group in loaded.description.lesions:
        if group in mask.organs and group not in mask.segments and group in case.groups:
            case = case.with_outline(group, Scan(np.zeros((1, 1, 1), bool), scan.affine))
    return case


def labels_stamp(path: str | Path, content: str) -> str:
    """Changes when the mask does, of the scan with that content digest. Empty if it has none."""
    path = Path(path)
    with suppress(OSError, InputError):
        if is_batch(path):
            record = _record_of(path, content)
            return digest((record.digest(), record.verdict == REJECTED))
        return digest([file_digest(file) for file in (path, *sorted(path.glob("*"))) if file.is_file()])
    return ""


def _record_of(folder: Path, content: str) -> Record:
    """Of copies of one scan, the one that was looked at."""
    records = [record for record in current_records(folder).values() if record.scan == content]
    if not records:
        raise InputError(f"{folder} has no mask of this scan. Run `OWTEngine segment` on it into that folder.")
    return max(records, key=lambda record: (bool(record.verdict), record.is_edited()))
