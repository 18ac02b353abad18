"""The ways in which a body can lie in an array other than its header says."""

from dataclasses import dataclass

import numpy as np

from OWTEngine.scans.scan import Grid

_DISAGREES = "The anatomy contradicts the header's orientation"
_FOLLOWED = "The organs are named by the anatomy. Positions and sides in the results are the header's."


@dataclass(frozen=True)
class Pose:
    """An upright (k, j, i) array gets into a pose when some axes are reversed, and then rows and columns swapped."""

    number: int = 0  # bits 0 to 2 reverse k, j and i, and bit 3 swaps

    @classmethod
    def all(cls) -> list["Pose"]:
        return [cls(number) for number in range(16)]

    @classmethod
    def of(cls, grid: Grid) -> "Pose":
        """The pose that was undone to give a grid whose axes follow the body's."""
        steps = grid.steps * (-1, -1, 1)  # in LPS
        backwards = [step[np.abs(step).argmax()] < 0 for step in steps]
        return cls(sum(int(bit) << n for n, bit in enumerate([*backwards, np.abs(steps[1]).argmax() == 0])))

    def flipped(self, axes: tuple[int, ...]) -> "Pose":
        """The pose after these axes of the posed array are reversed."""
        own = (0, 2, 1) if self.swapped else (0, 1, 2)
        return Pose(self.number ^ sum(1 << own[axis] for axis in axes))

    @property
    def mirrored(self) -> bool:
        """Whether no turn of the patient gives it."""
        return self.number.bit_count() % 2 == 1

    @property
    def swaps_sides(self) -> bool:
        """Whether it is a mirror image whose paired organs are on the header's other sides, as in situs inversus."""
        return self.mirrored and not self.swapped and 2 in self.reversed_axes

    @property
    def note(self) -> str:
        """What disagrees between the image and its header; empty if nothing does."""
        if not self.number:
            return ""
        if self.number == 1:
            return f"{_DISAGREES}: the slices run the other way, so that the head is at the header's feet. {_FOLLOWED}"
        faults = ["the head is at the header's feet"] if 0 in self.reversed_axes else []
        if self.swapped:
            side = "right" if 1 in self.reversed_axes else "left"
            faults.append(f"the back is to the header's {side}, as if the patient lay on one side")
        elif 1 in self.reversed_axes:
            faults.append("the back is to the header's front, as if the patient lay prone")
        if not self.mirrored:
            return f"{_DISAGREES}: {', and '.join(faults)}. {_FOLLOWED}"
        faults.append("the organs lie as in a mirror")
        sides = "so that the right is the liver's side" if self.swapped else "by the header's side"
        return (
            f"{_DISAGREES}: {', and '.join(faults)}. Either the image is mirrored or the patient has situs inversus: "
            f"the image cannot tell. Kidneys and adrenals are named {sides}. Check left and right."
        )

    @property
    def reversed_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(3) if self.number >> axis & 1)

    @property
    def swapped(self) -> bool:
        return self.number >= 8

    @property
    def to_body(self) -> np.ndarray:
        """The 4x4 matrix from the header's RAS to the RAS that a true header would give."""
        signs = [-1 if axis in self.reversed_axes else 1 for axis in (2, 1, 0)]
        return np.diag([*signs, 1.0])[:, [1, 0, 2, 3] if self.swapped else [0, 1, 2, 3]]
