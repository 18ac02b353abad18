import csv
import json

import numpy as np
import pytest
import slicer
import vtk

import OWTEngine
from OWTEngine.cli import main
from OWTEngine.inference.folder import describe
from Testing.slicer.app_standin import layout_manager, module
from Testing.slicer.user import cells, labels, names, pixels, position, put_under, shown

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
        assert segment.GetRepresentation("Closed surface").GetNumberOfCells() > 100
    assert node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole()) is volume
    assert node.GetDisplayNode().GetVisibility3D() and layout_manager.resets > resets

    table = user.panel.segmenting.table
    for organ, row, texts in zip(ORGANS, rows, cells(table), strict=True):
        assert (texts[0], texts[4]) == (organ.title, row["mark"])
        assert ("not found" in user.panel.groups.boxes[organ.name].text) != row["found"]
    liver = cells(table)[0]
    numbers = [rows[0][key] for key in ("volume_ml", "mean_intensity", "length_mm")]
    assert [float(text.split()[0]) for text in liver[1:4]] == pytest.approx(numbers, abs=0.5)
    assert liver[5] == "bottom"

    user.click_row(table, 3)
    assert all(np.allclose(position(view), rows[3]["centre_ras"]) for view in ("Red", "Green", "Yellow"))

    user.click(user.panel.segmenting.export, "")
    user.click(user.panel.segmenting.export, abdomen / "organs.csv")
    assert user.panel.error.text.startswith("Cannot write")
    user.click(user.panel.segmenting.export, tmp_path / "organs.csv")
    with (tmp_path / "organs.csv").open(encoding="utf-8-sig") as file:
        written = list(csv.DictReader(file))
    assert [float(row["volume_ml"]) for row in written] == [row["volume_ml"] for row in rows]
    assert written[0]["cut_off"] == "bottom" and written[0]["model"] == describe("ct").name


def test_threshold_previews_and_the_indirect_mask(user, volume, abdomen, tmp_path):
    section = user.panel.segmenting
    user.tick("liver")
    user.slide(section.threshold, 20)
    loose = preview_size()
    user.slide(section.threshold, 80)
    assert 0 < preview_size() < loose and section.value.text == "0.80"
    assert user.logic.segmentation is None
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


def test_a_slight_transform_moves_the_results_and_changes_nothing_else(user, volume, expected):
    cos, sin = np.cos(0.1), np.sin(0.1)
    matrix = np.array([[cos, -sin, 0, 30], [sin, cos, 0, -20], [0, 0, 1, 100], [0, 0, 0, 1]])
    user.click(user.panel.groups.all)
    transform = put_under(volume, matrix)
    user.until(lambda: shown().GetParentTransformNode() is transform)
    node = user.segment()
    assert node.GetParentTransformNode() is transform
    assert np.array_equal(labels(node, volume, ORGANS), expected.mask.voxels)
    user.click_row(user.panel.segmenting.table, 0)
    assert np.allclose(position(), (matrix @ [*expected.measurements[0].centre_ras, 1])[:3])


@pytest.mark.parametrize("warped", [False, True])
def test_a_transform_that_puts_the_patient_right_is_obeyed(user, abdomen, expected, warped):
    scan, flip = OWTEngine.read_scan(abdomen), np.diag([-1.0, 1, -1, 1])
    volume = user.add(scan.voxels, flip @ scan.affine, "head first by mistake")
    transform = put_under(volume, flip)
    if warped:
        spline, points = vtk.vtkThinPlateSplineTransform(), vtk.vtkPoints()
        for corner in scan.grid.corners():
            points.InsertNextPoint(corner)
        spline.SetSourceLandmarks(points)
        spline.SetTargetLandmarks(points)
        spline.SetBasisToR()
        warp = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
        warp.SetAndObserveTransformToParent(spline)
        transform.SetAndObserveTransformNodeID(warp.GetID())
    user.until(lambda: "transform" in user.panel.inputs.notes.text)
    user.click(user.panel.groups.all)
    node = user.segment()
    assert np.mean(labels(node, volume, ORGANS) != expected.mask.voxels) < 1e-4
    assert cells(user.panel.segmenting.table)[0][5] == "bottom"
    user.click_row(user.panel.segmenting.table, 0)
    assert np.allclose(position(), expected.measurements[0].centre_ras, atol=0.2)
    assert 140 > np.median(pixels()[190:210, 190:210]) > 80  # the liver is drawn where the views now look


def test_a_scan_without_organs_gives_none(user, chest, tmp_path):
    volume = user.add(chest.voxels[-8:].clip(max=-100), chest.affine, "fat and air")
    user.click(user.panel.groups.all)
    assert names(user.segment()) == []
    assert [row[4] for row in cells(user.panel.segmenting.table)] == ["not found"] * len(ORGANS)
    assert "Not found: liver" in user.panel.report.text
    user.click_row(user.panel.segmenting.table, 0)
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
