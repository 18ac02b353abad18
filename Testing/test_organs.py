import json

from OWTEngine.organs import ORGANS, OTHER, PAIRS, TABLE, Organ
from Testing.shared import DATA, needs_data


@needs_data
def test_names_and_labels_are_those_of_the_training_data():
    labels = json.loads((DATA / "ct/train/dataset.json").read_text())["labels"]
    assert {"background": 0} | {organ.name: organ.label for organ in ORGANS} == labels | {"liver_lesions": 14}


def test_no_two_organs_are_exported_alike_and_none_as_tissue():
    entries = {organ.terminology for organ in ORGANS}
    assert len(entries) == len(TABLE)
    assert not any("Tissue" in entry for entry in entries)


def test_an_entry_has_category_type_and_side():
    assert Organ("left_adrenal", 1).terminology.split("~")[1:4] == [
        "SCT^123037004^Anatomical Structure",
        "SCT^23451007^Adrenal gland",
        "SCT^7771000^Left",
    ]
    assert "~SCT^49755003^Morphologically Altered Structure~SCT^4147007^Mass~^^~" in ORGANS[-1].terminology


def test_a_pair_as_one_group_has_its_organs_code_and_no_side():
    assert PAIRS["adrenals"] == ("right_adrenal", "left_adrenal")
    kidneys = Organ("kidneys", 2)
    assert (kidneys.code[1], kidneys.side, kidneys.single) == ("Kidney", None, False)


def test_any_other_name_is_tissue_with_a_colour_of_its_own():
    bone = Organ("bone", 1)
    assert "~SCT^85756007^Tissue~SCT^85756007^Tissue~^^~" in bone.terminology
    assert bone.facts.family == OTHER
    assert bone.colour != Organ("bone", 2).colour
