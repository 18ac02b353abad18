"""Work that is interrupted, and scenes that are saved."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import slicer

from Testing.benchmarks.panel import timed
from Testing.slicer.app_standin import read_scene, scene
from Testing.slicer.user import User, cells, mark, names, shown, visible_views


def start_segmenting(user):
    """Returns the worker, which has been sent the scan and has not yet answered."""
    user.view("scan")
    user.tick("liver")
    user.click(user.panel.segmenting.segment, wait=False)
    user.until(lambda: user.panel.progress.widget.visible)
    assert "segment" in user.logic.jobs.names
    return user.logic.jobs.worker.process


def results():
    volumes = [node for node in slicer.util.getNodesByClass("vtkMRMLVolumeNode") if "MODEL" in node.GetName()]
    return volumes + slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


@pytest.fixture(autouse=True)
def progress_at_once(monkeypatch):
    monkeypatch.setattr("OWTSlicerLib.panel.main._PATIENCE_S", -1)


@pytest.mark.parametrize("event", ["cancel", "close", "delete", "switch", "load", "change", "quit"])
def test_an_interruption_leaves_no_process_no_file_and_no_result(user, abdomen, scratch, event):
    user.load(abdomen, "other")
    volume = user.load(abdomen, "abdomen")
    process = start_segmenting(user)
    assert list(scratch.glob("*/*")) and "Encoding" in user.panel.progress.text.text
    assert "under way" in user.panel.segmenting.segment.toolTip
    {
        "cancel": lambda: user.click(user.panel.progress.cancel),
        "close": lambda: scene.Clear(0),
        "delete": lambda: scene.RemoveNode(volume),
        "switch": lambda: user.choose(user.panel.inputs.volume, "other"),
        "load": lambda: user.load(abdomen, "next patient"),
        "change": lambda: slicer.util.updateVolumeFromArray(volume, slicer.util.arrayFromVolume(volume)[:9].copy()),
        "quit": user.quit,
    }[event]()
    user.wait()
    user.idle()
    assert process.poll() is not None and user.logic.jobs.worker.process is None
    assert not list(scratch.iterdir()) and not results()
    assert not user.panel.error.text and not user.panel.progress.widget.visible


def test_nothing_outlives_a_closed_panel(empty_scene, abdomen):
    """As on Reload. The collector may run in any thread, and a timer that it finds running crashes the process."""
    first = User()
    first.load(abdomen)
    timed(first, partial(first.tick, "liver"))
    first.quit()
    parts = [weakref.ref(first.logic), weakref.ref(first.panel)]
    second = User()
    with ThreadPoolExecutor(1) as thread:
        del first
        for _ in range(2):  # Qt lets go of some slots only at its next turn
            thread.submit(gc.collect).result()
            second.idle()
    assert [part() for part in parts] == [None, None]
    second.tick("spleen")
    assert "liver, spleen" in shown().GetName()


def test_a_worker_that_dies_is_reported_and_restarted(user, volume, scratch):
    start_segmenting(user).kill()
    user.wait()
    assert "stopped unexpectedly" in user.panel.error.text and not list(scratch.iterdir())
    user.view("reconstruction")
    assert not user.panel.error.visible and "liver" in shown().GetName()
    assert not [path for path in scratch.rglob("*") if path.is_file()]

    user.logic.jobs.worker.process.kill()  # this time while it is idle
    user.until(lambda: user.panel.error.visible)
    user.tick("spleen", wait=False)
    user.click(user.panel.progress.cancel)
    assert shown() is volume and not results()  # the picture would no longer match the ticks
    assert names(user.segment()) == ["liver", "spleen"]


def test_results_stay_with_their_volume(user, abdomen):
    first = user.load(abdomen, "first")
    user.tick("liver")
    ours = user.segment()
    second = user.add(slicer.util.arrayFromVolume(first)[:9], user.logic.current.input.scan().affine, "second")
    assert results() == [ours] and not ours.GetDisplayVisibility() and shown() is second
    assert not user.panel.results.table.visible
    theirs = user.segment()
    assert theirs is not ours and cells(user.panel.results.table)[0][5] != "bottom"

    user.choose(user.panel.inputs.volume, "first")
    assert ours.GetDisplayVisibility() and not theirs.GetDisplayVisibility()
    assert cells(user.panel.results.table)[0][5] == "bottom"

    slicer.util.arrayFromVolume(first)[:] += 30
    slicer.util.arrayFromVolumeModified(first)
    user.until(lambda: "scan has changed" in user.panel.report.text)
    assert ours.GetScene() and not ours.GetDisplayVisibility() and not user.logic.measurements


def test_settings_and_results_survive_saving_and_reloading(user, volume, tmp_path):
    user.tick("liver", "spleen", "background")
    user.slide(user.panel.segmenting.threshold, 60)
    node = user.segment()
    edited = slicer.util.arrayFromSegmentBinaryLabelmap(node, "spleen", volume)
    edited[0, 0, 0] = 1
    slicer.util.updateSegmentBinaryLabelmapFromArray(edited, node, "spleen", volume)
    user.slide(user.panel.segmenting.threshold, 61)
    user.view("side by side")
    table, picture = cells(user.panel.results.table), slicer.util.arrayFromVolume(shown("OWTBeside")).copy()
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))

    scene.Clear(0)
    user.idle()
    assert not user.panel.groups.boxes and len(visible_views()) == 4 and not mark("OWTBeside")
    user.quit()
    read_scene(tmp_path / "scene.mrb")
    assert "MODEL-GENERATED" in mark("OWTBeside")  # before the module is opened

    later = User()
    later.idle()
    panel, volume = later.panel, later.logic.current.volume
    assert panel.inputs.volume.currentText == "abdomen" and panel.inputs.volume.count == 1
    ticked = [name for name, box in panel.groups.boxes.items() if box.checked]
    assert ticked == ["liver", "spleen", "liver_lesions", "background"]
    assert panel.groups.views["side by side"].checked and panel.segmenting.threshold.value == 61
    assert cells(panel.results.table) == table
    assert visible_views()[1].GetLayoutName() == "OWTBeside"
    assert np.array_equal(slicer.util.arrayFromVolume(shown("OWTBeside")), picture)
    assert len(results()) == 2 and later.logic.jobs.worker.process is None

    node = later.segment()
    assert names(node) == ["liver", "spleen", "spleen (2)"]
    assert np.array_equal(slicer.util.arrayFromSegmentBinaryLabelmap(node, "spleen", volume), edited)
    later.tick("spleen")
    assert len(results()) == 2


def test_a_scene_from_a_newer_extension_is_refused(user, volume):
    scene.GetSingletonNode("OWTSlicer", "vtkMRMLScriptedModuleNode").SetParameter("settings", '{"version": 99}')
    user.until(lambda: "newer OWT extension" in user.panel.error.text)
    scene.Clear(0)
    user.until(lambda: not user.panel.error.visible)
