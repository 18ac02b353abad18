"""Each organ of a label map, whole and within its own box."""

from collections.abc import Sequence

import cc3d
import numpy as np

from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Box, bounding_box

type Region = tuple[Box, np.ndarray]  # a box of a scan, and the boolean mask that fills it


def regions_of(labels: np.ndarray, organs: Sequence[Organ]) -> dict[Organ, Region]:
    """Of the organs that have voxels. An organ includes its lesions, if they are among ``organs``."""
    if (filled := bounding_box(labels)) is None:
        return {}
    voxels = labels[filled]
    facts = cc3d.statistics(voxels if voxels.dtype.kind == "u" else voxels.clip(0).astype(np.uint16))
    present = {label: facts["bounding_boxes"][label] for label in np.flatnonzero(facts["voxel_counts"]).tolist()}
    own = {}
    for organ in organs:
        if box := present.get(organ.label):
            moved = tuple(
                slice(a.start + int(b.start), a.start + int(b.stop)) for a, b in zip(filled, box, strict=True)
            )
            own[organ] = moved, voxels[box] == organ.label
    return with_parts(own, organs)


def with_parts(regions: dict[Organ, Region], organs: Sequence[Organ]) -> dict[Organ, Region]:
    """The same, with each organ's lesions added to it. In the order of ``organs``."""
    members = {
        organ: [regions[one] for one in regions if one == organ or one.facts.part_of == organ.name] for organ in organs
    }
    return {organ: union(own) for organ, own in members.items() if own}


def union(regions: Sequence[Region]) -> Region:
    if len(regions) == 1:
        return regions[0]
    ends = np.array([[(side.start, side.stop) for side in box] for box, _ in regions])
    starts = ends[..., 0].min(0)
    stops = ends[..., 1].max(0)
    inside = np.zeros(stops - starts, bool)
    for own, (_, voxels) in zip(ends - starts[:, None], regions, strict=True):
        inside[tuple(slice(*side) for side in own)] |= voxels
    return tuple(map(slice, starts.tolist(), stops.tolist())), inside
