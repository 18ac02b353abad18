"""The checkboxes, for models of any organs."""

import json

from OWTEngine.inference.folder import describe
from OWTEngine.organs import ORGANS
from Testing.slicer.app_standin import qt

THIRTEEN = [organ.name for organ in ORGANS[:13]]


def use_model(user, folder, organs):
    """A description alone will do, as long as the scan is on screen and nothing is drawn."""
    entries = json.loads((describe("ct").folder / "model.json").read_text())
    folder.mkdir()
    (folder / "model.json").write_text(json.dumps(entries | {"organs": organs, "unmeasured": [], "nested": {}}))
    user.click(user.panel.inputs.add, folder)
    user.view("scan")
    return user.panel.groups


def ticked(user):
    return {group.name for group in user.logic.current.ticked}


def test_thirteen_organs_stand_in_families_of_which_the_first_is_unfolded(user, volume, tmp_path):
    groups = use_model(user, tmp_path / "thirteen", THIRTEEN)
    solid, _, vessels = groups.families.values()
    assert sorted(name for family in groups.families.values() for name in family.names) == sorted(THIRTEEN)
    assert [name for name, box in groups.boxes.items() if box.visible] == [*solid.names, "background"]
    assert groups.boxes["right_adrenal"].y == groups.boxes["left_adrenal"].y

    user.click(vessels.box)
    assert ticked(user) == {"aorta", "inferior_vena_cava", "portal_vein"}
    assert vessels.box.text == "Vessels (3 of 3)" and vessels.box.checkState() == qt.Qt.Checked
    user.tick("aorta", "liver")
    assert vessels.box.text == "Vessels (2 of 3)" and vessels.box.checkState() == qt.Qt.PartiallyChecked
    user.click(vessels.box)
    assert ticked(user) == {"liver", *vessels.names}
    user.click(vessels.box)
    assert ticked(user) == {"liver"} and vessels.box.checkState() == qt.Qt.Unchecked
    user.click(vessels.fold)
    assert not groups.boxes["aorta"].visible
    user.click(groups.all)
    assert ticked(user) == {"background", *THIRTEEN}

    user.logic.current.corners = {}  # no organ was found, so every text is at its longest
    user.tick("aorta", "stomach")
    user.idle()
    assert "not found" in groups.boxes["inferior_vena_cava"].text and user.panel.widget.minimumSizeHint.width() <= 430


def test_any_other_model(user, volume, tmp_path):
    groups = use_model(user, tmp_path / "mixed", ["rib", "liver", "kidneys", "liver_lesions"])
    assert [family.names for family in groups.families.values()] == [["liver", "liver_lesions", "kidneys"], ["rib"]]

    groups = use_model(user, tmp_path / "bones", ["rib", "hip"])
    assert all(box.visible for box in groups.boxes.values()) and not groups.families["Other"].heading.visible
    user.tick("hip")
    assert ticked(user) == {"hip"}
