"""What a token group stands for: its name, label value, colour and SNOMED code."""

import colorsys
from dataclasses import dataclass

BACKGROUND = "background"
Code = tuple[str, str]  # SNOMED CT value and meaning
Colour = tuple[int, int, int]

_KIDNEY = ("64033007", "Kidney")
_STANDARD: dict[str, tuple[Colour, Code, Code | None]] = {
    "liver": ((221, 130, 101), ("10200004", "Liver"), None),
    "right_kidney": ((185, 102, 83), _KIDNEY, ("24028007", "Right")),
    "left_kidney": ((185, 102, 83), _KIDNEY, ("7771000", "Left")),
    "kidneys": ((185, 102, 83), _KIDNEY, None),
    "spleen": ((157, 108, 162), ("78961009", "Spleen"), None),
    "pancreas": ((249, 180, 111), ("15776009", "Pancreas"), None),
}


@dataclass(frozen=True)
class Organ:
    name: str  # as typed on the command line: "left_kidney"
    label: int  # its value in a mask; 0 is the background

    @property
    def title(self) -> str:
        """The name as people read it: "left kidney"."""
        return self.name.replace("_", " ")

    @property
    def single(self) -> bool:
        """Known to be one piece. Other groups may be pairs, or ribs."""
        return self.name in _STANDARD and self.name != "kidneys"

    @property
    def colour(self) -> Colour:
        """Slicer's colour for the organ, or one spread round the colour wheel by label."""
        if self.name in _STANDARD:
            return _STANDARD[self.name][0]
        red, green, blue = colorsys.hsv_to_rgb(self.label * 0.618 % 1, 0.55 if self.label else 0, 0.8)
        return round(255 * red), round(255 * green), round(255 * blue)

    @property
    def code(self) -> Code:
        return _STANDARD[self.name][1] if self.name in _STANDARD else ("85756007", "Tissue")

    @property
    def side(self) -> Code | None:
        return _STANDARD[self.name][2] if self.name in _STANDARD else None

    @property
    def terminology(self) -> str:
        """The entry that Slicer keeps with a segment."""
        kind, side = ("SCT^" + "^".join(code) if code else "^^" for code in (self.code, self.side))
        category = "123037004^Anatomical Structure" if self.name in _STANDARD else "85756007^Tissue"
        return (
            f"Segmentation category and type - 3D Slicer General Anatomy list~SCT^{category}~{kind}~{side}"
            "~Anatomic codes - DICOM master list~^^~^^"
        )
