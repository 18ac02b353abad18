"""The measurements that a segmentation node carries with it: a row for each organ."""

from typing import Any

from OWTSlicerLib import segments
from OWTSlicerLib.settings import from_text, to_text

type Row = dict[str, Any]  # the engine's measurement, with what made it and the notes on its scan
EDITED = "edited"  # in place of the quality mark
_ROUNDING_ML = 0.06  # the engine gives volumes to a tenth
_KEPT = ("organ", "label", "found", "centre_ras", "cut_off", "model", "model_id", "method", "threshold", "notes")


def put(node: Any, row: Row) -> None:
    """Add the row, in place of its organ's earlier one."""
    rows = [other for other in _stored(node) if other["organ"] != row["organ"]] + [row]
    node.SetAttribute(segments.TABLE, to_text({"rows": sorted(rows, key=lambda other: other["label"])}))


def rows(node: Any, growth: float) -> list[Row]:
    """The rows as they hold now. ``growth`` is the factor by which the node's transform multiplies volumes.

    An edited segment's row has its new volume, and none of the numbers of the model's mask. A deleted one has no row.
    """
    current = []
    for row in _stored(node) if node else []:
        segment = segments.latest(node, row["organ"]) if row["found"] else None
        if segment and (millilitres := segments.millilitres(segment)) is not None:
            current.append(_with_volume(row, growth * millilitres))
        elif segment or not row["found"]:
            current.append(row)
    return current


def _stored(node: Any) -> list[Row]:
    return from_text(node.GetAttribute(segments.TABLE)).get("rows", [])


def _with_volume(row: Row, millilitres: float) -> Row:
    if abs(millilitres - row["volume_ml"]) < _ROUNDING_ML:
        return row
    blank = {key: value if key in _KEPT else None for key, value in row.items()}
    return blank | {"volume_ml": round(millilitres, 1), "mark": EDITED}
