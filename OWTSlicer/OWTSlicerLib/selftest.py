"""Click through the panel on a real CT. It adds to the scene and clears nothing, so no work is lost."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from OWTSlicerLib import nodes, packages, segments, settings, views
from OWTSlicerLib.panel.main import Panel
from OWTSlicerLib.volumes import InputVolume

_LESION_MM = 18  # the painted one's radius
_LESION_HU = -70


def run(panel: Panel, say: Callable[[str], None]) -> None:
    logic = panel.logic
    settle = partial(_settle, panel)

    if packages.missing():
        say("Installing the missing packages")
        panel.install.click()
        settle()
    from OWTEngine.inference.demo import sample_scan

    say("Loading the sample CT")
    volume = slicer.modules.volumes.logic().AddArchetypeVolume(str(sample_scan()), "OWT sample CT", 0)
    voxels = slicer.util.arrayFromVolume(volume).copy()
    library = settings.load().library
    logic.select(volume)
    settings.change(model="", ticked=[], without=[], view="", mask="direct", threshold=None)
    panel.enter()

    say("Ticking the liver")
    panel.groups.boxes["liver"].click()
    settle()
    # The picture spans only the box round the organs, so its share is taken of the whole scan.
    drawn = np.count_nonzero(slicer.util.arrayFromVolume(nodes.find("picture")) > 0)
    assert 0 < drawn / voxels.size < 0.2, "No liver was drawn."
    for view in ("residual", "side by side", "scan"):
        say(f"View: {view}")
        panel.groups.views[view].click()
        settle()
        if slicer.app.layoutManager():
            assert views.on_screen() is (nodes.find("picture") if view == "residual" else volume)

    say("Previewing a threshold, then segmenting")
    panel.groups.boxes["spleen"].click()
    panel.segmenting.threshold.value = 45
    settle()
    assert {*segments.each(nodes.find("preview"))} - {"liver_lesions"} == {"liver", "spleen"}, "The preview is missing."
    panel.segmenting.reset.click()
    panel.segmenting.segment.click()
    settle()
    liver = slicer.util.arrayFromSegmentBinaryLabelmap(logic.masks.segmentation, "liver", volume)
    millilitres = np.count_nonzero(liver) * np.prod(volume.GetSpacing()) / 1000
    assert 800 < millilitres < 4000, f"The liver's segment holds {millilitres:.0f} mL."
    assert 0.9 < drawn / np.count_nonzero(liver) < 1.1, "The liver's picture disagrees with its segment."
    assert abs(logic.measurements[0]["volume_ml"] - millilitres) < 1, "The table disagrees with the segment."
    assert panel.results.table.rowCount == 2
    logic.masks.centre_on(logic.measurements[0])

    say("Cutting the liver in two")
    cut = liver.copy()
    cut[: int(np.median(np.argwhere(liver)[:, 0]))] = 0
    slicer.util.updateSegmentBinaryLabelmapFromArray(cut, logic.masks.segmentation, "liver", volume)
    row = logic.measurements[0]
    assert row["mark"] == "edited", "The edit went unnoticed."
    assert abs(row["mean_intensity"] - voxels[cut > 0].mean()) < 0.1, "The table did not follow the edit."
    slicer.util.updateSegmentBinaryLabelmapFromArray(liver, logic.masks.segmentation, "liver", volume)
    assert logic.measurements[0]["mark"] != "edited", "The model's row did not come back."

    say("Searching a library of one case")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        other = slicer.util.addVolumeFromArray(voxels + 20, InputVolume.of(volume).scan().affine, "OWT other case")
        storage = slicer.vtkMRMLVolumeArchetypeStorageNode()
        storage.SetFileName(str(Path(folder, "other.nrrd")))
        assert storage.WriteData(other)
        slicer.mrmlScene.RemoveNode(other)
        logic.similar.use_library(Path(folder, "library"))
        logic.similar.start_indexing(Path(folder, "other.nrrd"))
        settle()
        logic.similar.start_search()
        settle()
        assert len(logic.similar.matches) == 1, "The other case was not found."
        logic.similar.open_match(0)
        settle()
        assert np.array_equal(slicer.util.arrayFromVolume(nodes.find("match")), voxels + 20)
        say("The match, and a blend of both")
        logic.pictures.arrange()
        logic.similar.forget()
        settings.change(library=library)
        logic.similar.status = ""

    say("Painting a lesion into a copy, and finding it")
    # Clear of the sample's own candidates, or it would count as a part of one.
    later = _find_lesion(panel, volume, (liver > 0) & ~_candidates(panel))

    say("Comparing the copy with the sample")
    logic.follow_up.start(volume)
    settle()
    assert logic.follow_up.result and logic.current.volume is later, "There is no comparison."
    compared = next(row for row in logic.follow_up.result["organs"] if row["organ"] == "spleen")
    assert abs(compared["change_percent"]) < 5 and not compared["changed"], "An unchanged spleen seems to differ."
    statuses = [lesion["status"] for lesion in logic.follow_up.result["lesions"]]
    assert statuses.count("new") == 1, "The painted lesion is not the one new candidate."
    logic.follow_up.close()

    assert np.array_equal(slicer.util.arrayFromVolume(volume), voxels), "The scan was altered."
    say("The self-test passed")


def _find_lesion(panel: Panel, volume: Any, liver: np.ndarray) -> Any:
    """Paint one in the middle of ``liver``, in a copy of the volume. Returns the copy."""
    from scipy import ndimage

    scan = InputVolume.of(volume).scan()
    depth = ndimage.distance_transform_edt(np.pad(liver, 1), scan.grid.spacing)[1:-1, 1:-1, 1:-1]
    centre = scan.grid.to_ras(np.array(np.unravel_index(depth.argmax(), depth.shape)))
    lesion = (
        np.linalg.norm(scan.grid.to_ras(np.indices(liver.shape).T).T - centre[:, None, None, None], axis=0) < _LESION_MM
    )
    copy = slicer.util.addVolumeFromArray(
        np.where(lesion, scan.voxels + _LESION_HU, scan.voxels), scan.affine, "OWT sample CT with a painted lesion"
    )
    panel.logic.select(copy)
    panel.logic.tick(["liver"])
    panel.enter()
    panel.segmenting.segment.click()
    _settle(panel)
    found = [row for row in panel.logic.measurements if "diameter_mm" in row]
    assert _candidates(panel)[lesion].mean() > 0.5, "The lesion was not found."
    assert panel.results.lesions.rowCount == len(found), "The lesion is not listed."
    panel.groups.boxes["liver_lesions"].click()
    panel.groups.views["residual"].click()
    _settle(panel)
    residual = slicer.util.arrayFromVolume(nodes.find("picture"))
    assert panel.groups.banner.text and residual[lesion].mean() < _LESION_HU / 3, "The residual lacks the lesion."
    panel.groups.boxes["liver_lesions"].click()
    panel.groups.views["scan"].click()
    _settle(panel)
    return copy


def _candidates(panel: Panel) -> np.ndarray:
    """The voxels of the input volume that lie in a lesion's segment."""
    node = panel.logic.masks.segmentation
    volume = panel.logic.current.volume
    inside = np.zeros(slicer.util.arrayFromVolume(volume).shape, bool)
    for identifier, segment in segments.each(node).items():
        if segments.made_for(identifier, segment) == "liver_lesions":
            inside |= slicer.util.arrayFromSegmentBinaryLabelmap(node, identifier, volume) > 0
    return inside


def _settle(panel: Panel) -> None:
    deadline = time.monotonic() + 120
    while panel.logic.busy and time.monotonic() < deadline:
        slicer.app.processEvents()
        time.sleep(0.002)
    assert not panel.logic.busy, "The engine gave no answer in two minutes."
    assert not panel.error.text, panel.error.text
