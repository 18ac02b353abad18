import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
import slicer

import OWTEngine
from OWTEngine.cli import main
from OWTEngine.inference.folder import describe
from Testing.slicer.app_standin import MODULE_FOLDER, layout_manager, module, scene
from Testing.slicer.user import User, cells, labels, names, position

ORGANS = describe("ct").organs


@pytest.fixture(scope="module")
def expected(abdomen):
    return OWTEngine.segment(abdomen)


def command(scan, folder, *options):
    assert main(["segment", str(scan), "-o", str(folder / "mask.nrrd"), *options]) == 0
    return OWTEngine.read_scan(folder / "mask.nrrd").voxels


def previews():
    return [node for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode") if node.GetHideFromEditors()]


def preview_size():
    return np.count_nonzero(slicer.util.arrayFromSegmentInternalBinaryLabelmap(previews()[0], "liver"))


def test_segments_and_table_equal_the_commands(user, volume, abdomen, tmp_path, capsys):
    resets = layout_manager.resets
    user.click(user.panel.groups.all)
    node = user.segment()
    assert np.array_equal(labels(node, volume, ORGANS), command(abdomen, tmp_path, "--json"))
    rows = json.loads(capsys.readouterr().out)["organs"]
    found = [organ for organ, row in zip(ORGANS, rows, strict=True) if row["found"]]
    assert names(node) == [organ.title for organ in found] and len(found) >= 2
    for organ in found:
        segment = node.GetSegmentation().GetSegment(organ.name)
        assert tuple(round(255 * channel) for channel in segment.GetColor()) == organ.colour
        assert segment.GetTerminology() == organ.terminology
        assert segment.GetRepresentation("Closed surface").GetNumberOfCells() > (100 if organ.name == "liver" else 0)
    assert node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole()) is volume
    assert node.GetDisplayNode().GetVisibility3D() and layout_manager.resets > resets

    table = user.panel.results.table
    for organ, row, texts in zip(ORGANS, rows, cells(table), strict=True):
        assert (texts[0], texts[4]) == (organ.title, row["mark"])
        assert ("not found" in user.panel.groups.boxes[organ.name].text) != row["found"]
    liver = cells(table)[0]
    numbers = [rows[0][key] for key in ("volume_ml", "mean_intensity", "length_mm")]
    assert [float(text.split()[0]) for text in liver[1:4]] == pytest.approx(numbers, abs=0.5)
    assert liver[5] == "bottom"

    last = ORGANS.index(found[-1])
    user.click_row(table, last)
    assert all(np.allclose(position(view), rows[last]["centre_ras"]) for view in ("Red", "Green", "Yellow"))

    user.click(user.panel.results.export, "")
    user.click(user.panel.results.export, abdomen / "organs.csv")
    assert user.panel.error.text.startswith("Cannot write")
    user.click(user.panel.results.export, tmp_path / "organs.csv")
    with (tmp_path / "organs.csv").open(encoding="utf-8-sig") as file:
        written = [row for row in csv.DictReader(file) if "lesion" not in row["organ"]]
    assert [float(row["volume_ml"]) for row in written] == [row["volume_ml"] for row in rows]
    assert written[0]["cut_off"] == "bottom" and written[0]["model"] == describe("ct").name


def test_threshold_previews_and_the_indirect_mask(user, volume, abdomen, tmp_path):
    section = user.panel.segmenting
    user.tick("liver")
    user.slide(section.threshold, 20)
    loose = preview_size()
    assert scene.GetSubjectHierarchyNode().GetItemByDataNode(previews()[0])  # or Slicer logs errors at each redraw
    user.slide(section.threshold, 80)
    assert 0 < preview_size() < loose and section.value.text == "0.80"
    assert user.logic.masks.segmentation is None
    user.tick("spleen")
    assert names(previews()[0]) == ["liver", "spleen"]

    options = "--organs", "liver,spleen"
    strict = labels(user.segment(), volume, ORGANS)
    assert not previews()
    assert np.array_equal(strict, command(abdomen, tmp_path, *options, "--threshold", "0.8"))

    assert section.advanced.collapsed
    user.choose(section.mask, section.mask.itemText(1))
    assert section.threshold.value == round(100 * describe("ct").thresholds["indirect"])
    node = user.segment()
    assert names(node) == ["liver", "spleen"]
    assert np.array_equal(labels(node, volume, ORGANS), command(abdomen, tmp_path, *options, "--mask", "indirect"))

    user.slide(section.threshold, 30)
    user.widget.exit()
    assert not previews()


def test_running_again_keeps_what_the_user_has_edited(user, volume):
    user.tick("liver", "spleen")
    node = user.segment()
    edited = slicer.util.arrayFromSegmentBinaryLabelmap(node, "liver", volume)
    edited[tuple(np.argwhere(edited)[np.count_nonzero(edited) // 2])] = 0
    slicer.util.updateSegmentBinaryLabelmapFromArray(edited, node, "liver", volume)
    node.GetSegmentation().AddEmptySegment("tumour", "tumour")
    node.GetSegmentation().CollapseBinaryLabelmaps(False)
    spleen = np.count_nonzero(slicer.util.arrayFromSegmentBinaryLabelmap(node, "spleen", volume))

    user.slide(user.panel.segmenting.threshold, 80)
    for _ in range(2):
        assert user.segment() is node
        assert sorted(names(node)) == ["liver", "liver (2)", "spleen", "tumour"]
    assert "Kept as you edited: liver" in user.panel.report.text
    assert np.array_equal(slicer.util.arrayFromSegmentBinaryLabelmap(node, "liver", volume), edited)
    assert 0 < np.count_nonzero(slicer.util.arrayFromSegmentBinaryLabelmap(node, "spleen", volume)) < spleen

    node.GetSegmentation().GetSegment("spleen").SetName("spleen, to keep")
    user.segment()
    assert {"spleen", "spleen, to keep"} <= set(names(node))


def test_the_workers_notes_and_reasons_are_shown_and_kept(user, volume, monkeypatch, tmp_path):
    worker = user.logic.jobs.worker
    call = worker.call
    note = "The patient lies prone, though the header says <supine>."

    def amended(method, **arguments):
        reply = yield from call(method, **arguments)
        if method == "open":
            reply["notes"] = (note, *reply["notes"])
        if method == "segment":
            del reply["outlines"]["spleen"]
            reply["rows"][1] |= {"found": False, "mark": "not found", "reason": "too doubtful to draw"}
            reply["rows"][0] |= {"cut_off": ["bottom"], "stops": ["top at S 132 mm"]}
        return reply

    monkeypatch.setattr(worker, "call", amended)
    assert not user.panel.inputs.scan_notes.visible
    user.tick("liver", "spleen")
    assert user.panel.inputs.scan_notes.visible and user.panel.inputs.scan_notes.text == note
    user.segment()
    assert cells(user.panel.results.table)[1][:2] == ["spleen", "not found: too doubtful to draw"]
    assert cells(user.panel.results.table)[0][-1] == "bottom, model's top at S 132 mm"
    user.logic.export(tmp_path / "organs.csv")
    assert all(text in (tmp_path / "organs.csv").read_text() for text in (note, "too doubtful", "top at S 132 mm"))
    user.quit()
    assert User().panel.inputs.scan_notes.text == note  # with no encoding, as after loading a scene


def test_a_scan_without_organs_gives_none(user, chest, tmp_path):
    volume = user.add(chest.voxels[-8:].clip(max=-100), chest.affine, "fat and air")
    user.click(user.panel.groups.all)
    assert names(user.segment()) == []
    assert [row[4] for row in cells(user.panel.results.table)] == ["not found"] * len(ORGANS)
    assert "Not found: liver" in user.panel.report.text
    user.click_row(user.panel.results.table, 0)
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb")) and volume.GetScene()


def test_the_logic_works_from_the_console_without_a_window(empty_scene, abdomen, expected, monkeypatch):
    monkeypatch.setattr(slicer.app, "layoutManager", lambda: None)
    volume = slicer.modules.volumes.logic().AddArchetypeVolume(str(abdomen), "abdomen", 0)
    logic = module.OWTSlicerLogic()
    assert np.array_equal(labels(logic.segment(volume), volume, ORGANS), expected.mask.voxels)
    assert logic.measurements[0]["volume_ml"] == expected.measurements[0].volume_ml
    picture = logic.reconstruct(volume, "liver,spleen")
    assert picture.GetName() == "MODEL-GENERATED reconstruction (liver, spleen)"
    for arguments, words in [
        ((volume, "heart"), "no organ 'heart'"),
        ((volume, "background"), "at least one organ"),
        ((volume, "liver", "", "direct", 2), "between 0 and 1"),
        ((picture,), "not a patient's scan"),
    ]:
        with pytest.raises(OWTEngine.InputError, match=words):
            logic.segment(*arguments)
    logic.close()


def test_the_guides_console_example(empty_scene, abdomen, tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (MODULE_FOLDER.parent / "docs/slicer.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    SimpleITK.WriteImage(SimpleITK.ReadImage(abdomen) + 10, "other.nrrd")
    OWTEngine.index("library", ["other.nrrd"])
    slicer.modules.volumes.logic().AddArchetypeVolume(str(abdomen), "CTChest", 0)
    console = {"slicer": slicer}
    exec(example, console)
    assert names(console["segmentation"])[0] == "liver"
    assert console["picture"].GetName() == "MODEL-GENERATED reconstruction (liver)"
    with Path("organs.csv").open(encoding="utf-8-sig") as file:
        assert [row["organ"] for row in csv.DictReader(file)] == ["liver", "right_kidney", "left_kidney"]
    measurements, matches = capsys.readouterr().out.splitlines()
    assert "volume_ml" in measurements and "other.nrrd" in matches


def test_a_large_segment_gets_a_coarser_surface_in_the_same_place(user, volume, monkeypatch):
    user.view("scan")
    user.tick("liver")
    surfaces = []
    for most in (2**30, 2**13):
        monkeypatch.setattr("OWTSlicerLib.labelmaps._MOST_SURFACE_VOXELS", most)
        surfaces.append(user.segment().GetSegmentation().GetSegment("liver").GetRepresentation("Closed surface"))
    fine, coarse = surfaces
    assert 0 < coarse.GetNumberOfCells() < fine.GetNumberOfCells() / 2
    assert np.allclose(coarse.GetBounds(), fine.GetBounds(), atol=15)
