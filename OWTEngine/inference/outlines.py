"""Turn a user's outlines into shares of the model's pixels, from which tokens are collected."""

from collections.abc import Mapping, Sequence

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.folder import Description
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import Field, highest, host_of
from OWTEngine.scans.placement import lay_on
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Box, Grid, Scan, bounding_box

NOT_OUTLINED = "not outlined"
TOO_SMALL = "outlined too small to keep"
MARGIN = (1, 6, 6)  # of a frame, in pixels


def whole_cells(grid: Grid) -> Box:
    """The model's grid, widened to whole cells of 2x2 pixels: the background's frame."""
    depth, rows, columns = grid.shape
    return slice(0, depth), slice(0, rows + rows % 2), slice(0, columns + columns % 2)


def labels_on(scan: Scan, labels: Scan) -> Scan:
    """``labels`` with the scan's own affine, once it is known to have the scan's voxels."""
    if not lay_on(labels.grid, scan).matches(scan.grid):
        raise InputError("The mask is not on the scan's grid. Give the scan that it was drawn on.")
    return Scan(labels.voxels, scan.affine)


def share_of(mask: Scan, grid: Grid, scan_grid: Grid) -> Field | None:
    """The part of each pixel of ``grid`` that a mask covers, in its frame. None if it covers half of none."""
    if (tight := bounding_box(mask.voxels)) is None:
        return None
    # Empty voxels go round a cropped mask, but not past the scan's edge, where the organ goes on.
    margin = np.ceil(grid.spacing.max() / mask.grid.spacing).astype(int) + 1
    widened = tuple(slice(side.start - n, side.stop + n) for side, n in zip(tight, margin.tolist(), strict=True))
    inside = np.pad(mask.voxels[tight] != 0, np.c_[margin, margin])
    own = mask.grid.crop(widened)
    shown = own.box_round(scan_grid)
    box = grid.box_round(own.crop(shown))
    if not inside[shown].size or not all(grid.crop(box).shape):
        return None
    values = resample(Scan(inside[shown], own.crop(shown).affine), grid.crop(box))
    return Field(box, values).framed(MARGIN, whole_cells(grid))


def shares_of(labels: Scan, description: Description, grid: Grid) -> tuple[dict[Organ, Field], dict[Organ, str]]:
    """Each labelled group's share, and why the model's other organs have none. An organ's includes its lesions."""
    filled = bounding_box(labels.voxels) or labels.grid.whole
    voxels = labels.voxels[filled]
    affine = labels.grid.crop(filled).affine
    shares = {}
    reasons = {}
    for group in (*description.organs, *description.lesions):
        inside = voxels == group.label
        if share := share_of(Scan(inside, affine), grid, labels.grid):
            shares[group] = share
        elif inside.any():
            reasons[group] = TOO_SMALL
        elif group in description.organs:
            reasons[group] = NOT_OUTLINED
    for group in description.lesions:
        if group in shares:
            hosts = description.hosts(group)
            for host, part in _by_host(shares[group], hosts, shares).items():
                shares[host] = _joined(shares.get(host), part, grid, np.add)
                reasons.pop(host, None)
    return shares, reasons


def widened_hosts(
    lesions: Field, hosts: Sequence[Organ], shares: Mapping[Organ, Field], grid: Grid
) -> dict[Organ, Field]:
    """The shares of those hosts that must grow to hold all of their lesions."""
    parts = _by_host(lesions, hosts, shares)
    return {
        host: _joined(shares.get(host), part, grid, np.maximum)
        for host, part in parts.items()
        if host not in shares or np.any((part.values > 0.5) & (shares[host].on(part.box) <= 0.5))
    }


def _joined(host: Field | None, lesions: Field, grid: Grid, join: np.ufunc) -> Field:
    if host:
        box = highest([host, lesions]).box
        lesions = Field(box, join(host.on(box), lesions.on(box)).clip(max=1))
    return lesions.framed(MARGIN, whole_cells(grid)) or lesions


def _by_host(lesions: Field, hosts: Sequence[Organ], shares: Mapping[Organ, Field]) -> dict[Organ, Field]:
    """Each host's part of the lesions."""
    present = [host for host in hosts if host in shares] or [hosts[0]]
    if len(present) == 1:
        return {present[0]: lesions}
    parts = {host: np.zeros_like(lesions.values) for host in present}
    for piece in lesions.pieces():
        host = host_of(piece, {one: shares[one] for one in present})
        np.copyto(parts[host], lesions.values, where=piece.on(lesions.box))
    return {host: Field(lesions.box, values) for host, values in parts.items()}
