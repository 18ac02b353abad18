"""Run one of the paper's models. Every group spans the whole image, and the kept groups are decoded together."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.inference.folder import Description
from OWTEngine.inference.layers import Layer
from OWTEngine.inference.runtime import Graphs
from OWTEngine.inference.slabs import join_slabs, split_slabs
from OWTEngine.organs import BACKGROUND, Organ
from OWTEngine.scans.body import Framing, prepare
from OWTEngine.scans.scan import Scan
from OWTEngine.tokens.groups import TokenGroup, Tokens


class PaperCodec:
    """A group's values are (slabs, tokens, width). Colour images and their layers are (3, 1, H, W)."""

    independent = False

    def __init__(self, description: Description) -> None:
        self._description = description
        self._graphs = Graphs(description)
        self._alone: WeakKeyDictionary[TokenGroup, Layer] = WeakKeyDictionary()
        # The last choice of several groups that began with each, since every organ is measured in the whole picture.
        self._together: WeakKeyDictionary[TokenGroup, tuple[list[TokenGroup], Layer]] = WeakKeyDictionary()

    def warm_up(self, lesions: bool = True) -> None:
        for name in ("encoder", "decoder"):
            self._graphs.load(name)

    def tokenize(self, scan: Scan, background: bool, lesions: bool = False, labels: Scan | None = None) -> Tokens:
        if labels:
            raise self._no_outlines()
        image, window = prepare(scan, Framing(**self._description.framing))
        return Tokens(self.encode(image.voxels), image.grid, scan.grid, window, self._description.hash, scan.sources)

    def redraw(self, tokens: Tokens, scan: Scan, group: Organ, mask: Scan) -> Tokens:
        raise self._no_outlines()

    def _no_outlines(self) -> InputError:
        return InputError(
            f"The model {self._description.name} is one of the paper's, which take no outline. Use a compact model."
        )

    def encode(self, image: np.ndarray) -> dict[str, TokenGroup]:
        """The groups found in a prepared image."""
        options = self._description.options
        slabs = split_slabs(image, options["slab"], options.get("context", 0))
        values = np.concatenate([self._graphs.run("encoder", image=slab)[0] for slab in slabs])
        box = tuple(slice(0, size) for size in image.shape[-3:])
        groups = {g.name: TokenGroup.quantize(box, values[:, g.label]) for g in self._description.groups}
        return {name: group for name, group in groups.items() if name == BACKGROUND or self._found(name, group)}

    def decode(self, groups: Mapping[str, TokenGroup]) -> list[Layer]:
        first, *others = groups.values()
        if others:
            last = self._together.get(first)
            if last is None or last[0] != others:
                last = self._together[first] = others, self._draw(first, *others)
            return [last[1]]
        if first not in self._alone:
            self._alone[first] = self._draw(first)
        return [self._alone[first]]

    def _found(self, name: str, group: TokenGroup) -> bool:
        """The collector makes tokens for an absent organ too. Only decoding tells that they draw nothing."""
        description = self._description
        drawn = np.count_nonzero(self.decode({name: group})[0].occupancy > description.thresholds["draw"])
        return bool(drawn * np.prod(description.framing["spacing"]) / 1000 > description.least_ml.get(name, 0))

    def _draw(self, *groups: TokenGroup) -> Layer:
        box = groups[0].box
        values = np.stack([group.values for group in groups], 1)
        depth = box[0].stop - box[0].start
        count = -(-depth // self._description.options["slab"])  # a blend can be a slab short of its box
        slabs = [self._graphs.run("decoder", groups=values[None, min(n, len(values) - 1)])[0] for n in range(count)]
        picture = join_slabs(slabs, depth)
        return Layer(box, picture, picture)
