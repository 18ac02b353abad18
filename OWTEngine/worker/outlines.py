"""Segments as they pass between the panel and the worker. Light enough for the panel's own process."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from OWTEngine.files import digest
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Box, Grid


@dataclass(frozen=True, eq=False)
class Outline:
    """The voxels of one segment, at a bit each."""

    affine: np.ndarray  # of the grid that ``box`` indexes
    box: Box  # tight round them
    bits: bytes

    @classmethod
    def of(cls, affine: np.ndarray, box: Box, inside: np.ndarray) -> "Outline":
        plain = tuple(slice(int(side.start), int(side.stop)) for side in box)  # numpy's numbers have another digest
        return cls(affine, plain, np.packbits(inside).tobytes())

    @cached_property
    def grid(self) -> Grid:
        """Of the box alone."""
        return Grid((), self.affine).crop(self.box)

    def unpack(self) -> np.ndarray:
        shape = self.grid.shape
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=int(np.prod(shape))).reshape(shape).view(bool)

    @property
    def volume_ml(self) -> float:
        return int(np.bitwise_count(np.frombuffer(self.bits, np.uint8)).sum()) * self.grid.voxel_ml

    @cached_property
    def digest(self) -> str:
        """It stays the same when Slicer merges, pads, saves or loads label maps."""
        corners = np.rint(10 * self.grid.corners() + 0.123)  # the offset keeps round numbers off the rounding's edge
        return hashlib.sha256(repr((corners.astype(int).tolist(), self.grid.shape)).encode() + self.bits).hexdigest()


class DrawnSegment(NamedTuple):
    """One segment. An organ has one, and a lesion group has one for each lesion."""

    identifier: str
    outline: Outline | None  # None once it has been erased
    touched: bool  # its voxels are not those that the model gave this group


@dataclass(frozen=True, eq=False)
class Drawing:
    """What a segmentation says of each group."""

    parts: dict[Organ, list[DrawnSegment]] = field(default_factory=dict)
    edited: frozenset[Organ] = frozenset()  # groups with a touched or a missing part
    hosts: dict[Organ, list[Organ]] = field(default_factory=dict)  # each lesion group's organs

    def corrections(self) -> "Drawing":
        """The edited groups alone, each with the lesions or organs that it depends on."""
        families = ({group, *hosts} for group, hosts in self.hosts.items())
        return self._only(self.edited.union(*(family for family in families if family & self.edited)))

    @cached_property
    def digest(self) -> str:
        """Empty if the drawing is."""
        facts = (
            (group.name, [(part.identifier, part.outline and part.outline.digest, part.touched) for part in parts])
            for group, parts in self.parts.items()
        )
        return digest(sorted(facts)) if self.parts else ""

    def _only(self, groups: Collection[Organ]) -> "Drawing":
        parts = {group: own for group, own in self.parts.items() if group in groups}
        return Drawing(parts, self.edited, {group: own for group, own in self.hosts.items() if group in parts})
