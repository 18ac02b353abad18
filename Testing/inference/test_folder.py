import json
import shutil

import pytest

from OWTEngine import InputError, segment
from OWTEngine.inference import folder
from OWTEngine.inference.folder import BUNDLED, describe


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(BUNDLED / "ct", tmp_path / "my model")


def test_organs_are_named_as_people_type_them():
    names = [organ.name for organ in describe("ct").select("Spleen, Left Kidney,kidneys")]
    assert names == ["right_kidney", "left_kidney", "spleen"]


def renamed(copy, organs, version):
    """The model in ``copy`` with other organs, as that version of the format describes it."""
    entries = json.loads((copy / "model.json").read_text()) | {"organs": organs}
    for key in ("version", "field_mm"):
        entries.pop(key, None)
    if version == 1:
        (copy / "model.json").write_text(json.dumps({"version": 1, **entries}))
    else:
        folder.write_description(copy, entries)
    return describe(copy)


def test_pairs_and_british_spelling_are_understood(copy):
    model = renamed(copy, ["liver", "esophagus", "right_adrenal", "left_adrenal"], folder.VERSION)
    assert [organ.label for organ in model.select("adrenals, Oesophagus")] == [2, 3, 4]
    with pytest.raises(InputError, match="has no organ 'kidneys'"):
        model.select("kidneys")


def test_a_model_keeps_the_search_fields_that_its_libraries_were_made_with(copy):
    assert renamed(copy, ["spleen", "gallbladder"], 1).field_mm == {"spleen": 220, "gallbladder": 280}
    assert renamed(copy, ["spleen", "gallbladder"], 2).field_mm == {"spleen": 220, "gallbladder": 130}


def test_the_labels_of_the_training_data_come_from_the_preset(copy):
    (copy / "preset.toml").write_text("[organs]\nkidneys = [2, 3]")
    assert describe(copy).trained_labels() == {"kidneys": [2, 3]}
    (copy / "preset.toml").write_text("[organs")
    with pytest.raises(InputError, match="is damaged"):
        describe(copy).trained_labels()
    (copy / "preset.toml").unlink()
    assert describe(copy).trained_labels() == {}


def test_a_copy_has_the_same_hash_whatever_its_line_endings(copy):
    (copy / "model.json").write_bytes((copy / "model.json").read_bytes().replace(b"\n", b"\r\n"))
    assert describe(copy).hash == describe("ct").hash


@pytest.mark.parametrize("name", ["model.json", "encoder.onnx", "decoder.onnx"])
def test_a_damaged_model_is_refused(copy, chest, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-40])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        segment(chest, model=copy)


def test_a_newer_model_is_refused(copy):
    (copy / "model.json").write_text(json.dumps({"version": folder.VERSION + 1}))
    with pytest.raises(InputError, match="newer"):
        describe(copy)


def test_a_retired_decoder_still_opens_its_tokens(chest_case, tmp_path, monkeypatch):
    retired = tmp_path / "retired" / "first"
    retired.mkdir(parents=True)
    for name in ("model.json", "decoder.onnx"):
        shutil.copy(BUNDLED / "ct" / name, retired)
    monkeypatch.setattr(folder, "BUNDLED", tmp_path)
    assert (segment(chest_case.tokens).mask.voxels == segment(chest_case).mask.voxels).all()


@pytest.mark.parametrize("name", ["ct", "mr"])
def test_a_bundled_model_is_small_and_has_a_card(name):
    assert sum(path.stat().st_size for path in (BUNDLED / name).iterdir()) <= 10e6
    assert "research use only" in (BUNDLED / name / "card.md").read_text("utf-8").lower()
