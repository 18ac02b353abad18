import json
import shutil

import pytest

from OWTEngine import InputError, segment
from OWTEngine.inference import folder
from OWTEngine.inference.folder import BUNDLED, bundled_names, describe, find_by_hash


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(BUNDLED / "ct", tmp_path / "my model")


def test_organs_are_named_as_people_type_them():
    names = [organ.name for organ in describe("ct").select("Spleen, Left Kidney,kidneys")]
    assert names == ["right_kidney", "left_kidney", "spleen"]


def test_a_copy_has_the_same_hash_whatever_its_line_endings(copy):
    (copy / "model.json").write_bytes((copy / "model.json").read_bytes().replace(b"\n", b"\r\n"))
    assert describe(copy).hash == describe("ct").hash


@pytest.mark.parametrize("name", ["model.json", "encoder.onnx", "decoder.onnx"])
def test_a_damaged_model_is_refused(copy, chest, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-40])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        segment(chest, model=copy)


def test_a_newer_model_is_refused(copy):
    (copy / "model.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="newer"):
        describe(copy)


def test_a_retired_decoder_still_opens_its_tokens(chest_case, tmp_path, monkeypatch):
    retired = tmp_path / "retired" / "first"
    retired.mkdir(parents=True)
    for name in ("model.json", "decoder.onnx"):
        shutil.copy(BUNDLED / "ct" / name, retired)
    monkeypatch.setattr(folder, "BUNDLED", tmp_path)
    assert (segment(chest_case.tokens).mask.voxels == segment(chest_case).mask.voxels).all()


def test_every_released_model_can_still_decode():
    released = {line.split()[0] for line in (BUNDLED / "released.txt").read_text().splitlines() if line[0] != "#"}
    assert {describe(name).hash for name in bundled_names()} <= released
    assert all((find_by_hash(content).folder / "decoder.onnx").is_file() for content in released)


@pytest.mark.parametrize("name", ["ct", "mr"])
def test_a_bundled_model_is_small_and_has_a_card(name):
    assert sum(path.stat().st_size for path in (BUNDLED / name).iterdir()) <= 10e6
    assert "research use only" in (BUNDLED / name / "card.md").read_text("utf-8").lower()
