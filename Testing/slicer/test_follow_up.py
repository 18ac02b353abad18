import json

import numpy as np
import pytest
import slicer
from vtk import vtkWeakReference

import OWTEngine
from OWTEngine.scans.scan import Grid
from Testing.slicer.app_standin import scene
from Testing.slicer.user import cells, mark, pixels, position, shown, slice_logic, visible_views

VIEWS = ("OWTBefore", "OWTBetween", "OWTAfter")
ELSEWHERE = np.array(
    [[0.985, -0.174, 0, 40], [0.174, 0.985, 0, -60], [0, 0, 1, 500], [0, 0, 0, 1]]
)  # turned 10 degrees
# Every scan counts as a long one, for which the worker sets things aside.
LONG = """
import os, sys
sys.path.append(os.getcwd())
import OWTEngine.scans.scan
OWTEngine.scans.scan.LONG_BYTES = 0
"""


def outlines_in(view):
    identifier = slice_logic(view).GetSliceNode().GetID()
    displays = slicer.util.getNodesByClass("vtkMRMLSegmentationDisplayNode")
    return [one.GetDisplayableNode() for one in displays if one.GetVisibility(identifier)]


def test_two_visits_side_by_side(user, abdomen, tmp_path, in_worker):
    in_worker("sitecustomize", LONG)
    scan = OWTEngine.read_scan(abdomen)
    smaller = ELSEWHERE @ np.diag([0.94, 0.94, 0.94, 1]) @ scan.affine
    earlier = user.add(scan.voxels, smaller, "March")
    later = user.load(abdomen, "June")
    section, follow_up, usual = user.panel.following, user.logic.follow_up, visible_views()
    assert section.widget.collapsed
    section.widget.collapsed = False
    user.view("scan")
    user.tick("spleen")
    own = user.segment()
    user.choose(section.other, "March")
    user.click(section.compare)
    assert not user.panel.error.text

    liver = follow_up.result["organs"][0]
    assert liver["change_percent"] == pytest.approx(100 / 0.94**3 - 100, abs=4) and liver["changed"]
    assert cells(section.table)[0][3].startswith(f"{liver['change_percent']:+.1f}%, larger")
    assert section.order.text == "Before: March\nAfter: June" and not section.warning.visible
    assert [view.GetLayoutName() for view in visible_views()] == list(VIEWS)
    assert shown("OWTAfter") is later and shown("OWTBefore").GetImageData() is earlier.GetImageData()
    assert earlier.GetParentTransformNode() is None and "MODEL-GENERATED" in mark("OWTBetween")
    (before,), (after,) = outlines_in("OWTBefore"), outlines_in("OWTAfter")
    assert len({before, after, own}) == 3 and not outlines_in("OWTBetween") and outlines_in("Red") == [own]

    def looks_at(name):
        """The same piece of anatomy lies at the middle of both views."""
        assert cells(section.table)[section.table.currentRow()][0].startswith(name)
        assert position("OWTBefore") == pytest.approx(position("OWTAfter"))
        there = [0.0, 0.0, 0.0]
        shown("OWTBefore").TransformPointFromWorld(position("OWTBefore"), there)
        gap = Grid((), smaller).to_index(there) - scan.grid.to_index(position("OWTAfter"))
        assert np.linalg.norm(gap * scan.grid.spacing) < 4
        return position("OWTAfter")

    at_spleen = looks_at("spleen")
    user.click_row(section.table, 0)
    assert looks_at("liver")[0] > at_spleen[0] + 80  # on the patient's right
    user.tick("spleen", "spleen")
    assert looks_at("spleen") == pytest.approx(at_spleen)

    def areas():
        for weight in (0, 100):
            user.slide(section.weight, weight)
            yield np.count_nonzero(pixels("OWTBetween") > 30)

    first, last = areas()
    assert last > 1.08 * first
    user.click(section.swap)
    assert shown("OWTBefore") is later and outlines_in("OWTBefore") == [after]
    assert follow_up.result["organs"][0]["change_percent"] < -10
    assert list(areas()) == pytest.approx([last, first], rel=0.05)

    user.click(section.save, tmp_path)
    assert json.loads((tmp_path / "compare.json").read_text())["organs"] == follow_up.result["organs"]
    scene.RemoveNode(earlier)
    user.idle()
    assert follow_up.result is None and not section.table.visible and "Load another" in section.compare.toolTip
    assert visible_views() == usual and slicer.util.getNodesByClass("vtkMRMLSegmentationNode") == [own]


def test_a_match_whose_scan_has_gone_is_drawn_from_its_tokens(user, volume, abdomen, tmp_path):
    scan = OWTEngine.read_scan(abdomen)
    OWTEngine.write_picture(OWTEngine.Scan(scan.voxels + 5, scan.affine + np.eye(4, k=3) * 70), tmp_path / "old.nrrd")
    OWTEngine.index(tmp_path / "library", [tmp_path / "old.nrrd"])
    (tmp_path / "old.nrrd").unlink()
    section = user.panel.following
    section.widget.collapsed = False
    user.view("scan")
    user.tick("liver")
    user.click(user.panel.searching.choose, tmp_path / "library")
    user.click(user.panel.searching.find)
    user.choose(section.other, "Match #1: old.nrrd")
    user.click(section.compare)
    assert "MODEL-GENERATED" in mark("OWTBefore") and "within" in cells(section.table)[0][3]

    user.click_row(user.panel.searching.table, 0)  # the worker lets go of the visit, and must take it again
    voxels = vtkWeakReference()
    voxels.Set(shown("OWTMatch").GetImageData())
    user.click_row(section.table, 0)
    assert not user.panel.error.text and "MODEL-GENERATED" in mark("OWTBefore") and pixels("OWTBetween").any()
    assert voxels.Get() is None  # the closed match's
    user.click(section.close)
    assert shown() is volume and "OWTBefore" not in [view.GetLayoutName() for view in visible_views()]
