"""Cases whose groups decode to drawn organs, so that no test hangs on the model's weights or waits for them."""

from types import SimpleNamespace

import numpy as np

from OWTEngine import Library, load_model
from OWTEngine.inference.case import Case
from OWTEngine.inference.layers import Layer
from OWTEngine.scans.scan import Grid, bounding_box
from OWTEngine.search.indexing import _describe
from OWTEngine.search.store import Store
from OWTEngine.tokens.groups import TokenGroup, Tokens

STEP = 4.0
ACROSS = np.arange(-150, 150, STEP)
LESION_PLACES = [(36, 0, -50), (-20, 0, -70), (0, 24, -20), (0, -24, -20)]


def patient(size=1.0, fat=0, blood=140, lesions=0, spleen=1.0, view=(-110, 110), gallbladder=True, shift=0, aorta=None):
    """``blood`` is the portal vein's HU, which the other organs follow. ``view`` runs from foot to head."""
    z, y, x = np.meshgrid(np.arange(*view, STEP), ACROSS, ACROSS, indexing="ij", sparse=True)
    affine = np.diag([-STEP, -STEP, STEP, 1])
    affine[0, 3] = shift

    def egg(centre, radii):
        radius = np.sqrt(sum(((axis - at) / r) ** 2 for axis, at, r in zip((z, y, x), centre, radii, strict=True)))
        return np.clip(0.5 + min(radii) / STEP * (1 - radius), 0, 1).astype(np.float32)

    liver_hu = 0.45 * blood + 35
    organs = {
        "liver": (egg((0, 0, -45), np.multiply((70, 55, 65), size)), liver_hu - fat),
        "spleen": (egg((0, 40, 70), np.multiply((40, 28, 22), spleen)), 0.7 * blood + 14),
        "aorta": (egg((0, 100, 0), (60, 11, 11)), aorta or blood),
        "portal_vein": (egg((0, -90, 30), (9, 9, 35)), blood),
    }
    if gallbladder:
        organs["gallbladder"] = (egg((0, -95, -50), (22, 14, 14)), 15)
    if lesions:
        balls = np.max([egg(place, (13, 13, 13)) for place in LESION_PLACES[:lesions]], 0)
        organs["liver_lesions"] = (balls, liver_hu - 50)

    layers = {}
    groups = {}
    for name, (occupancy, hu) in organs.items():
        if box := bounding_box(occupancy > 0.5, 3):
            groups[name] = TokenGroup(box, np.zeros(1, np.int16), 1)
            layers[groups[name]] = Layer(box, occupancy[box], np.full_like(occupancy[box], (hu + 125) / 400))
    real = load_model("ct")
    codec = SimpleNamespace(decode=lambda kept: [layers[group] for group in kept.values()], independent=True)
    model = SimpleNamespace(description=real.description, framing=real.framing, codec=codec)
    grid = Grid((z.size, y.size, x.size), affine)
    reasons = {} if lesions else {"liver_lesions": "no candidates"}
    return Case(model, Tokens(groups, grid, grid, (-125, 275), real.description.hash, reasons=reasons))


def library_of(folder, cases, keys=None):
    """``cases`` by their notes. ``keys`` gives some of them a patient."""
    store = Store(folder, create=True)
    description = load_model("ct").description
    with store.transaction(write=True) as database:
        store.files.copy_model(description)
        database.use_model("CT", description.hash)
        for note, case in cases.items():
            number = database.add_case(note, "CT")
            database.set_note(number, note)
            database.set_patient(number, (keys or {}).get(note))
            database.set_encoding(number, description.hash, _describe(case))
    return Library(folder)


def notes(matches):
    return [match.entry.note for match in matches]
