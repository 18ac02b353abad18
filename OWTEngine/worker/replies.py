"""Masks and their measurements, as the panel takes them: a row and outlines for each group."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from OWTEngine.datasets.masks import Mask
from OWTEngine.inference.lesions import Lesion, lesion_percents, lesions_in
from OWTEngine.inference.measure import results_of, rows_of
from OWTEngine.inference.result import OrganResult
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Scan
from OWTEngine.worker.mailbox import Reply
from OWTEngine.worker.outlines import Outline

type Row = dict[str, Any]


def segments_reply(
    scan: Scan,
    rows: Sequence[Row],
    results: Mapping[Organ, OrganResult],
    lesions: Mapping[Organ, Sequence[Lesion]],
    percents: Mapping[str, float],
) -> Reply:
    """An organ has one outline. A lesion group has one for each lesion, whose rows stand within its own."""
    pieces = {group.name: [result] for group, result in results.items()}
    pieces |= {group.name: [lesion.result for lesion in own] for group, own in lesions.items()}
    nested = {
        group.name: {
            "lesions": [{"found": True, "edited": False} | lesion.row() for lesion in own],
            "percent_of_organ": percents.get(group.name, 0.0),
        }
        for group, own in lesions.items()
    }
    return {
        "shape": scan.voxels.shape,
        "affine": scan.affine,
        "rows": [row | nested.get(row["organ"], {}) for row in rows],
        "outlines": {
            name: [Outline.of(scan.affine, piece.box, piece.mask.voxels) for piece in own]
            for name, own in pieces.items()
            if own
        },
    }


def mask_reply(scan: Scan, mask: Mask, rows: Sequence[Row] | None = None) -> Reply:
    """The same of a mask from a file, which is measured unless its ``rows`` are known."""
    results = results_of(scan, mask.segments)
    rows = rows or [asdict(one) for one in rows_of(results, mask.organs, scan)]
    lesions: dict[Organ, list[Lesion]] = {group: [] for group in mask.organs if group.facts.part_of}
    for group in lesions.keys() & results.keys():
        lesions[group] = lesions_in(results[group], scan.voxels[results[group].box])
    return segments_reply(scan, rows, results, lesions, lesion_percents(results)) | {"notes": mask.notes}
