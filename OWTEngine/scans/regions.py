"""Each organ of a label map, whole and within its own box."""

from collections.abc import Sequence

import cc3d
import numpy as np

from OWTEngine.organs import Organ
from OWTEngine.scans.fields import Field, contact, highest, host_of
from OWTEngine.scans.scan import bounding_box, placed


def regions_of(labels: np.ndarray, organs: Sequence[Organ]) -> dict[Organ, Field]:
    """Of the organs that have voxels. An organ includes its lesions, if they are among ``organs``."""
    if (filled := bounding_box(labels)) is None:
        return {}
    voxels = labels[filled]
    facts = cc3d.statistics(voxels if voxels.dtype.kind == "u" else voxels.clip(0).astype(np.uint16))
    present = {label: facts["bounding_boxes"][label] for label in np.flatnonzero(facts["voxel_counts"]).tolist()}
    own = {}
    for organ in organs:
        if box := present.get(organ.label):
            own[organ] = Field(placed(box, filled), voxels[box] == organ.label)
    return with_parts(own, organs)


def with_parts(regions: dict[Organ, Field], organs: Sequence[Organ]) -> dict[Organ, Field]:
    """The same, with each organ's lesions added to it. In the order of ``organs``."""
    members = {organ: [regions[organ]] if organ in regions else [] for organ in organs}
    for part, region in regions.items():
        hosts = [organ for organ in organs if organ.name in part.hosts]
        if len(part.hosts) > 1:
            for piece in region.pieces():
                touched = {host: regions[host] for host in hosts if host in regions and contact(piece, regions[host])}
                if touched:
                    members[host_of(piece, touched)].append(piece)
        elif hosts:
            members[hosts[0]].append(region)
    return {organ: highest(own) for organ, own in members.items() if own}
