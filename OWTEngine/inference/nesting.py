"""Lay lesion groups into the organs that they are nested in.

An organ's tokens hold it as if it had no lesions. Their group holds the true pixels of all that was healed.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from OWTEngine.inference.collecting import surroundings
from OWTEngine.inference.layers import Layer
from OWTEngine.inference.model import Model
from OWTEngine.inference.separating import reach
from OWTEngine.inference.sharpening import lesion_detail, organ_detail
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import Field
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.threads import in_threads
from OWTEngine.tokens.detail import Detail
from OWTEngine.tokens.groups import TokenGroup, Tokens


class Nest:
    """The layers of one scan's tokens, for a model that decodes each group alone."""

    def __init__(self, model: Model, tokens: Tokens) -> None:
        self._model = model
        self._tokens = tokens
        description = model.description
        self._hosts = {one: description.hosts(one) for one in description.lesions if one.name in tokens.groups}
        self._layers: dict[tuple[Organ, ...], Layer] = {}

    def layers(self, groups: Sequence[Organ], without: Collection[Organ] = (), sharp: bool = False) -> list[Layer]:
        """Those of the groups that have tokens. An organ's shows its lesions, unless they are among ``without``."""
        layers = []
        for group in self.layered(groups):
            parts = (group, *(one for one in self._lesions(group) if one not in without))
            layer = self._layer(parts)
            found = (self._tokens.details.get(self._tokens.groups[part.name]) for part in parts if sharp)
            layers.append(replace(layer, details=tuple((self._tokens.scan_grid, one) for one in found if one)))
        return layers

    def layered(self, groups: Sequence[Organ]) -> list[Organ]:
        """The groups that have tokens, less any lesion group whose organs are among them: these draw it."""
        hosts = {group: set(self._present(self._hosts.get(group, ()))) for group in self._present(groups)}
        return [group for group, own in hosts.items() if not (own and own <= set(groups))]

    def details(self, scan: Scan, groups: Sequence[Organ]) -> dict[TokenGroup, Detail]:
        """The tokens' fine tokens, with those that the organs and lesions among ``groups`` still lack."""
        tokens = self._tokens
        lacking = [group for group in groups if group.label and tokens.groups[group.name] not in tokens.details]
        jobs = [self._detail_job(scan, group) for group in lacking]  # decodes, which has threads of its own
        details = zip(lacking, in_threads(operator.call, jobs), strict=True)
        return {**tokens.details, **{tokens.groups[group.name]: detail for group, detail in details if detail}}

    def _detail_job(self, scan: Scan, group: Organ) -> Callable[[], Detail | None]:
        if group in self._hosts:
            hosts = self._present(self._hosts[group])
            layers = self.layers(hosts, [group]), self.layers(hosts)
            return partial(lesion_detail, scan, self._tokens, self._reach(group), *layers)
        healed = [self._reach(one) for one in self._lesions(group)]
        return partial(organ_detail, scan, self._tokens, self._decoded(group), healed)

    def _lesions(self, organ: Organ) -> list[Organ]:
        return [group for group, hosts in self._hosts.items() if organ in hosts]

    def _present(self, groups: Sequence[Organ]) -> list[Organ]:
        return [group for group in groups if group.name in self._tokens.groups]

    def _layer(self, parts: tuple[Organ, ...]) -> Layer:
        """Of a group, and the lesion groups to show in it."""
        if parts not in self._layers:
            layer = self._decoded(parts[0])
            texture = _padded(layer) if parts[0] in self._hosts else layer.texture
            for lesions in map(self._decoded, parts[1:]):
                healed = Field(lesions.box, reach(lesions.occupancy) > 0).on(layer.box)
                texture = np.where(healed, Field(lesions.box, lesions.texture).on(layer.box), texture)
            if len(parts) > 1 and (whole := self._tokens.unhealed.get(self._tokens.groups[parts[0].name])):
                layer = self._model.codec.decode({parts[0].name: whole})[0]
            self._layers[parts] = replace(layer, texture=texture)
        return self._layers[parts]

    def _reach(self, lesions: Organ) -> Field:
        layer = self._decoded(lesions)
        return Field(layer.box, reach(layer.occupancy))

    def _decoded(self, group: Organ) -> Layer:
        return self._model.codec.decode({group.name: self._tokens.groups[group.name]})[0]


def _padded(lesions: Layer) -> np.ndarray:
    """Their texture, with the mean of their surroundings for the black beyond, which interpolation would draw in."""
    held = surroundings(lesions.occupancy)
    rim = lesions.texture[held & (lesions.occupancy <= 0.5)]
    return np.where(held, lesions.texture, rim.mean()) if rim.size else lesions.texture
