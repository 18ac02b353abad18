"""Collect fine tokens: the scan, less what a group's tokens already draw, on the scan's own voxels."""

from collections.abc import Callable, Sequence

import numpy as np

from OWTEngine.inference.layers import Layer, place, slabs, unit_picture
from OWTEngine.scans.fields import Field
from OWTEngine.scans.resample import SHARP
from OWTEngine.scans.scan import Box, Grid, Scan
from OWTEngine.tokens.detail import Detail
from OWTEngine.tokens.groups import Tokens

_STEP = 0.0125  # of the window. For CT that is 5 HU, which leaves an error of 1.4 HU, RMS
_LEAST = 0.3  # an occupancy: where three groups meet, the one that draws has a third


def organ_detail(scan: Scan, tokens: Tokens, layer: Layer, healed: Sequence[Field]) -> Detail | None:
    """All over the organ, but for the parts that are ``healed``: their detail is the lesions'."""

    def lacking(slab: Grid, seen: np.ndarray) -> np.ndarray:
        seen -= place(layer.texture, tokens.grid.crop(layer.box), slab, SHARP)[1].clip(0, 1)
        seen *= _covers(Field(layer.box, layer.occupancy), tokens.grid, slab)
        for part in healed:
            seen *= ~_covers(part, tokens.grid, slab)
        return seen

    return _collect(scan, tokens, layer.box, lacking)


def lesion_detail(
    scan: Scan, tokens: Tokens, healed: Field, hosts: Sequence[Layer], whole_hosts: Sequence[Layer]
) -> Detail | None:
    """What makes the hosts with their lesions the scan, given the hosts' own detail."""

    def lacking(slab: Grid, seen: np.ndarray) -> np.ndarray:
        wanted = np.where(_covers(healed, tokens.grid, slab), seen, unit_picture(hosts, tokens.grid, slab, 0))
        return wanted - unit_picture(whole_hosts, tokens.grid, slab, 0)

    return _collect(scan, tokens, healed.box, lacking)


def _collect(
    scan: Scan, tokens: Tokens, frame: Box, lacking: Callable[[Grid, np.ndarray], np.ndarray]
) -> Detail | None:
    low, high = tokens.window
    box = scan.grid.box_round(tokens.grid.crop(frame))
    if not scan.voxels[box].size:
        return None

    def seen(part: Box) -> np.ndarray:
        values = scan.voxels[part].astype(np.float32, order="C")
        values -= low
        values *= 1 / (high - low)
        return values.clip(0, 1, out=values)

    return Detail.collect(box, (lacking(scan.grid.crop(part), seen(part)) for part in slabs([box])), _STEP)


def _covers(field: Field, grid: Grid, slab: Grid) -> np.ndarray:
    box, values = place(field.values, grid.crop(field.box), slab)
    covered = np.zeros(slab.shape, bool)
    np.greater(values, _LEAST, out=covered[box])
    return covered
