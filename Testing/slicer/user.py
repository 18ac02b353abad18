"""A user at the panel: clicks with the mouse, waits, and looks at the views."""

import csv
import time

import numpy as np
import slicer
from PyQt5.QtTest import QTest

from OWTEngine.inference.demo import sample_scan
from OWTEngine.scans.scan import Scan
from Testing.slicer import app_standin, qt_standin
from Testing.slicer.app_standin import qt


class User:
    present = []  # noqa: RUF012

    def __init__(self):
        self.present.append(self)
        self.widget = app_standin.open_module()
        self.panel, self.logic = self.widget.panel, self.widget.logic

    def load(self, path=None, name="chest"):
        """As File > Add Data does, which puts the volume on screen."""
        return self.display(slicer.modules.volumes.logic().AddArchetypeVolume(str(path or sample_scan()), name, 0))

    def add(self, voxels, affine, name="scan"):
        return self.display(slicer.util.addVolumeFromArray(voxels, affine, name))

    def display(self, volume):
        slicer.util.setSliceViewerLayers(volume)
        slicer.app.applicationLogic().FitSliceToAll()
        self.until(
            lambda: self.logic.current.volume is volume and self.panel.inputs.volume.currentText == volume.GetName()
        )
        return volume

    def click(self, button, answer=None, wait=True):
        """``answer`` is for the file dialog that the button opens."""
        qt.QApplication.processEvents()
        assert button.enabled, button.toolTip
        assert button.visible
        if answer is not None:
            qt_standin.FileDialog.answers.append(answer)
        QTest.mouseClick(button, qt.Qt.LeftButton, pos=qt.QPoint(8, button.height // 2))
        if wait:
            self.wait()

    def tick(self, *names, wait=True):
        qt.QApplication.processEvents()
        for name in names:
            for family in self.panel.groups.families.values():
                if name in family.names and not self.panel.groups.boxes[name].visible:
                    self.click(family.fold, wait=False)
            self.click(self.panel.groups.boxes[name], wait=wait)

    def view(self, name):
        self.click(self.panel.groups.views[name])

    def segment(self):
        self.click(self.panel.segmenting.segment)
        assert not self.panel.error.text, self.panel.error.text
        return self.logic.masks.segmentation

    def paint(self, identifier, voxels):
        """Give a segment of the scan on screen these voxels, and wait until the panel has followed."""
        node = self.logic.masks.segmentation
        volume = self.logic.current.volume
        slicer.util.updateSegmentBinaryLabelmapFromArray(voxels.astype(np.uint8), node, identifier, volume)
        self.settle()

    def voxels(self, identifier):
        node = self.logic.masks.segmentation
        return slicer.util.arrayFromSegmentBinaryLabelmap(node, identifier, self.logic.current.volume) > 0

    def export(self, path):
        self.click(self.panel.results.export, path)
        return read_csv(path)

    def settle(self):
        self.idle()
        self.wait()
        assert not self.panel.error.text, self.panel.error.text

    def choose(self, combo, text, wait=True):
        index = combo.findText(text)
        assert combo.enabled and index >= 0
        combo.setCurrentIndex(index)
        combo.activated[int].emit(index)
        if wait:
            self.wait()

    def slide(self, slider, value):
        assert slider.enabled, slider.toolTip
        slider.value = value
        self.wait()

    def click_row(self, table, row, column=0):
        QTest.mouseClick(table.viewport(), qt.Qt.LeftButton, pos=table.visualItemRect(table.item(row, column)).center())
        self.wait()

    def wait(self):
        self.until(lambda: not self.logic.busy)

    def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        qt.QApplication.processEvents()
        while not condition():
            assert time.monotonic() < deadline, "gave up waiting"
            assert not qt_standin.slot_errors
            time.sleep(0.002)
            qt.QApplication.processEvents()

    def idle(self):
        """Long enough for the panel to look at the scene."""
        end = time.monotonic() + 0.25
        self.until(lambda: time.monotonic() > end)
        qt.QApplication.processEvents()

    def quit(self):
        self.present.remove(self)
        self.widget.cleanup()
        self.widget.parent.hide()


def slice_logic(view="Red"):
    return app_standin.layout_manager.sliceWidget(view).logic


def shown(view="Red"):
    return slice_logic(view).GetBackgroundLayer().GetVolumeNode()


def mark(view="Red"):
    """The text that is drawn over a view."""
    actors = app_standin.layout_manager.sliceWidget(view).renderer.GetViewProps()
    return "".join(actor.GetInput() for actor in actors if actor.IsA("vtkTextActor"))


def visible_views():
    return list(app_standin.layout_manager.layoutLogic().GetViewNodes())


def pixels(view="Red"):
    """The view's slice as Slicer's own pipeline makes it, in grey; black outside the volume."""
    source = slice_logic(view).GetImageDataConnection().GetProducer()
    source.Update()
    image = source.GetOutputDataObject(0)
    values = app_standin.vtk.util.numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    return (values[:, 0] * (values[:, 3] > 0)).reshape(image.GetDimensions()[1::-1])[::-1]


def cells(table):
    return [[table.item(row, column).text() for column in range(table.columnCount)] for row in range(table.rowCount)]


def read_csv(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def as_scan(volume):
    matrix = app_standin.vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return Scan(slicer.util.arrayFromVolume(volume), slicer.util.arrayFromVTKMatrix(matrix))


def picture_on(scan, view="Red"):
    """The volume that is shown, padded with its blank to the scan's grid, of which it must be a part."""
    part = as_scan(shown(view))
    box = scan.grid.box_round(part.grid)
    assert scan.grid.crop(box).matches(part.grid)
    whole = np.full(scan.voxels.shape, part.voxels.min())
    whole[box] = part.voxels
    return whole


def assert_alike(picture, expected):
    """The panel rounds occupancies, which decides a few voxels at the edges otherwise."""
    assert np.mean(np.abs(picture - expected) > 1) < 2e-4


def labels(segmentation, volume, organs):
    """The segments on the volume's grid, with the values that the command writes."""
    merged = np.zeros(slicer.util.arrayFromVolume(volume).shape, np.uint8)
    for organ in organs:
        if segmentation.GetSegmentation().GetSegment(organ.name):
            merged[slicer.util.arrayFromSegmentBinaryLabelmap(segmentation, organ.name, volume) > 0] = organ.label
    return merged


def names(segmentation, lesions=False):
    """Whether a model sees lesion candidates in the sample scan is left open."""
    segments = segmentation.GetSegmentation()
    every = [segments.GetSegment(identifier).GetName() for identifier in segments.GetSegmentIDs()]
    return [name for name in every if lesions or "lesion" not in name]


def put_under(volume, matrix):
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(transform, np.array(matrix, float))
    volume.SetAndObserveTransformNodeID(transform.GetID())
    return transform


def position(view="Red"):
    return slicer.util.arrayFromVTKMatrix(slice_logic(view).GetSliceNode().GetSliceToRAS())[:3, 3]
