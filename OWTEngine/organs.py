"""The organ table: all that is known of an organ from its name. Light enough for the panel's own process."""

import colorsys
from dataclasses import dataclass, field, replace

BACKGROUND = "background"
type Code = tuple[str, str]  # SNOMED CT value and meaning
type Colour = tuple[int, int, int]

SOLID, DIGESTIVE, VESSELS, OTHER = FAMILIES = ("Solid organs", "Digestive tract", "Vessels", "Other")
SPELLINGS = {"oesophagus": "esophagus"}

_STRUCTURE = ("123037004", "Anatomical Structure")
_ALTERED = ("49755003", "Morphologically Altered Structure")
_TISSUE = ("85756007", "Tissue")
_SIDES = {"right": ("24028007", "Right"), "left": ("7771000", "Left")}


@dataclass(frozen=True)
class Facts:
    """One row of the table. The defaults are those of a name that it lacks."""

    label: int | None = None  # in the bundled models' masks
    colour: Colour | None = None
    code: Code = _TISSUE
    family: str = OTHER  # the heading under which the panel lists it
    usual_ml: float | None = None  # an adult's: the median of the BTCV training labels, rounded
    least_ml: float = 0.0  # a whole organ of an adult that is smaller is not believed
    field_mm: float = 280.0  # the side of a cube that holds it, for search and thumbnails
    category: Code = _STRUCTURE
    pair: str | None = None  # the name of both sides together
    part_of: str | None = None  # the organ whose mask and volume include it
    tube: bool = False  # runs on beyond the abdomen, so that its volume depends on how far it is followed
    single: bool = True  # one compact piece, so that a piece far from the rest is a mistake


_KIDNEY = ("64033007", "Kidney")
_ADRENAL = ("23451007", "Adrenal gland")
_VEIN_BLUE = (0, 151, 206)

# Colours and codes are from Slicer's General Anatomy list. It lacks the two veins, which get its colour for "vein".
TABLE = {
    "liver": Facts(1, (221, 130, 101), ("10200004", "Liver"), SOLID, 1600, 200, 280),
    "right_kidney": Facts(2, (185, 102, 83), _KIDNEY, SOLID, 150, 15, 150, pair="kidneys"),
    "left_kidney": Facts(3, (185, 102, 83), _KIDNEY, SOLID, 150, 15, 150, pair="kidneys"),
    "spleen": Facts(4, (157, 108, 162), ("78961009", "Spleen"), SOLID, 210, 15, 220),
    "pancreas": Facts(5, (249, 180, 111), ("15776009", "Pancreas"), SOLID, 85, 8, 200),
    "aorta": Facts(6, (224, 97, 76), ("15825003", "Aorta"), VESSELS, 80, 5, 280, tube=True, single=False),
    "gallbladder": Facts(7, (139, 150, 98), ("28231008", "Gallbladder"), DIGESTIVE, 22, 1, 130),
    "stomach": Facts(8, (216, 132, 105), ("69695003", "Stomach"), DIGESTIVE, 380, 20, 280),
    "esophagus": Facts(9, (211, 171, 143), ("32849002", "Esophagus"), DIGESTIVE, 14, 1, 200, tube=True, single=False),
    "inferior_vena_cava": Facts(
        10, _VEIN_BLUE, ("64131007", "Inferior vena cava"), VESSELS, 80, 5, 280, tube=True, single=False
    ),
    "portal_vein": Facts(11, _VEIN_BLUE, ("32764006", "Portal vein"), VESSELS, 26, 2, 240, single=False),
    "right_adrenal": Facts(12, (249, 186, 150), _ADRENAL, SOLID, 4, 0.4, 90, pair="adrenals"),
    "left_adrenal": Facts(13, (249, 186, 150), _ADRENAL, SOLID, 5, 0.4, 90, pair="adrenals"),
    "liver_lesions": Facts(
        14, (144, 238, 144), ("4147007", "Mass"), SOLID, category=_ALTERED, part_of="liver", single=False
    ),
}
PAIRS = {  # each pair's two sides
    pair: tuple(name for name in TABLE if TABLE[name].pair == pair) for row in TABLE.values() if (pair := row.pair)
}


@dataclass(frozen=True)
class Organ:
    """What a token group stands for. A user's model may have any name, and gives the labels in its own order."""

    name: str  # as typed on the command line: "left_kidney"
    label: int  # its value in a mask; 0 is the background
    within: tuple[str, ...] = field(default=(), compare=False)  # for a model's lesion group, the names of its organs

    @property
    def facts(self) -> Facts:
        """Its row of the table. A model may also hold both sides of a pair as one group."""
        if self.within and self.name not in TABLE:
            whole = next((pair for pair, sides in PAIRS.items() if set(sides) == set(self.within)), self.within[0])
            return replace(TABLE["liver_lesions"], label=None, colour=None, family=OTHER, part_of=whole)
        if self.name in PAIRS:
            side = TABLE[PAIRS[self.name][0]]
            return Facts(colour=side.colour, code=side.code, family=side.family, single=False)
        return TABLE.get(SPELLINGS.get(self.name, self.name), Facts(category=_TISSUE, single=False))

    @property
    def hosts(self) -> tuple[str, ...]:
        """For lesions, the names of the organs that they can be part of."""
        return self.within or tuple(filter(None, [self.facts.part_of]))

    @property
    def title(self) -> str:
        """The name as people read it: "left kidney"."""
        return self.name.replace("_", " ")

    @property
    def single(self) -> bool:
        return self.facts.single

    @property
    def colour(self) -> Colour:
        """Slicer's colour for the organ, or one spread round the colour wheel by label."""
        if colour := self.facts.colour:
            return colour
        red, green, blue = colorsys.hsv_to_rgb(self.label * 0.618 % 1, 0.55 if self.label else 0, 0.8)
        return round(255 * red), round(255 * green), round(255 * blue)

    @property
    def code(self) -> Code:
        return self.facts.code

    @property
    def side(self) -> Code | None:
        return _SIDES[self.name.partition("_")[0]] if self.facts.pair else None

    @property
    def terminology(self) -> str:
        """The entry that Slicer keeps with a segment."""
        codes = ("SCT^" + "^".join(code) if code else "^^" for code in (self.facts.category, self.code, self.side))
        return (
            f"Segmentation category and type - 3D Slicer General Anatomy list~{'~'.join(codes)}"
            "~Anatomic codes - DICOM master list~^^~^^"
        )


ORGANS = tuple(Organ(name, row.label) for name, row in TABLE.items() if row.label)  # with the bundled models' labels
