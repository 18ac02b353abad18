import shutil

import numpy as np
import pytest
import SimpleITK
import slicer

import OWTEngine
from OWTEngine.scans.visit import patient_key
from OWTEngine.search.indexing import index
from OWTEngine.search.library import Library
from Testing.released.relocate import copy_stored
from Testing.slicer.app_standin import layout_manager, read_scene, scene
from Testing.slicer.user import cells, mark, pixels, position, shown, visible_views


@pytest.fixture(scope="module")
def archive(abdomen, tmp_path_factory):
    """The scan itself, a copy that is a little smaller and lay elsewhere, and one that is much smaller."""
    folder, scan = tmp_path_factory.mktemp("archive"), SimpleITK.ReadImage(abdomen)
    shutil.copy(abdomen, folder / "itself.nrrd")
    for name, scale in (("near", 0.96), ("far", 0.8)):
        other = scan + 10
        other.SetSpacing([scale * step for step in scan.GetSpacing()])
        other.SetOrigin((50, 60, 700))
        SimpleITK.WriteImage(other, folder / f"{name}.nii.gz")
    (folder / "broken.nii").write_bytes(b"not a scan")
    return folder


def test_a_library_is_built_with_progress_and_carries_on_after_cancel(user, archive, tmp_path, scratch):
    section, worker = user.panel.searching, user.logic.similar.indexing.worker
    assert "Choose a library first" in section.add.toolTip
    user.click(section.choose, archive)
    assert "is not a library" in user.panel.error.text and not section.library.text
    user.click(section.choose, tmp_path / "library")
    user.click(section.add, archive, wait=False)
    user.until(lambda: worker.process)
    process = worker.process
    scene.Clear(0)  # the library has nothing to do with the scene
    user.until(lambda: section.progress.bar.value >= 2 or not user.logic.busy)
    assert section.progress.bar.maximum == 4 and "of 4" in section.progress.text.text
    user.click(section.progress.cancel)
    assert process.poll() is not None and not list(scratch.iterdir())
    kept = len(Library(tmp_path / "library"))
    assert kept >= 1

    user.click(section.add, archive)
    assert section.status.text.startswith(f"{3 - kept} added, {kept} already there, 1 unreadable.")
    assert "broken.nii" in section.status.text
    assert worker.process is None and len(Library(tmp_path / "library")) == 3


def test_find_open_blend_and_a_moved_file(user, volume, abdomen, archive, tmp_path):
    scans = shutil.copytree(archive, tmp_path / "scans")
    index(tmp_path / "library", [scans])
    library, section, usual = Library(tmp_path / "library"), user.panel.searching, visible_views()
    library.set_notes({entry.id: "<i>cirrhosis</i> & more" for entry in library.entries()})
    user.click(section.choose, tmp_path / "library")
    assert section.status.text == "Cases in the library: 3." and "Tick" in section.find.toolTip
    user.view("scan")
    user.tick("liver", "background")
    segments = user.segment().GetDisplayNode()

    user.click(section.aspects["lesions"])
    user.click(section.find)
    answer = library.answer(abdomen, "liver", by="shape,tissue")
    expected = answer.matches
    assert [match.entry.name for match in expected] == ["near.nii.gz", "far.nii.gz"]
    for row, match in zip(cells(section.table), expected, strict=True):
        assert row[3] == f"#{match.entry.id} {match.entry.name}\n<i>cirrhosis</i> & more"
        assert (row[1], row[2].split()) == (f"{match.distance:.3f}", match.why.replace(", ", " ").split())
    assert section.found.query.text == f"This liver: {answer.query[0].why}."
    thumbnail = section.table.cellWidget(0, 0).grab().toImage()
    assert thumbnail.pixelColor(3, 20).red() == 0 < thumbnail.pixelColor(28, thumbnail.height() // 2).red() < 200

    assert not section.weight.enabled
    layout = layout_manager.layoutLogic().GetLayoutNode()
    layout.AddMaximizedViewNode(usual[0])
    user.click_row(section.table, 1)
    assert not layout.GetNumberOfMaximizedViewNodes()
    assert [view.GetLayoutName() for view in visible_views()] == ["OWTScan", "OWTBlend", "OWTMatch"]
    match, centre = shown("OWTMatch"), [0.0] * 3
    assert shown("OWTScan") is volume and "ANOTHER CASE" in mark("OWTMatch") and "MODEL" not in mark("OWTMatch")
    assert np.array_equal(slicer.util.arrayFromVolume(match), OWTEngine.read_scan(scans / "far.nii.gz").voxels)
    match.TransformPointToWorld(expected[1].parts[0].centre_ras, centre)
    assert np.allclose(position("OWTMatch"), centre) and np.allclose(position("OWTScan"), centre)
    assert np.allclose(centre, user.logic.measurements[0]["centre_ras"], atol=5)
    assert [segments.IsDisplayableInView(view.GetID()) for view in visible_views()] == [True, False, False]
    assert user.panel.inputs.volume.count == 1

    assert section.note.text == "<i>cirrhosis</i> & more"
    section.note.text = "Steatosis"
    user.click(section.save_note)
    assert cells(section.table)[1][3].splitlines()[1] == library.entry(expected[1].entry.id).note == "Steatosis"

    assert "MODEL-GENERATED" in mark("OWTBlend")
    areas = []
    for weight in (0, 51, 100):
        user.slide(section.weight, weight)
        areas.append(np.count_nonzero(pixels("OWTBlend")))
    assert areas[0] > areas[1] > areas[2] > 0.5 * areas[0]

    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    (scans / "near.nii.gz").rename(tmp_path / "elsewhere.nii.gz")
    user.click(section.find)
    assert "(moved)" in cells(section.table)[0][3]
    user.click_row(section.table, 0, 2)
    assert "MODEL-GENERATED" in mark("OWTMatch") and "moved" in section.status.text
    assert np.count_nonzero(pixels("OWTMatch")) > 5000

    user.click(section.close)
    assert visible_views() == usual and not segments.GetNumberOfViewNodeIDs()
    assert slicer.util.getNodesByClass("vtkMRMLVolumeNode") == [volume]

    scene.Clear(0)
    user.idle()
    assert not section.table.visible and section.library.text == "library"
    read_scene(tmp_path / "scene.mrb")
    user.idle()
    assert [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLVolumeNode")] == ["abdomen"]
    assert visible_views() == usual


def test_with_every_organ_ticked_a_case_that_lacks_one_is_found_and_opens(user, volume, archive, tmp_path):
    index(tmp_path / "library", [archive / "near.nii.gz"])
    with Library(tmp_path / "library").store.transaction(write=True) as database:
        database.execute("DELETE FROM organs WHERE organ = 'spleen'")
    section = user.panel.searching
    user.click(section.choose, tmp_path / "library")
    user.click(user.panel.groups.all)
    user.click(section.find)
    assert "lacks" in cells(section.table)[0][1] and "spleen" in section.table.item(0, 1).toolTip()
    user.click_row(section.table, 0)
    assert mark("OWTMatch") == "ANOTHER CASE (#1)"


def test_aspects_filters_and_the_patients_own_scans(user, volume, archive, tmp_path):
    index(tmp_path / "library", [archive / "near.nii.gz", archive / "far.nii.gz"])
    with Library(tmp_path / "library").store.transaction(write=True) as database:
        database.set_patient(1, patient_key("MRN1"))
        database.set_note(1, "Earlier visit")
    hierarchy = scene.GetSubjectHierarchyNode()
    patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Patient")
    hierarchy.SetItemAttribute(patient, "DICOM.PatientID", "MRN1")
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(volume), hierarchy.CreateStudyItem(patient, "Study"))
    section = user.panel.searching
    user.click(section.choose, tmp_path / "library")
    user.tick("spleen")
    assert not section.aspects["lesions"].enabled
    user.click(section.aspects["shape"])
    user.click(section.find)
    assert section.status.text == "Nearest cases: spleen, by tissue."
    assert [row[3][:2] for table in (section.table, section.found.own_table) for row in cells(table)] == ["#2", "#1"]
    assert section.table.rowCount == 1
    user.click_row(section.found.own_table, 0)
    assert mark("OWTMatch") == "ANOTHER SCAN OF THIS PATIENT (#1)"

    section.where.text = "earlier"
    user.click(section.find)
    assert section.status.text == "No other case passes the filters." and section.found.own_table.rowCount == 1
    user.click(section.aspects["tissue"])
    assert "Tick shape" in section.find.toolTip


def test_an_old_library_says_what_it_lacks_and_is_rebuilt(user, volume, tmp_path):
    stored = copy_stored(tmp_path / "stored")
    Library(stored / "library").remove([2, 3, 4, 5])
    section = user.panel.searching
    user.click(section.choose, stored / "library")
    user.tick("stomach")
    assert not section.rebuild.visible
    user.click(section.find)
    assert "has no stomach" in section.outdated.text and not user.panel.error.text
    user.click(section.rebuild)
    assert section.status.text.startswith("Rebuilt. Cases in the library: 1.") and not section.rebuild.visible
    assert "has replaced your own" in section.status.text
    assert Library(stored / "library").model("CT").description.lesions
