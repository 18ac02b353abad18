"""Which segments stand for which groups, and which groups the user has corrected."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from OWTEngine.datasets import names
from OWTEngine.inference.folder import Description
from OWTEngine.organs import ORGANS, Organ
from OWTEngine.worker.outlines import Drawing, DrawnSegment
from OWTSlicerLib import labelmaps, segments, table
from OWTSlicerLib.client import Steps

_NUMBER = re.compile(r"\s+\d+$")  # of "liver lesion 3"


def read(node: Any, model: Description | None) -> Steps[Drawing]:
    """An organ's part is its newest corrected segment, or else its newest. A lesion group has all of its segments.

    Deleting a lesion is a correction. Deleting an organ only takes it off the table, unless the node holds a mask.
    """
    if node is None or not segments.holds_voxels(node):
        return Drawing()
    yield from segments.read_all(node)
    rows = {row["organ"]: row for row in table.as_made(node)}
    groups = _groups(node, model)
    hosts = {name: _hosts(group, model, groups) for name, group in groups.items()}

    parts: dict[str, list[DrawnSegment]] = {}
    edited = set()
    for identifier, segment in sorted(segments.each(node).items(), key=lambda item: segments.run_of(item[1])):
        made_for = segments.made_for(identifier, segment)
        name = _named(segment.GetName(), groups) or made_for
        outline = labelmaps.known(segment)
        if name in groups and (outline or made_for):
            parts.setdefault(name, []).append(
                DrawnSegment(identifier, outline, name != made_for or segments.is_touched(segment))
            )
        if made_for in groups and made_for != name:  # as when swapped kidneys are put right
            parts.setdefault(made_for, []).insert(0, DrawnSegment(f"{identifier} gone", None, False))

    for name, row in rows.items():
        lesions = {lesion["segment"] for lesion in row.get("lesions", ())}
        lost = lesions - {part.identifier for part in parts.get(name, ())}
        hosted = any(host.name in parts for host in hosts[name])
        gone = row["found"] and name not in parts and table.is_mask(node)
        if row.get("edited") or gone or (lost and (hosted or name in parts)):
            edited.add(name)
        if name in edited or (hosted and not row["found"]):
            parts.setdefault(name, [])
    for name, own in parts.items():
        if own and not hosts[name]:
            own[:] = [max(reversed(own), key=lambda part: part.touched)]
        if any(part.touched or not part.outline for part in own):
            edited.add(name)
    return Drawing(
        {groups[name]: own for name, own in parts.items()},
        frozenset(groups[name] for name in edited),
        {groups[name]: hosts[name] for name in parts if hosts[name]},
    )


def strays(node: Any, model: Description | None) -> list[str]:
    """The names of the segments that stand for no group."""
    groups = _groups(node, model)
    own = [segment for key, segment in segments.each(node).items() if not segments.made_for(key, segment)]
    return [segment.GetName() for segment in own if not _named(segment.GetName(), groups)]


def _groups(node: Any, model: Description | None) -> dict[str, Organ]:
    listed = [Organ(row["organ"], row["label"]) for row in table.as_made(node)]
    return {group.name: group for group in (*ORGANS, *(model.groups[1:] if model else ()), *listed)}


def _hosts(group: Organ, model: Description | None, groups: Mapping[str, Organ]) -> list[Organ]:
    nested = model.nested.get(group.name) if model else None
    return [groups[name] for name in nested or [group.facts.part_of or ""] if name in groups]


def _named(title: str, groups: Collection[str]) -> str:
    """The group that a segment's name means, in any usual spelling: "Left kidney", or "liver tumour 2"."""
    if same := [name for name in groups if names.key(name) == names.key(title)]:
        return same[0]
    organs = names.hosts(_NUMBER.sub("", title), groups)
    return next((name for name in groups if set(organs) & set(names.hosts(name, groups))), "")
