"""Click through the panel on a real CT. It adds to the scene and clears nothing, so no work is lost."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import slicer

from OWTSlicerLib import nodes, packages, settings, views
from OWTSlicerLib.panel.main import Panel
from OWTSlicerLib.volumes import InputVolume


def run(panel: Panel, say: Callable[[str], None]) -> None:
    logic = panel.logic

    def settle() -> None:
        deadline = time.monotonic() + 120
        while logic.busy and time.monotonic() < deadline:
            slicer.app.processEvents()
            time.sleep(0.002)
        assert not logic.busy, "The engine gave no answer in two minutes."
        assert not panel.error.text, panel.error.text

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
    settings.change(model="", ticked=[], view="", mask="direct", threshold=None)
    panel.enter()

    say("Ticking the liver")
    panel.groups.boxes["liver"].click()
    settle()
    assert 0 < np.mean(slicer.util.arrayFromVolume(nodes.find("picture")) > 0) < 0.5, "No liver was drawn."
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
    assert nodes.find("preview").GetSegmentation().GetNumberOfSegments() == 2, "The preview is missing."
    panel.segmenting.reset.click()
    panel.segmenting.segment.click()
    settle()
    liver = slicer.util.arrayFromSegmentBinaryLabelmap(logic.masks.segmentation, "liver", volume)
    millilitres = np.count_nonzero(liver) * np.prod(volume.GetSpacing()) / 1000
    assert 800 < millilitres < 4000, f"The liver's segment holds {millilitres:.0f} mL."
    assert abs(logic.measurements[0]["volume_ml"] - millilitres) < 1, "The table disagrees with the segment."
    assert panel.segmenting.table.rowCount == 2
    logic.masks.centre_on("liver")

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

    assert np.array_equal(slicer.util.arrayFromVolume(volume), voxels), "The scan was altered."
    say("The self-test passed")
