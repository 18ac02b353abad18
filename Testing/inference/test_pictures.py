import numpy as np
from PIL import Image

from OWTEngine.inference.pictures import sheet


def test_captions_have_accents_greek_and_cyrillic():
    """A letter that the font lacks is drawn as the same box as any other that it lacks."""
    letters = "äßŁễµΩλЖї\U0010fffd"
    drawn = {np.array(sheet([[(letter, Image.new("RGB", (30, 1)))]])).tobytes() for letter in letters}
    assert len(drawn) == len(letters)
