"""One of the paper's models in the panel. Its graphs would need torch, so two functions stand in for them."""

import json

import numpy as np

from OWTEngine.inference.folder import describe
from Testing.slicer.user import cells, pixels, position

# The liver's tokens are the image within a block of the lowest slices, and the background's are the rest.
GRAPHS = """
import os, sys
sys.path.append(os.getcwd())
import numpy as np
from OWTEngine.inference.paper import PaperCodec
from OWTEngine.inference.layers import Layer
from OWTEngine.tokens.groups import TokenGroup

def encode(self, image):
    liver = np.zeros_like(image)
    liver[2:10, 60:100, 40:80] = 0.5
    box = tuple(slice(0, size) for size in image.shape)
    return {"background": TokenGroup.quantize(box, image * (liver == 0)), "liver": TokenGroup.quantize(box, liver)}

def draw(self, *groups):
    picture = sum(group.values for group in groups)
    return Layer(groups[0].box, picture, picture)

PaperCodec.encode, PaperCodec._draw = encode, draw
"""


def test_a_tick_goes_to_the_organ_and_an_edit_stops_nothing(user, volume, tmp_path, in_worker):
    bundled = describe("ct").folder
    in_worker("sitecustomize", GRAPHS)
    entries = json.loads((bundled / "model.json").read_text())
    entries |= {"codec": "paper", "organs": ["liver"], "unmeasured": [], "nested": {}}
    entries["thresholds"] = {"draw": 0.02, "direct": 0.15, "indirect": 0.15}
    (tmp_path / "model.json").write_text(json.dumps(entries))
    user.click(user.panel.inputs.add, tmp_path)
    assert "takes no outline" in user.panel.inputs.notes.text

    middle = position()[2]
    user.tick("liver")
    assert position()[2] < middle - 30 and pixels().any()

    user.segment()
    liver = user.voxels("liver")
    liver[:, :, : int(np.median(np.argwhere(liver)[:, 2]))] = False
    user.paint("liver", liver)
    assert cells(user.panel.results.table)[0][4] == "edited"
    user.tick("background")
    assert not user.panel.error.text and pixels().mean() > 20
