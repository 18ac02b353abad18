import json
import shutil

import numpy as np
import pytest
import slicer

import OWTEngine
from OWTEngine.inference.folder import describe
from Testing.shared import DATA, needs_data
from Testing.slicer.app_standin import qt
from Testing.slicer.user import User, labels, shown


def set_modality(volume, modality):
    """As the DICOM module does for a series that it loads."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(volume) or hierarchy.CreateItem(hierarchy.GetSceneItemID(), volume)
    hierarchy.SetItemAttribute(item, "DICOM.Modality", modality)


def test_an_empty_panel_says_why_each_control_is_off(user):
    controls = [
        w for kind in (qt.QAbstractButton, qt.QSlider, qt.QComboBox) for w in user.panel.widget.findChildren(kind)
    ]
    off = [widget for widget in controls if widget.visible and not widget.enabled]
    assert user.panel.segmenting.segment in off
    assert [widget.toolTip for widget in off if "first" not in widget.toolTip] == []
    assert user.panel.notice.visible and "Research use only" in user.panel.notice.text


def test_the_volume_on_screen_is_preselected_and_its_groups_are_listed(empty_scene, abdomen):
    load = slicer.modules.volumes.logic().AddArchetypeVolume
    _, second, _ = (load(str(abdomen), name, 0) for name in ("first", "second", "third"))
    slicer.util.addVolumeFromArray(np.ones((3, 3, 3), np.uint8), None, "labels", "vtkMRMLLabelMapVolumeNode")
    slicer.util.setSliceViewerLayers(second)
    user = User()
    inputs, model = user.panel.inputs, describe("ct")
    assert [inputs.volume.itemText(n) for n in range(inputs.volume.count)] == ["first", "second", "third"]
    assert inputs.volume.currentText == "second"
    assert model.name in inputs.model.currentText
    for group in model.groups:
        box = user.panel.groups.boxes[group.name]
        assert box.text == ("lesions" if group in model.lesions else group.title)  # which stands under its organ
        assert box.icon.pixmap(8, 8).toImage().pixelColor(4, 4).getRgb()[:3] == group.colour
    assert "Tick at least one organ" in user.panel.segmenting.segment.toolTip
    assert user.logic.jobs.worker.process is None

    user.choose(inputs.volume, "third")
    assert shown().GetName() == "third"
    shown().SetName("renamed")
    user.until(lambda: inputs.volume.currentText == "renamed")


def test_what_is_no_ct_or_mri_is_refused_in_a_sentence(user, volume):
    set_modality(volume, "PT")
    user.until(lambda: "PET" in user.panel.inputs.notes.text)
    assert not user.panel.groups.boxes
    assert "PET" in user.panel.segmenting.segment.toolTip and not user.panel.segmenting.segment.enabled

    user.add(slicer.util.arrayFromVolume(volume)[:1], np.eye(4), "one slice")
    user.tick("liver")
    assert "2D image" in user.panel.error.text
    assert shown().GetName() == "one slice" and user.panel.groups.views["scan"].checked


def test_the_dicom_modality_chooses_the_model(user, volume):
    set_modality(volume, "MR")
    user.until(lambda: describe("mr").name in user.panel.inputs.model.currentText)
    assert describe("mr").notice in user.panel.inputs.notes.text


@needs_data
def test_an_mri_is_known_by_its_values_and_segmented(user):
    path = min((DATA / "mr/train").glob("*_image.nii.gz"))
    volume = user.load(path, "mri")
    assert describe("mr").name in user.panel.inputs.model.currentText
    user.click(user.panel.groups.all)
    expected = OWTEngine.segment(path)
    assert expected.measurements[0].found
    segments = labels(user.segment(), volume, expected.organs)
    if np.linalg.det(expected.mask.affine) < 0:  # Slicer reverses the slices of a left-handed volume
        segments = segments[::-1]
    assert np.array_equal(segments, expected.mask.voxels)


def test_a_trained_model_can_be_added_and_is_remembered(user, volume, tmp_path):
    folder = shutil.copytree(describe("ct").folder, tmp_path / "run" / "model")
    entries = json.loads((folder / "model.json").read_text())
    entries |= {"name": "mine", "notice": "<b>Not</b> for sale.", "unmeasured": ["spleen"]}
    (folder / "model.json").write_text(json.dumps(entries))
    inputs = user.panel.inputs

    user.click(inputs.add, tmp_path)
    assert "is not a model" in user.panel.error.text
    user.click(inputs.add, tmp_path / "run")
    assert not user.panel.error.visible
    assert "<b>Not</b> for sale." in inputs.notes.text and inputs.notes.textFormat == qt.Qt.PlainText
    assert "not been measured for: spleen" in inputs.notes.text
    user.tick("liver")
    user.segment()
    assert user.logic.measurements[0]["model"] == "mine" and "mine" in user.panel.report.text
    title = inputs.model.currentText

    user.choose(inputs.model, "Bundled CT")
    assert user.logic.current.model.name == describe("ct").name and shown() is volume
    later = User()
    assert later.panel.inputs.model.findText(title) > 0


@pytest.mark.parametrize("kind", [np.float64, np.int32])
def test_any_voxel_type_gives_the_same_result(user, abdomen, kind):
    scan = OWTEngine.read_scan(abdomen)
    voxels = scan.voxels.astype(kind)
    voxels[0, 0, 0] = np.nan if kind is np.float64 else voxels.min()
    user.add(voxels, scan.affine)
    user.tick("liver")
    user.segment()
    expected = OWTEngine.segment(scan, "liver").measurements[0].volume_ml
    assert user.logic.measurements[0]["volume_ml"] == pytest.approx(expected, abs=1)
