"""Collect a compact model's token groups, given each group's share of the pixels, whoever drew it."""

from collections.abc import Callable, Mapping

import numpy as np

from OWTEngine.inference.folder import Description
from OWTEngine.inference.layers import Layer
from OWTEngine.inference.runtime import Graphs
from OWTEngine.inference.separating import heal, reach, separate
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import Field, grown, highest, overlap, shape_of
from OWTEngine.scans.scan import Box
from OWTEngine.scans.threads import each_in_threads, in_threads
from OWTEngine.tokens.groups import TokenGroup

_BATCH_PIXELS = 2**18
_PRECISION = 0.016  # tokens are rounded so that pixels move by less than a third of this, RMS
_TEXTURE = 64  # a token's first values are those of the picture; the rest are those of the share
_LESION_MARGIN = (2, 6, 6)  # of their frame, in pixels


class Collector:
    def __init__(
        self,
        description: Description,
        graphs: Graphs,
        decode: Callable[[TokenGroup], Layer],
        image: np.ndarray,
        whole: Box,
    ) -> None:
        """``image`` is the prepared one, and holds ``whole``, the background's frame."""
        self._description = description
        self._graphs = graphs
        self._decode = decode
        self._image = image
        self._whole = whole
        self.unhealed: dict[TokenGroup, TokenGroup] = {}  # for ``Tokens``, of each organ that ``parted`` has healed

    def background(self, shares: Mapping[Organ, Field]) -> TokenGroup:
        return _quantized(self._whole, self._rest(shares, self._whole))

    def background_again(self, old: TokenGroup, shares: Mapping[Organ, Field], run: slice) -> TokenGroup:
        """With new tokens for a run of its slices."""
        values = old.values
        values[run] = self._rest(shares, (run, *self._whole[1:]))
        return _quantized(old.box, values)

    def organs(self, shares: Mapping[Organ, Field]) -> dict[Organ, TokenGroup]:
        """As they are, with any lesions."""

        def collect(organ: Organ) -> TokenGroup:
            box, share = shares[organ]
            return _quantized(box, self._collect(organ, self._image[box], share))

        return each_in_threads(collect, shares)

    def parted(self, shares: Mapping[Organ, Field], outlined: Mapping[Organ, Field | None]) -> dict[Organ, TokenGroup]:
        """The organs as if they had no lesions, and each lesion group that has any.

        The network finds the lesions of a group that the user has not ``outlined``.
        """
        description = self._description
        sought = [group for group in description.lesions if outlined.get(group, True)]
        hosts = {group: [host for host in description.hosts(group) if host in shares] for group in sought}
        images = {host: self._image[shares[host].box] for own in hosts.values() for host in own}
        separations = {o: separate(image, shares[o].values, description, self._graphs) for o, image in images.items()}
        groups = {}
        healed = set()
        for group, own in hosts.items():
            found = [Field(shares[host].box, separations[host].shares[group]) for host in own]
            share = outlined.get(group, highest(found)) if found else None
            if not share or not (tokens := self._lesions(group, share)):
                continue
            groups[group] = tokens
            # Healed just where the group will draw, so that no part of a lesion is lost between the two.
            drawn = Field(tokens.box, self._decode(tokens).occupancy)
            for host in (host for host in own if drawn.on(shares[host].box).max() > 0.5):
                healed.add(host)
                box, whole = shares[host]
                clean = separations[host].clean
                if group in outlined:  # the network has left those that it did not see as they are
                    seen = reach(separations[host].shares[group]) > 0
                    healthy = images[host][(whole > 0.5) & (drawn.on(box) <= 0.5)]
                    clean = np.where(seen, clean, np.median(healthy)) if healthy.size else clean
                images[host] = heal(images[host], clean, drawn.on(box))
        for organ, whole_tokens in self.organs(shares).items():
            groups[organ] = whole_tokens
            if organ in healed:
                box, values = shares[organ]
                groups[organ] = _quantized(box, self._collect(organ, images[organ], values))
                self.unhealed[groups[organ]] = whole_tokens
        return groups

    def _lesions(self, group: Organ, found: Field) -> TokenGroup | None:
        """Their picture goes on past the part that is healed, so that it joins the organ's without a seam."""
        if not (framed := found.framed(_LESION_MARGIN, self._whole)):
            return None
        box, share = framed
        image = self._image[box]
        values = self._collect(group, image, share)
        values[..., :_TEXTURE] = self._collect(group, image, surroundings(share).astype(np.float32))[..., :_TEXTURE]
        tokens = _quantized(box, values)
        return tokens if self._decode(tokens).occupancy.max() > 0.5 else None

    def _rest(self, shares: Mapping[Organ, Field], box: Box) -> np.ndarray:
        rest = np.ones(shape_of(box), np.float32)
        for share in shares.values():
            if common := overlap(box, share.box):
                rest[common[0]] -= share.values[common[1]]
        return self._collect(self._description.groups[0], self._image[box], rest.clip(min=0, out=rest))

    def _collect(self, group: Organ, image: np.ndarray, share: np.ndarray) -> np.ndarray:
        if "detail.onnx" not in self._description.graphs:  # such a model takes the shares of cells
            share = share.reshape(len(share), -1, 2, share.shape[2] // 2, 2).mean((2, 4))
        lattice = np.empty(self._description.options["lattices"][group.label], np.float32)

        def collect(run: slice) -> np.ndarray:
            return self._graphs.run("collector", image=image[run], share=share[run], lattice=lattice)[0]

        return np.concatenate(in_threads(collect, batches(image.shape)))


def surroundings(share: np.ndarray) -> np.ndarray:
    """The pixels whose values a lesion group holds."""
    return grown(reach(share) > 0)


def batches(shape: tuple[int, ...]) -> list[slice]:
    step = max(_BATCH_PIXELS // (shape[1] * shape[2]), 1)
    return [slice(start, start + step) for start in range(0, shape[0], step)]


def _quantized(frame: Box, values: np.ndarray) -> TokenGroup:
    _, rows, columns = shape_of(frame)
    return TokenGroup.quantize(frame, values, _PRECISION / (rows * columns) ** 0.5)
