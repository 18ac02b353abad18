"""The measurements that a segmentation node carries with it: the rows as they were made, and those of its edits."""

from collections.abc import Collection, Sequence
from typing import Any

from OWTSlicerLib import segments
from OWTSlicerLib.settings import from_text, to_text

# The engine's measurement, with what made it and the notes on its scan. A lesion group's has its lesions' rows.
type Row = dict[str, Any]
_ORIGIN = ("model", "model_id", "method", "threshold", "notes")
_MASK = "OWT.Mask"


def as_made(node: Any) -> list[Row]:
    return _stored(node).get("rows", [])


def put(node: Any, row: Row) -> None:
    """Add the row, in place of its organ's earlier one."""
    remove(node, row["organ"])
    _change(node, rows=[*as_made(node), row])


def remove(node: Any, organ: str) -> None:
    _change(node, rows=[row for row in as_made(node) if row["organ"] != organ])


def mark_as_mask(node: Any) -> None:
    """It holds a whole mask from a file, so that to delete an organ is to say that it is not there."""
    node.SetAttribute(_MASK, "1")


def is_mask(node: Any) -> bool:
    return bool(node.GetAttribute(_MASK))


def measured_for(node: Any) -> str | None:
    """The digest of the corrections that the rows hold for: "" for none, and None while they are being measured."""
    return _stored(node).get("measured_for", "")


def set_edits(node: Any, edits: Sequence[Row], digest: str | None) -> None:
    _change(node, edits=edits, measured_for=digest)


def set_deleted(node: Any, organs: Collection[str]) -> None:
    """The groups that have lost their segments, and so their rows."""
    _change(node, deleted=sorted(organs))


def rows(node: Any) -> list[Row]:
    """With the edits that have been set. Each lesion's row has the present name of its segment, as "lesion"."""
    stored = _stored(node) if node else {}
    named = {row["organ"]: row for row in stored.get("rows", ()) if row["organ"] not in stored.get("deleted", ())}
    for row in stored.get("edits", ()):
        made = named.get(row["organ"], {})
        kept = _ORIGIN if row["edited"] else (*_ORIGIN, "mark", "quality", "reason")
        named[row["organ"]] = row | {key: made[key] for key in kept if key in made}
    for row in named.values():
        for lesion in row.get("lesions", ()):
            segment = node.GetSegmentation().GetSegment(lesion["segment"])
            lesion["lesion"] = segment.GetName() if segment else ""
    return sorted(named.values(), key=lambda row: row["label"])


def flat(rows: Sequence[Row]) -> list[Row]:
    """For a file: a lesion group's row is its total, and its lesions follow it under their segments' names."""
    lines = []
    for row in rows:
        lesions = [lesion for lesion in row.get("lesions", ()) if lesion["found"]]
        total = {"lesion_count": len(lesions)} if "lesions" in row else {}
        lines.append({key: value for key, value in row.items() if key != "lesions"} | total)
        origin = {key: row[key] for key in _ORIGIN if key in row}
        for lesion in lesions:
            own = {key: value for key, value in lesion.items() if key not in ("lesion", "segment")}
            lines.append({"organ": lesion["lesion"]} | own | origin)
    return lines


def _stored(node: Any) -> dict[str, Any]:
    return from_text(node.GetAttribute(segments.TABLE))


def _change(node: Any, **entries: Any) -> None:
    if node.GetAttribute(segments.TABLE):  # or it has been released meanwhile
        node.SetAttribute(segments.TABLE, to_text(_stored(node) | entries))
