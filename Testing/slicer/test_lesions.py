"""Lesions in the panel, on a liver with two painted ones that no model should miss."""

import numpy as np
import pytest
from scipy import ndimage

import OWTEngine
from Testing.slicer.painted import CONTRAST_HU, with_lesions
from Testing.slicer.user import assert_alike, cells, mark, names, picture_on, position

FIRST, SECOND = "liver_lesion_1", "liver_lesion_2"


@pytest.fixture(scope="module")
def painted(chest):
    return with_lesions(chest)


def test_lesions_come_with_the_liver_and_go_under_a_banner(user, painted):
    scan, inside = painted
    user.add(scan.voxels, scan.affine)
    case = OWTEngine.open_case(scan)
    groups = user.panel.groups
    liver, lesions = groups.boxes["liver"], groups.boxes["liver_lesions"]
    user.tick("liver")
    corner = lesions.mapToGlobal(lesions.rect.topLeft()) - liver.mapToGlobal(liver.rect.topLeft())
    assert lesions.checked and lesions.text == "lesions" and 0 < corner.x() < 30 and 0 < corner.y() < 30
    assert_alike(picture_on(scan), OWTEngine.reconstruct(case, "liver").voxels)
    assert not groups.banner.visible

    user.tick("liver_lesions")
    assert_alike(picture_on(scan), OWTEngine.reconstruct(case, "liver", without="liver_lesions").voxels)
    assert groups.banner.visible and "as if it had none" in groups.banner.text and "WITHOUT LIVER LESIONS" in mark()
    user.view("residual")
    assert np.median(picture_on(scan)[inside]) < -CONTRAST_HU / 2
    user.tick("liver_lesions")
    assert abs(np.median(picture_on(scan)[inside])) < 10 and not groups.banner.visible

    user.view("reconstruction")
    user.tick("liver")
    assert not lesions.checked
    user.tick("liver_lesions")
    assert_alike(picture_on(scan), OWTEngine.reconstruct(case, "liver_lesions").voxels)
    user.tick("liver", "liver_lesions")
    user.add(scan.voxels[1:], scan.affine, "next patient")
    assert lesions.checked and not groups.banner.visible


def test_each_lesion_is_a_segment_and_a_row_and_follows_edits(user, painted, tmp_path):
    scan, _ = painted
    user.add(scan.voxels, scan.affine)
    user.view("scan")
    user.tick("liver")
    node = user.segment()
    expected = OWTEngine.segment(scan, "liver,liver_lesions")
    count = len(expected.lesions)
    results = user.panel.results
    assert count >= 2 and names(node, lesions=True) == ["liver", *(f"liver lesion {n + 1}" for n in range(count))]
    liver = user.voxels("liver")
    assert np.array_equal(liver, expected.mask.voxels > 0)
    for texts, lesion in zip(cells(results.lesions), expected.lesions, strict=True):
        numbers = lesion.result.volume_ml, lesion.diameter_mm, lesion.mean_intensity
        assert [float(text.strip("< m")) for text in texts[1:4]] == pytest.approx(numbers, abs=0.5)
    assert f"{count} candidates" in results.total.text and "% of the liver" in results.total.text
    user.click_row(results.lesions, 1)
    assert np.allclose(position(), expected.lesions[1].result.centre_ras)
    whole, total, first, *_ = user.export(tmp_path / "organs.csv")
    assert float(total["percent_of_organ"]) == expected.lesion_percent["liver_lesions"]
    assert (first["organ"], float(first["diameter_mm"])) == ("liver lesion 1", expected.lesions[0].diameter_mm)

    node.RemoveSegment(SECOND)
    user.segment()
    assert "liver lesion 2" not in names(node, lesions=True) and len(cells(results.lesions)) == count - 1
    assert user.logic.measurements[0]["mark"] == whole["mark"] and "as you edited" in results.total.text

    # Segment Editor takes what is painted in one segment out of the others.
    spot = liver & ~ndimage.binary_dilation(expected.mask.voxels == 14, iterations=3)
    k, j, i = np.argwhere(ndimage.binary_erosion(spot, iterations=2))[0]
    spot[:] = False
    spot[k, j - 1 : j + 2, i - 1 : i + 2] = True
    node.GetSegmentation().AddEmptySegment("missed", "Liver tumour 7")
    user.paint("missed", spot)
    user.paint("liver", liver & ~spot)
    assert cells(results.lesions)[-1][0] == "Liver tumour 7\n(edited)"
    assert user.logic.measurements[0]["volume_ml"] == float(whole["volume_ml"])

    cut = liver & ~user.voxels(FIRST)
    user.paint("liver", cut)
    assert cells(results.lesions)[0][1] == "not counted: outside the edited organ"
    millilitres = np.count_nonzero(cut) * scan.grid.voxel_ml
    assert user.logic.measurements[0]["volume_ml"] == pytest.approx(millilitres, abs=0.06)


def test_an_empty_list_never_says_that_there_are_none(user, chest):
    user.add(chest.voxels[-8:].clip(max=-100), chest.affine, "fat and air")  # where no model may find one
    user.view("scan")
    user.tick("liver")
    user.segment()
    results = user.panel.results
    assert not results.lesions.visible and "does not rule out a lesion" in results.total.text
    assert results.notice.visible and results.notice.text == user.logic.current.model.lesion_notice
    assert "portal venous" in results.notice.text
    assert user.panel.groups.boxes["liver_lesions"].text == "lesions"
