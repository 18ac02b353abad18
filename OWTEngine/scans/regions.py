"""Each organ of a label map, whole and within its own box."""

from collections.abc import Sequence

import cc3d
import numpy as np

from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Box, bounding_box, placed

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
            own[organ] = placed(box, filled), voxels[box] == organ.label
    return with_parts(own, organs)


def with_parts(regions: dict[Organ, Region], organs: Sequence[Organ]) -> dict[Organ, Region]:
    """The same, with each organ's lesions added to it. In the order of ``organs``."""
    members = {organ: [regions[organ]] if organ in regions else [] for organ in organs}
    for part, region in regions.items():
        hosts = [organ for organ in organs if organ.name in part.hosts]
        if len(part.hosts) > 1:
            for piece in _pieces(region):
                contacts = {host: _contact(piece, regions[host]) for host in hosts if host in regions}
                if any(contacts.values()):
                    members[max(contacts, key=contacts.__getitem__)].append(piece)
        elif hosts:
            members[hosts[0]].append(region)
    return {organ: union(own) for organ, own in members.items() if own}


def _pieces(region: Region) -> list[Region]:
    box, inside = region
    numbers = cc3d.connected_components(np.ascontiguousarray(inside), connectivity=26, binary_image=True)
    pieces = []
    for number, tight in enumerate(cc3d.statistics(numbers)["bounding_boxes"][1:], 1):
        pieces.append((placed(tight, box), numbers[tight] == number))
    return pieces


def _contact(piece: Region, host: Region) -> int:
    """How many of a host's voxels lie in a piece or beside it. It tells which kidney a tumour is in."""
    steps = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    shift = [ours.start - theirs.start for ours, theirs in zip(piece[0], host[0], strict=True)]
    points = np.argwhere(piece[1]) + shift
    near = (points + step for step in steps)
    return sum(int(host[1][tuple(one[((one >= 0) & (one < host[1].shape)).all(1)].T)].sum()) for one in near)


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
