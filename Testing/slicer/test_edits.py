"""A correction counts everywhere."""

from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK
import slicer

import OWTEngine
from OWTEngine.evaluation.metrics import dice
from OWTEngine.search.library import Library
from Testing.scans.dicom_writer import write_series
from Testing.slicer.app_standin import read_scene, scene
from Testing.slicer.user import User, as_scan, cells, names, picture_on, put_under, shown


def cut_liver(user):
    liver = user.voxels("liver")
    liver[:, :, : int(np.median(np.argwhere(liver)[:, 2]))] = False
    user.paint("liver", liver)
    return liver


def assert_measured(row, inside, scan):
    values = scan.voxels[inside].astype(float)
    expected = {
        "volume_ml": np.count_nonzero(inside) * scan.grid.voxel_ml,
        "mean_intensity": values.mean(),
        "median_intensity": np.median(values),
        "sd_intensity": values.std(ddof=1),
    }
    assert {key: float(row[key]) for key in expected} == pytest.approx(expected, abs=0.06)
    assert row["mark"] == "edited" and row["edited"] in (True, "True") and not row["quality"]


def test_the_table_the_csv_and_the_picture_follow_an_edit(user, volume, tmp_path):
    scan = as_scan(volume)
    user.tick("liver", "spleen")
    node = user.segment()
    table = user.panel.results.table
    before = cells(table)
    original = user.voxels("liver")
    drawing = picture_on(scan)
    node.GetSegmentation().GetSegment("spleen").SetName("renamed")
    node.GetSegmentation().CollapseBinaryLabelmaps(False)
    user.settle()
    assert cells(table) == before

    slicer.util.setSliceViewerLayers(background=volume)  # as Segment Editor does
    liver = cut_liver(user)
    assert shown() is volume
    row, spleen = [row for row in user.export(tmp_path / "organs.csv") if row["organ"] in ("liver", "spleen")]
    assert_measured(row, liver, scan)
    assert row["scan"] == "abdomen" and spleen["edited"] == "False" and float(row["longest_axis_mm"]) > 100
    difference = float(row["parenchyma_intensity"]) - float(spleen["parenchyma_intensity"])
    assert float(row["liver_less_spleen"]) == pytest.approx(difference, abs=0.06)
    assert cells(table)[0][1:3] == [f"{float(row[key]):.0f}" for key in ("volume_ml", "mean_intensity")]
    assert cells(table)[0][4] == "edited" and cells(table)[1] == before[1]
    user.tick("spleen")
    picture = picture_on(scan)
    assert dice(picture > picture.min(), liver) > 0.95

    user.tick("spleen")
    edited = cells(table)
    user.segment()
    assert cells(table) == edited and "liver (2)" in names(node)  # running again does not undo the correction
    user.paint("liver", original)  # Undo does
    assert cells(table) == before and np.array_equal(picture_on(scan), drawing)

    user.paint("liver", np.zeros_like(original))
    assert cells(table)[0][:2] == ["liver", "not found: erased"]
    for identifier in node.GetSegmentation().GetSegmentIDs():
        if "liver" not in node.GetSegmentation().GetSegment(identifier).GetName():
            node.RemoveSegment(identifier)
    node.RemoveSegment("liver")
    user.settle()
    assert cells(table) == before[:1]


def test_names_decide_and_a_copy_counts_for_nothing(user, volume):
    scan = as_scan(volume)
    user.tick("liver", "spleen")
    segments = user.segment().GetSegmentation()
    liver = user.logic.measurements[0]
    copy = slicer.vtkSegment()
    copy.DeepCopy(segments.GetSegment("liver"))
    copy.SetName("one lobe")
    segments.AddSegment(copy, "lobe")
    patch = np.zeros(scan.voxels.shape, bool)
    patch[2:5, 60:70, 60:70] = True
    user.paint("lobe", patch)
    assert user.logic.measurements[0] == liver

    copy.SetName("Pancreas")
    spleen = user.voxels("spleen")
    segments.GetSegment("spleen").SetName("Kidney_L")
    rows = {row["organ"]: row for row in user.logic.measurements}  # with no wait for the panel
    assert_measured(rows["pancreas"], patch, scan)
    assert_measured(rows["left_kidney"], spleen, scan)
    assert not rows["spleen"]["found"]


def test_an_edit_under_a_transform_and_in_a_loaded_scene(user, volume, tmp_path):
    put_under(volume, np.diag([1.1, 1.1, 1.1, 1]))
    user.tick("liver")
    user.segment()
    liver = cut_liver(user)
    row = user.logic.measurements[0]
    assert row["volume_ml"] == pytest.approx(1.331 * np.count_nonzero(liver) * as_scan(volume).grid.voxel_ml, abs=0.06)
    assert np.allclose(row["centre_ras"], as_scan(volume).grid.to_ras(np.argwhere(liver).mean(0)), atol=0.2)
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    user.quit()
    scene.Clear(0)
    read_scene(tmp_path / "scene.mrb")
    later = User()
    assert later.logic.measurements[0] == row and later.logic.jobs.worker.process is None


def test_an_edit_that_could_not_be_measured_has_no_stale_number(user, volume):
    user.tick("liver")
    node = user.segment()
    liver = user.voxels("liver")
    liver[:8] = False
    slicer.util.updateSegmentBinaryLabelmapFromArray(liver.astype(np.uint8), node, "liver", volume)
    while user.logic.jobs.doing != "Measuring your edit":
        user.logic.poll()
    user.logic.cancel()
    user.settle()
    millilitres = round(np.count_nonzero(liver) * as_scan(volume).grid.voxel_ml, 1)
    assert cells(user.panel.results.table)[0] == ["liver", f"{millilitres:.0f}", "", "", "edited", ""]
    assert_measured(user.logic.measurements[0], liver, as_scan(volume))


def test_matches_follow_an_edit_and_the_library_takes_the_corrected_case(user, volume, abdomen, tmp_path):
    SimpleITK.WriteImage(SimpleITK.ReadImage(abdomen) + 10, tmp_path / "other.nrrd")
    OWTEngine.index(tmp_path / "library", [tmp_path / "other.nrrd"])
    section = user.panel.searching
    user.click(section.choose, tmp_path / "library")
    user.tick("liver")
    user.segment()
    user.click(section.find)
    near = user.logic.similar.matches[0]["distance"]
    liver = cut_liver(user)
    assert user.logic.similar.matches[0]["distance"] > 2 * near

    user.click(section.keep)
    assert "#2" in section.status.text
    stored = Library(tmp_path / "library").open(2)
    assert dice(OWTEngine.segment(stored, "liver").mask.voxels > 0, liver) > 0.95
    assert np.array_equal(stored.scan.voxels, as_scan(volume).voxels)


def test_a_nifti_mask_opens_under_its_organs_names(user, volume, abdomen, tmp_path):
    result = OWTEngine.segment(abdomen, "liver,spleen")
    result.save(tmp_path / "mask.nii.gz")
    user.panel.reviewing.widget.collapsed = False
    user.click(user.panel.reviewing.open_mask, abdomen)
    assert "as a scan does" in user.panel.error.text
    user.click(user.panel.reviewing.open_mask, tmp_path / "mask.nii.gz")
    assert names(user.logic.masks.segmentation) == ["liver", "spleen"]
    assert_measured(user.logic.measurements[1], result.mask.voxels == 4, as_scan(volume))


def test_the_csv_of_a_dicom_series_has_its_date_and_no_name(user, volume, tmp_path, monkeypatch):
    facts = {"PatientName": "Bovary^Emma", "StudyDate": "20240229", "SeriesDescription": "=venous Bovary"}
    write_series(as_scan(volume), tmp_path / "series", **facts)
    files = {"1.2.3": str(next((tmp_path / "series").iterdir()))}
    monkeypatch.setattr(slicer, "dicomDatabase", SimpleNamespace(fileForInstance=files.get), raising=False)
    volume.SetAttribute("DICOM.instanceUIDs", "1.2.3 1.2.4")  # as DICOMScalarVolumePlugin.py does
    user.tick("liver")
    user.segment()
    row = user.export(tmp_path / "organs.csv")[0]
    assert (row["date"], row["series_description"]) == ("2024-02-29", "'=venous")
