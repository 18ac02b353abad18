"""Scans under a parent transform."""

import numpy as np
import pytest
import slicer
import vtk

import OWTEngine
from Testing.slicer.app_standin import scene
from Testing.slicer.user import User, as_scan, cells, labels, pixels, position, put_under, shown

FLIP = np.diag([-1.0, 1, -1, 1])


@pytest.fixture(scope="module")
def expected(abdomen):
    return OWTEngine.segment(abdomen, "liver,spleen")


def segment(user):
    user.tick("liver", "spleen")
    return user.segment()


def hardened(volume):
    """What the user gets from Harden Transform, on a copy."""
    copy = slicer.modules.volumes.logic().CloneVolume(scene, volume, "hardened")
    copy.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    assert copy.HardenTransform() and copy.GetParentTransformNode() is None
    return copy


def load_uneven(user, scan, kept):
    """The kept slices at their mean spacing, under the grid transform that DICOMScalarVolumePlugin.py would add."""
    step = (kept[-1] - kept[0]) / (len(kept) - 1)
    volume = user.add(scan.voxels[kept], scan.affine @ np.diag([1, 1, step, 1]))
    grid = vtk.vtkImageData()
    grid.SetOrigin(volume.GetOrigin())
    grid.SetDimensions(2, 2, len(kept))
    grid.SetSpacing(np.multiply(volume.GetSpacing(), [*scan.voxels.shape[:0:-1], 1]))
    grid.AllocateScalars(vtk.VTK_DOUBLE, 3)
    directions = vtk.vtkMatrix4x4()
    volume.GetIJKToRASDirectionMatrix(directions)
    mapping = slicer.vtkOrientedGridTransform()
    mapping.SetGridDirectionMatrix(directions)
    mapping.SetDisplacementGridData(grid)
    transform = scene.AddNewNodeByClass("vtkMRMLGridTransformNode")
    transform.SetAndObserveTransformToParent(mapping)
    errors = kept - step * np.arange(len(kept))
    slicer.util.arrayFromGridTransform(transform)[:] = errors[:, None, None, None] * scan.affine[:3, 2]
    volume.SetAndObserveTransformNodeID(transform.GetID())
    return volume, transform


def test_a_slight_transform_moves_the_results_and_changes_nothing_else(user, volume, expected):
    cos = np.cos(0.1)
    sin = np.sin(0.1)
    matrix = np.array([[cos, -sin, 0, 30], [sin, cos, 0, -20], [0, 0, 1, 100], [0, 0, 0, 1]])
    node = segment(user)
    transform = put_under(volume, matrix)
    user.until(lambda: shown().GetParentTransformNode() is transform)
    assert node.GetParentTransformNode() is transform and node.GetDisplayVisibility()
    assert user.segment() is node and not user.panel.inputs.scan_notes.text
    assert np.array_equal(labels(node, volume, expected.organs), expected.mask.voxels)
    user.click_row(user.panel.results.table, 0)
    assert np.allclose(position(), (matrix @ [*expected.measurements[0].centre_ras, 1])[:3])


def test_a_slight_scaling_changes_the_volumes_and_says_so(user, volume, expected):
    earlier = segment(user)
    put_under(volume, np.diag([1.1, 1.1, 1.1, 1]))
    user.until(lambda: "1.33 times" in user.panel.inputs.scan_notes.text)
    assert not earlier.GetDisplayVisibility() and not user.logic.measurements
    user.segment()
    liver = user.logic.measurements[0]
    assert liver["volume_ml"] == OWTEngine.segment(as_scan(hardened(volume)), "liver").measurements[0].volume_ml
    assert liver["volume_ml"] == pytest.approx(1.331 * expected.measurements[0].volume_ml, rel=0.05)
    assert liver["mark"] != "edited"


@pytest.mark.parametrize("matrix", [FLIP, np.eye(4)[[1, 0, 2, 3]]], ids=["upside down", "turned and mirrored"])
def test_a_transform_that_puts_the_patient_right_is_obeyed(user, abdomen, expected, matrix):
    scan = OWTEngine.read_scan(abdomen)
    volume = user.add(scan.voxels, matrix @ scan.affine)
    put_under(volume, matrix)
    user.until(lambda: "transform" in user.panel.inputs.scan_notes.text)
    assert np.array_equal(labels(segment(user), volume, expected.organs), expected.mask.voxels)
    assert cells(user.panel.results.table)[0][5] == "bottom"
    user.click_row(user.panel.results.table, 0)
    assert np.allclose(position(), expected.measurements[0].centre_ras, atol=0.2)
    assert 140 > np.median(pixels()[190:210, 190:210]) > 80  # the liver is drawn where the views now look
    user.slide(user.panel.segmenting.threshold, 51)
    (preview,) = [node for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode") if node.GetHideFromEditors()]
    outlined = slicer.util.arrayFromSegmentBinaryLabelmap(preview, "liver", volume) > 0
    assert np.mean(expected.mask.voxels[outlined] == 1) > 0.9


def test_an_unevenly_spaced_series_gives_its_true_volumes(user, chest, tmp_path):
    """Every slice through the liver, and every fourth above it: at the mean spacing the liver would be far too long."""
    volume, transform = load_uneven(user, chest, np.r_[0:14, 14 : len(chest.voxels) : 4])
    voxels = slicer.util.arrayFromVolume(volume).copy()
    node = segment(user)
    assert "non-linear" in user.panel.inputs.scan_notes.text
    assert volume.GetParentTransformNode() is transform and np.array_equal(slicer.util.arrayFromVolume(volume), voxels)
    liver = user.logic.measurements[0]
    assert liver["volume_ml"] == pytest.approx(OWTEngine.segment(chest, "liver").measurements[0].volume_ml, rel=0.07)
    assert_results_of_the_hardened(user, volume)

    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    user.idle()
    assert node.GetDisplayVisibility() and user.logic.measurements[0] == liver
    slicer.util.arrayFromGridTransform(transform)[5:] += 3
    slicer.util.arrayFromGridTransformModified(transform)
    user.until(lambda: "scan has changed" in user.panel.report.text)
    assert not node.GetDisplayVisibility() and not user.logic.measurements


def test_a_loaded_scene_shows_no_numbers_of_a_distorted_scan(user, volume):
    node = segment(user)
    user.quit()
    warp = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    warp.SetAndObserveTransformToParent(vtk.vtkThinPlateSplineTransform())
    for part in (volume, node):
        part.SetAndObserveTransformNodeID(warp.GetID())
    assert not User().logic.measurements and not node.GetDisplayVisibility()


def test_a_warp_from_a_registration_above_a_matrix(user, abdomen, expected):
    """Registrations give the mapping from the parent, so that Slicer must invert it."""
    scan = OWTEngine.read_scan(abdomen)
    volume = user.add(scan.voxels, FLIP @ scan.affine)
    sources = vtk.vtkPoints()
    targets = vtk.vtkPoints()
    corners = scan.grid.corners()
    for corner in corners:
        sources.InsertNextPoint(corner)
        targets.InsertNextPoint(corner)
    sources.InsertNextPoint(corners.mean(0))
    targets.InsertNextPoint(corners.mean(0) + np.array([25, 10, 0]))
    spline = vtk.vtkThinPlateSplineTransform()
    spline.SetSourceLandmarks(sources)
    spline.SetTargetLandmarks(targets)
    spline.SetBasisToR()
    warp = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    warp.SetAndObserveTransformFromParent(spline)
    put_under(volume, FLIP).SetAndObserveTransformNodeID(warp.GetID())
    segment(user)
    assert slicer.util.getNodesByClass("vtkMRMLVolumeNode") == [volume, shown()]
    assert user.logic.measurements[0]["volume_ml"] == pytest.approx(expected.measurements[0].volume_ml, rel=0.25)
    assert_results_of_the_hardened(user, volume)


def assert_results_of_the_hardened(user, volume):
    copy = hardened(volume)
    expected = OWTEngine.segment(as_scan(copy), "liver,spleen")
    node = user.logic.masks.segmentation
    assert node.GetParentTransformNode() is None is shown().GetParentTransformNode()
    assert np.array_equal(labels(node, copy, expected.organs), expected.mask.voxels)
    for row, measurement in zip(user.logic.measurements[:2], expected.measurements, strict=True):
        assert measurement.found
        for key in ("volume_ml", "mean_intensity", "length_mm", "mark"):
            assert row[key] == getattr(measurement, key)
    user.click_row(user.panel.results.table, 0)
    assert np.allclose(position(), expected.measurements[0].centre_ras)
    assert 140 > np.median(pixels()[190:210, 190:210]) > 80
