"""Run a compact model: collect each found group's tokens in its frame, and decode groups one by one."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.inference.attention import Attention
from OWTEngine.inference.folder import Description
from OWTEngine.inference.layers import Layer
from OWTEngine.inference.placing import place
from OWTEngine.inference.runtime import Graphs
from OWTEngine.organs import BACKGROUND, PAIRS, Organ
from OWTEngine.scans.scan import Box, Scan
from OWTEngine.tokens.groups import TokenGroup, Tokens

_BATCH_PIXELS = 2**18
_PRECISION = 0.016  # tokens are rounded so that pixels move by less than a third of this, RMS


class FramedCodec:
    independent = True

    def __init__(self, description: Description) -> None:
        self._description = description
        self._graphs = Graphs(description)
        self._layers: WeakKeyDictionary[TokenGroup, Layer] = WeakKeyDictionary()

    def warm_up(self) -> None:
        for file in self._description.graphs:
            self._graphs.load(file.removesuffix(".onnx"))

    def tokenize(self, scan: Scan, background: bool) -> Tokens:
        placing = place(scan, self._description, self._graphs)
        findings = placing.findings
        attention = findings.attention
        names = self._names(placing.pose.swaps_sides)
        groups = {}
        if background:
            whole = tuple(slice(0, size) for size in attention.cells.shape[1:])
            rest = np.ones([side.stop for side in _finer(whole, attention.fineness)], np.float32)
            for one in findings.found.values():
                rest[_finer(one.box, attention.fineness)] -= one.share
            groups[BACKGROUND] = self._collect(attention, self._description.groups[0], whole, rest)
        for organ, one in findings.found.items():
            groups[names[organ]] = self._collect(attention, organ, one.box, one.share)
        reasons = {names[organ]: reason for organ, reason in findings.reasons().items()}
        return Tokens(groups, placing.grid, scan.grid, placing.window, self._description.hash, scan.sources, reasons)

    def decode(self, groups: Mapping[str, TokenGroup]) -> list[Layer]:
        return [self._layer(group) for group in groups.values()]

    def _names(self, swap_sides: bool) -> dict[Organ, str]:
        """The name under which each organ is delivered."""
        own = {organ.name for organ in self._description.organs}
        pairs = [sides for sides in PAIRS.values() if swap_sides and own.issuperset(sides)]
        other = {side: sides[1 - n] for sides in pairs for n, side in enumerate(sides)}
        return {organ: other.get(organ.name, organ.name) for organ in self._description.organs}

    def _collect(self, attention: Attention, group: Organ, cells: Box, share: np.ndarray) -> TokenGroup:
        frame = _finer(cells, 2)
        pixels = attention.image[frame]
        lattice = np.empty(self._description.options["lattices"][group.label], np.float32)
        parts = [
            self._graphs.run("collector", image=pixels[run], share=share[run], lattice=lattice)[0]
            for run in _batches(pixels.shape)
        ]
        return TokenGroup.quantize(frame, np.concatenate(parts), _PRECISION / pixels[0].size ** 0.5)

    def _layer(self, group: TokenGroup) -> Layer:
        if group not in self._layers:
            shape = tuple(side.stop - side.start for side in group.box)
            half = np.empty((shape[1] // 2, shape[2] // 2), np.float32)
            values = group.values
            occupancy, texture = np.empty((2, *shape), np.float32)
            for run in _batches(shape):
                occupancy[run], texture[run] = self._graphs.run("decoder", tokens=values[run], half=half)
            self._layers[group] = Layer(group.box, occupancy, texture)
        return self._layers[group]


def _finer(cells: Box, times: int) -> Box:
    return (cells[0], *(slice(times * side.start, times * side.stop) for side in cells[1:]))


def _batches(shape: tuple[int, ...]) -> list[slice]:
    step = max(_BATCH_PIXELS // (shape[1] * shape[2]), 1)
    return [slice(start, start + step) for start in range(0, shape[0], step)]
