import numpy as np
import pytest
import slicer

import OWTEngine
from Testing.slicer.app_standin import layout_manager
from Testing.slicer.user import assert_alike, mark, picture_on, pixels, position, shown, slice_logic, visible_views


@pytest.fixture(scope="module")
def case(abdomen):
    return OWTEngine.open_case(abdomen)


def drawn(case, names):
    return case.picture(case.model.description.select(names)).voxels


def test_ticks_redraw_from_one_encoding_and_leave_the_scan_alone(user, volume, case, monkeypatch):
    worker, requests = user.logic.jobs.worker, []
    call = worker.call
    monkeypatch.setattr(worker, "call", lambda method, **rest: requests.append(method) or call(method, **rest))
    voxels, display = slicer.util.arrayFromVolume(volume).copy(), volume.GetDisplayNode()
    before = volume.GetMTime(), display.GetWindow(), display.GetLevel()
    slice_logic().SetSliceOffset(case.scan.grid.corners()[:, 2].max())  # above the organs

    user.tick("liver")
    picture = shown()
    assert picture is shown("Green") is shown("Yellow") is not volume
    assert user.panel.groups.views["reconstruction"].checked
    assert_alike(picture_on(case.scan), drawn(case, ["liver"]))
    assert picture.GetName() == "MODEL-GENERATED reconstruction (liver)"
    assert all("MODEL-GENERATED" in mark(view) for view in ("Red", "Green", "Yellow"))
    liver = np.count_nonzero(pixels())
    assert liver > 5000

    user.click(user.panel.groups.all)
    assert all(box.checked for box in user.panel.groups.boxes.values())
    assert np.count_nonzero(pixels()) > 1.5 * liver
    user.tick("liver", "spleen", "spleen", "spleen", wait=False)  # quicker than the worker
    user.wait()
    rest = [group.name for group in case.model.description.select("all") if group.name not in ("liver", "spleen")]
    assert_alike(picture_on(case.scan), drawn(case, rest))
    for step in ("background", "spleen", "background"):  # each kind of picture catches up with the other's ticks
        user.tick(step)
    assert_alike(picture_on(case.scan), drawn(case, [*rest, "spleen"]))
    user.click(user.panel.groups.none)
    assert not pixels().any()

    assert requests.count("open") == 1
    assert np.array_equal(slicer.util.arrayFromVolume(volume), voxels)
    assert (volume.GetMTime(), display.GetWindow(), display.GetLevel()) == before
    assert user.panel.inputs.volume.count == 1

    slicer.util.setSliceViewerLayers(background=volume)
    assert not mark()
    slicer.util.setSliceViewerLayers(foreground=picture)
    assert "MODEL-GENERATED" in mark()


def test_the_four_views(user, volume, case):
    usual = visible_views()
    user.view("scan")
    user.click(user.panel.groups.all)
    assert shown() is volume and user.logic.jobs.worker.process is None

    user.view("residual")
    assert "MODEL-GENERATED residual" in mark() and "residual" in shown().GetName()
    liver = case.mask(case.model.description.select("liver")).voxels > 0
    assert 0 < np.abs(slicer.util.arrayFromVolume(shown())[liver]).mean() < 20
    user.tick("liver")
    assert np.median(slicer.util.arrayFromVolume(shown())[liver]) > 100

    user.view("side by side")
    slice_logic("OWTScan").GetSliceNode().SetViewGroup(1)  # as a scene that was saved with this view alone leaves it
    user.view("side by side")
    assert [view.GetLayoutName() for view in visible_views()] == ["OWTScan", "OWTBeside", "1"]
    assert shown("OWTScan") is volume and not mark("OWTScan")
    assert "reconstruction" in shown("OWTBeside").GetName() and "MODEL-GENERATED" in mark("OWTBeside")
    assert position("OWTScan")[2] == pytest.approx(position("Red")[2])
    start, left = position("Red")[2], slice_logic("OWTScan")
    left.StartSliceOffsetInteraction()  # as the view's slider does
    left.SetSliceOffset(start - 20)
    left.EndSliceOffsetInteraction()
    assert position("OWTBeside")[2] == pytest.approx(start - 20) and position("Red")[2] == start
    span = min(left.GetSliceNode().GetFieldOfView()[:2])
    left.ResizeSliceNode(300, 701)  # odd, so that the scan's edges fall between pixels
    user.idle()
    assert left.GetSliceNode().GetFieldOfView()[:2] == pytest.approx((span, span * 701 / 300))
    assert np.count_nonzero(pixels("OWTScan").any(1)) == 300  # the whole scan is still in view

    user.view("reconstruction")
    assert visible_views() == usual and "reconstruction" in mark()
    user.view("scan")
    assert shown() is volume and not mark()


def test_side_by_side_comes_and_goes_while_a_view_is_maximised(user, volume):
    layout = layout_manager.layoutLogic().GetLayoutNode()
    usual = visible_views()

    def maximise(name):
        layout.AddMaximizedViewNode(slice_logic(name).GetSliceNode())

    maximise("Red")
    user.view("side by side")
    assert not layout.GetNumberOfMaximizedViewNodes() and len(visible_views()) == 3
    maximise("OWTScan")
    user.tick("liver")
    assert not layout.GetNumberOfMaximizedViewNodes()
    maximise("OWTBeside")
    user.tick("spleen")
    assert layout.GetNumberOfMaximizedViewNodes() == 1  # the result is in sight already
    user.view("scan")
    assert not layout.GetNumberOfMaximizedViewNodes() and visible_views() == usual
