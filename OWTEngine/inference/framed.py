"""Run a compact model: find each group's frame, collect its tokens there, and decode groups one by one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.inference.folder import Description
from OWTEngine.inference.layers import Layer, main_part
from OWTEngine.inference.runtime import Graphs
from OWTEngine.organs import BACKGROUND, Organ
from OWTEngine.scans.scan import Box, bounding_box
from OWTEngine.tokens.groups import TokenGroup

_WINDOW, _OVERLAP = 64, 8  # slices that the encoder sees at once, and those at each end that are context only
_MARGIN = (1, 3, 3)  # of a frame, in voxels of the share
_BATCH_PIXELS = 2**18
_PRECISION = 0.016  # tokens are rounded so that pixels move by less than a third of this, RMS
_LEAST_CUT_ML = 2.0  # of an organ that runs out of the scan
_SURE = 0.9  # a share
_SURE_ALONE = 0.4  # the part of an organ that must be sure
_SURE_WHOLE, _SURE_SLIVER = 0.05, 0.15  # less, beside a convincing one


class _Candidate(NamedTuple):
    box: Box
    share: np.ndarray
    sure: float  # the part of it whose share is over _SURE
    whole: bool  # large enough to be the whole organ


class FramedCodec:
    independent = True

    def __init__(self, description: Description) -> None:
        self._description = description
        self._graphs = Graphs(description)
        self._spacing = np.array(description.framing["spacing"]) * (1, 2, 2)  # of the shares
        self._layers: WeakKeyDictionary[TokenGroup, Layer] = WeakKeyDictionary()

    def warm_up(self) -> None:
        for name in ("encoder", "collector", "decoder"):
            self._graphs.load(name)

    def encode(self, image: np.ndarray, background: bool) -> dict[str, TokenGroup]:
        options = self._description.options
        _, rows, columns = image.shape
        image = np.pad(image, ((0, 0), (0, -rows % options["multiple"][1]), (0, -columns % options["multiple"][2])))
        shares = self._attend(image)[:, :, : (rows + 1) // 2, : (columns + 1) // 2]
        groups, rest = {}, np.ones_like(shares[0])
        found = {o: one for o in self._description.organs if (one := self._find(shares[o.label - 1], o))}
        abdomen = any(one.whole and one.sure >= _SURE_ALONE for one in found.values())
        for organ, (box, share, sure, large) in found.items():
            needed = (_SURE_WHOLE if large else _SURE_SLIVER) if abdomen else _SURE_ALONE
            if sure >= needed or organ.name not in self._description.least_ml:
                groups[organ.name] = self._collect(image, box, share, options["lattices"][organ.label])
                rest[box] -= share
        if background:
            whole = tuple(slice(0, size) for size in rest.shape)
            groups = {BACKGROUND: self._collect(image, whole, rest, options["lattices"][0])} | groups
        return groups

    def decode(self, groups: Mapping[str, TokenGroup]) -> list[Layer]:
        return [self._layer(group) for group in groups.values()]

    def _attend(self, image: np.ndarray) -> np.ndarray:
        """Each organ's share, (organs, D, H/2, W/2), from overlapping runs of slices, head first."""
        depth, multiple = len(image), self._description.options["multiple"]
        runs = max(-(-(depth - 2 * _OVERLAP) // (_WINDOW - 2 * _OVERLAP)), 1)
        length = -(-(depth + 2 * _OVERLAP * (runs - 1)) // (runs * multiple[0])) * multiple[0]
        starts = np.linspace(0, max(depth - length, 0), runs).round().astype(int)
        seams = [0, *((starts[1:] + starts[:-1] + length) // 2), depth]
        shares = np.zeros((len(self._description.organs), depth, image.shape[1] // 2, image.shape[2] // 2), np.float32)
        for start, first, last in reversed(list(zip(starts, seams, seams[1:], strict=False))):
            run = image[np.arange(start, start + length).clip(max=depth - 1)]
            (found,) = self._graphs.run("encoder", image=as_blocks(run, multiple))
            shares[:, first:last] = found[first - start : last - start].swapaxes(0, 1)
            if first and found[: first - start + 1].max() < 0.5 and self._all_seen(shares[:, first:]):
                break
        return shares

    def _all_seen(self, shares: np.ndarray) -> bool:
        """Whether every organ is there at a believable size, so that the scan further down can be skipped."""
        least = [self._description.least_ml.get(organ.name, np.inf) for organ in self._description.organs]
        return bool((np.count_nonzero(shares > _SURE, (1, 2, 3)) * self._spacing.prod() / 1000 > least).all())

    def _find(self, share: np.ndarray, organ: Organ) -> _Candidate | None:
        """An organ's frame and its share there without stray islands; None if it is too small to trust."""
        inside = share > 0.5
        if (coarse := bounding_box(inside, _MARGIN)) is None:
            return None
        main = main_part(inside[coarse], self._spacing, organ.single)
        tight, bare = bounding_box(main, _MARGIN), bounding_box(main)
        assert tight and bare
        cut = any(
            outer.start + side.start <= edge or outer.start + side.stop >= size - edge
            for outer, side, size, edge in zip(coarse, bare, share.shape, (0, 2, 2), strict=True)
        )
        least_ml, values = self._description.least_ml.get(organ.name, 0), share[coarse][main]
        volume = len(values) * self._spacing.prod() / 1000
        if volume < (min(least_ml, _LEAST_CUT_ML) if cut else least_ml):
            return None
        box = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(coarse, tight, strict=True))
        return _Candidate(
            box, share[box] * (main == inside[coarse])[tight], np.mean(values > _SURE), volume >= least_ml
        )

    def _collect(self, image: np.ndarray, box: Box, share: np.ndarray, lattice: list[int]) -> TokenGroup:
        frame = (box[0], *(slice(2 * side.start, 2 * side.stop) for side in box[1:]))
        pixels, sizes = image[frame], np.empty(lattice, np.float32)
        parts = [
            self._graphs.run("collector", image=pixels[run], share=share[run], lattice=sizes)[0]
            for run in _batches(pixels.shape)
        ]
        return TokenGroup.quantize(frame, np.concatenate(parts), _PRECISION / pixels[0].size ** 0.5)

    def _layer(self, group: TokenGroup) -> Layer:
        if group not in self._layers:
            shape = tuple(side.stop - side.start for side in group.frame)
            half, values = np.empty((shape[1] // 2, shape[2] // 2), np.float32), group.values
            occupancy, texture = np.empty((2, *shape), np.float32)
            for run in _batches(shape):
                occupancy[run], texture[run] = self._graphs.run("decoder", tokens=values[run], half=half)
            self._layers[group] = Layer(group.frame, occupancy, texture)
        return self._layers[group]


def as_blocks(image: np.ndarray, multiple: Sequence[int]) -> np.ndarray:
    """What the encoder takes: each axis split into (count, multiple)."""
    return image.reshape([n for size, unit in zip(image.shape, multiple, strict=True) for n in (size // unit, unit)])


def _batches(shape: tuple[int, ...]) -> list[slice]:
    step = max(_BATCH_PIXELS // (shape[1] * shape[2]), 1)
    return [slice(start, start + step) for start in range(0, shape[0], step)]
