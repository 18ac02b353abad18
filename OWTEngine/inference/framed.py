"""Run a compact model: give each found group its tokens, and decode groups one by one."""

from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.inference.collecting import Collector, batches
from OWTEngine.inference.finding import NO_CANDIDATES, NO_HOST
from OWTEngine.inference.folder import Description
from OWTEngine.inference.layers import Layer
from OWTEngine.inference.outlines import (
    MARGIN,
    NOT_OUTLINED,
    TOO_SMALL,
    share_of,
    shares_of,
    whole_cells,
    widened_hosts,
)
from OWTEngine.inference.pieces import cavities
from OWTEngine.inference.placing import Placing, find_placing
from OWTEngine.inference.runtime import Graphs
from OWTEngine.organs import BACKGROUND, PAIRS, Organ
from OWTEngine.scans.fields import Field, grown, shape_of, union
from OWTEngine.scans.resample import SHARP, resample
from OWTEngine.scans.scan import Grid, Scan, bounding_box, placed
from OWTEngine.scans.threads import in_threads
from OWTEngine.tokens.groups import TokenGroup, Tokens

_SURE = 0.9  # a neighbour gives way to an outline if both have this share of a pixel


class FramedCodec:
    independent = True

    def __init__(self, description: Description) -> None:
        self._description = description
        self._graphs = Graphs(description)
        self._layers: WeakKeyDictionary[TokenGroup, Layer] = WeakKeyDictionary()
        self._images: WeakKeyDictionary[Grid, np.ndarray] = WeakKeyDictionary()

    def warm_up(self, lesions: bool = True) -> None:
        for file in self._description.graphs:
            if lesions or file != "lesions.onnx":
                self._graphs.load(file.removesuffix(".onnx"))

    def tokenize(self, scan: Scan, background: bool, lesions: bool = False, labels: Scan | None = None) -> Tokens:
        description = self._description
        placing = find_placing(scan, description, self._graphs)
        shares, reasons = shares_of(labels, description, placing.grid) if labels else self._found(placing)
        edited = {*shares, *reasons} if labels else set()
        outlined = {group: shares.pop(group, None) for group in description.lesions if group in edited}
        collector = self._collector(placing.grid, placing.findings.attention.image)
        groups = {description.groups[0]: collector.background(shares)} if background else {}
        groups |= collector.parted(shares, outlined) if lesions else collector.organs(shares)
        return Tokens(
            self._named(groups),
            placing.grid,
            scan.grid,
            placing.window,
            description.hash,
            scan.sources,
            self._named((self._lesion_reasons(groups) if lesions else {}) | reasons),
            frozenset(group.name for group in edited),
            unhealed=collector.unhealed,
        )

    def redraw(self, tokens: Tokens, scan: Scan, group: Organ, mask: Scan) -> Tokens:
        description = self._description
        groups = {one: tokens.groups[one.name] for one in description.groups if one.name in tokens.groups}
        before = {
            one: self._field(tokens.unhealed.get(groups[one], groups[one]))
            for one in description.organs
            if one in groups
        }
        outline = share_of(mask, tokens.grid, scan.grid)
        changed = self._changes(before, group, outline, tokens.grid)
        shares = {organ: share for organ, share in (before | changed).items() if share}

        # A lesion group is collected again with all of its hosts.
        nested = [one for one in description.lesions if one == group or changed.keys() & set(description.hosts(one))]
        nested = [one for one in nested if one == group or tokens.looked_for(one.name)]
        again = {*changed, *(host for one in nested for host in description.hosts(one))}
        outlined: dict[Organ, Field | None] = dict.fromkeys(set(description.lesions) - set(nested))
        for one in nested:
            if one == group:
                outlined[one] = outline
            elif one.name in tokens.edited:
                outlined[one] = self._within(groups.get(one), [shares.get(host) for host in description.hosts(one)])

        collector = self._collector(tokens.grid, self._image(tokens, scan))
        groups = {one: own for one, own in groups.items() if one not in again and one not in nested}
        groups |= collector.parted({organ: share for organ, share in shares.items() if organ in again}, outlined)
        boxes = [share.box for organ in changed for share in (before.get(organ), changed[organ]) if share]
        if BACKGROUND in tokens.groups and boxes:
            groups[description.groups[0]] = collector.background_again(
                tokens.groups[BACKGROUND], shares, union(boxes)[0]
            )

        reasons = dict.fromkeys(changed, NOT_OUTLINED)
        reasons |= {one: reason for one, reason in self._lesion_reasons(groups).items() if one in nested}
        reasons[group] = TOO_SMALL if mask.voxels.any() else NOT_OUTLINED
        named = self._named(groups)
        return replace(
            tokens,
            groups=named,
            reasons={
                name: why for name, why in {**tokens.reasons, **self._named(reasons)}.items() if name not in named
            },
            edited=tokens.edited | {group.name},
            details={own: detail for own, detail in tokens.details.items() if own in named.values()},
            unhealed={own: one for own, one in tokens.unhealed.items() if own in named.values()} | collector.unhealed,
        )

    def decode(self, groups: Mapping[str, TokenGroup]) -> list[Layer]:
        return [self._layer(group) for group in groups.values()]

    def _found(self, placing: Placing) -> tuple[dict[Organ, Field], dict[Organ, str]]:
        """Each found organ's share of the pixels, and why the others have none, as they are delivered."""
        findings = placing.findings
        times = 2 // findings.attention.fineness
        sides = self._sides(placing.pose.swaps_sides)
        shares = {}
        for organ, one in findings.found.items():
            box = (one.box[0], *(slice(2 * side.start, 2 * side.stop) for side in one.box[1:]))
            share = one.share if times == 1 else one.share.repeat(times, 2).repeat(times, 1)
            shares[sides.get(organ, organ)] = Field(box, share)
        for host in {host for group in self._description.lesions for host in self._description.hosts(group)} & {
            *shares
        }:
            shares[host] = _filled(shares[host], [share for organ, share in shares.items() if organ != host])
        return shares, {sides.get(organ, organ): reason for organ, reason in findings.reasons().items()}

    def _sides(self, swapped: bool) -> dict[Organ, Organ]:
        """The organs that are delivered as the other of their pair."""
        own = {organ.name: organ for organ in self._description.organs}
        pairs = [sides for sides in PAIRS.values() if swapped and own.keys() >= set(sides)]
        return {own[side]: own[sides[1 - n]] for sides in pairs for n, side in enumerate(sides)}

    def _changes(
        self, shares: Mapping[Organ, Field], group: Organ, outline: Field | None, grid: Grid
    ) -> dict[Organ, Field | None]:
        """The organs' shares that an outline changes: its own or its hosts', and those of neighbours that give way."""
        changed: dict[Organ, Field | None] = {}
        if group not in self._description.lesions:
            changed[group] = outline
        elif outline:
            changed |= widened_hosts(outline, self._description.hosts(group), shares, grid)
        own = self._description.hosts(group) if group in self._description.lesions else (group,)
        for organ, (box, share) in shares.items():
            if outline and organ not in own and np.any(np.minimum(share, taken := outline.on(box)) > _SURE):
                changed[organ] = Field(box, np.minimum(share, 1 - taken)).framed(MARGIN, whole_cells(grid))
        return changed

    def _within(self, lesions: TokenGroup | None, hosts: list[Field | None]) -> Field | None:
        if lesions is None:
            return None
        box, share = self._field(lesions)
        return Field(box, share * (sum(host.on(box) for host in hosts if host) > 0.5))

    def _lesion_reasons(self, groups: Mapping[Organ, TokenGroup]) -> dict[Organ, str]:
        """Why lesion groups that were looked for have no tokens."""
        description = self._description
        absent = (group for group in description.lesions if group not in groups)
        return {one: NO_CANDIDATES if groups.keys() & set(description.hosts(one)) else NO_HOST for one in absent}

    def _named[T](self, entries: Mapping[Organ, T]) -> dict[str, T]:
        """In the model's order."""
        return {group.name: entries[group] for group in self._description.groups if group in entries}

    def _collector(self, grid: Grid, image: np.ndarray) -> Collector:
        if not self._graphs.frugal:
            self._images[grid] = image
        return Collector(self._description, self._graphs, self._layer, image, whole_cells(grid))

    def _image(self, tokens: Tokens, scan: Scan) -> np.ndarray:
        """The scan as the model sees it. It is at hand unless the tokens came from a file, or memory is short."""
        if tokens.grid in self._images:
            return self._images[tokens.grid]
        return np.clip(resample(scan, tokens.grid.crop(whole_cells(tokens.grid)), SHARP, tokens.window), 0, 1)

    def _field(self, group: TokenGroup) -> Field:
        return Field(group.box, self._layer(group).occupancy)

    def _layer(self, group: TokenGroup) -> Layer:
        if group not in self._layers:
            shape = shape_of(group.box)
            half = np.empty((shape[1] // 2, shape[2] // 2), np.float32)
            values = group.values
            occupancy, texture = np.empty((2, *shape), np.float32)

            def decode(run: slice) -> None:
                occupancy[run], texture[run] = self._graphs.run("decoder", tokens=values[run], half=half)

            in_threads(decode, batches(shape))
            self._layers[group] = Layer(group.box, occupancy, texture)
        return self._layers[group]


def _filled(host: Field, others: list[Field]) -> Field:
    """An organ with what it encloses, unless that is another's: the encoder can take a lesion for a hole."""
    enclosed = cavities(host.values > 0.5)
    if (part := bounding_box(enclosed, 1)) is None:
        return host
    box = placed(part, host.box)
    share = host.values.copy()
    np.maximum(share[part], grown(enclosed[part]) * (1 - sum(other.on(box) for other in others)), out=share[part])
    return Field(host.box, share)
