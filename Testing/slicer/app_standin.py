"""What desktop Slicer has and the slicer-core wheel lacks. The scene and all logics are the wheel's own.

Each call here was checked against the source file named beside it. Importing this module installs the stand-ins.
"""

import os
import sys
import types
import unittest
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")  # Linux, without a display

import slicer
import vtk

from Testing.slicer import qt_standin

qt = qt_standin.install()
MODULE_FOLDER = Path(os.environ.get("OWT_MODULE_FOLDER") or Path(__file__).resolve().parents[2] / "OWTSlicer")
VIEW_SIZE = (400, 400)
FOUR_UP = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView


class SliceWidget:
    """qMRMLSliceWidget.h, and ctkVTKAbstractView.h for its view. Nothing is rendered until a picture is asked for."""

    def __init__(self, node):
        self.logic = attach(slicer.vtkMRMLSliceLogic())
        self.logic.SetSliceNode(node)
        self.logic.ResizeSliceNode(*VIEW_SIZE)
        self.renderer, self._renderers = vtk.vtkRenderer(), vtk.vtkRendererCollection()
        self._renderers.AddItem(self.renderer)

    def sliceView(self):
        window = SimpleNamespace(GetRenderers=lambda: self._renderers)
        return SimpleNamespace(renderWindow=lambda: window, scheduleRender=lambda: None)


class LayoutManager:
    """qMRMLLayoutManager.h and .cxx: a widget and a logic for each slice node that the layout logic makes."""

    def __init__(self):
        self._logic, self._widgets, self._slice_logics = slicer.vtkMRMLLayoutLogic(), {}, vtk.vtkCollection()
        self.resets = 0
        application_logic.SetSliceLogics(self._slice_logics)  # qSlicerApplication::setLayoutManager
        self._logic.SetMRMLScene(scene)
        node = self._logic.GetLayoutNode()
        node.AddObserver(vtk.vtkCommand.ModifiedEvent, self._make_widgets, -1.0)
        scene.AddObserver(scene.EndBatchProcessEvent, self._make_widgets)
        node.SetViewArrangement(FOUR_UP)

    def setLayout(self, number):
        node = self._logic.GetLayoutNode()
        if number != node.GetViewArrangement():
            node.RemoveAllMaximizedViewNodes()
            node.SetViewArrangement(number if node.IsLayoutDescription(number) else node.SlicerLayoutConventionalView)

    def layoutLogic(self):
        return self._logic

    def sliceWidget(self, name):
        return self._widgets.get(name)

    def resetThreeDViews(self):
        self.resets += 1

    def _make_widgets(self, *_):
        for node in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
            if node.GetLayoutName() not in self._widgets and not scene.IsBatchProcessing():
                widget = self._widgets[node.GetLayoutName()] = SliceWidget(node)
                self._slice_logics.AddItem(widget.logic)


class ScriptedLoadableModule:
    """This and the next two: Base/Python/slicer/ScriptedLoadableModule.py."""

    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        """Adds the Reload and Test buttons, in developer mode."""


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        qt.QApplication.processEvents()


class Representation:
    """qSlicerScriptedLoadableModuleWidget, as slicer.util.getModuleWidget uses it."""

    def __init__(self, module):
        self.parent = qt.QWidget()
        self.parent.setLayout(qt.QVBoxLayout())
        self._widget = module.OWTSlicerWidget(self.parent)
        self._widget.setup()

    def self(self):
        return self._widget


def attach(logic):
    logic.SetMRMLApplicationLogic(application_logic)
    logic.SetMRMLScene(scene)
    return logic


@vtk.calldata_type(vtk.VTK_OBJECT)
def _add_item(_, event, node):
    """This and the next: qSlicerSubjectHierarchyPluginLogic.cxx."""
    if node.IsA("vtkMRMLDisplayableNode") and not node.GetHideFromEditors() and not scene.IsImporting():
        hierarchy = scene.GetSubjectHierarchyNode()
        hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _remove_item(_, event, node):
    if node.IsA("vtkMRMLDisplayableNode") and not scene.IsClosing():
        hierarchy = scene.GetSubjectHierarchyNode()
        if item := hierarchy.GetItemByDataNode(node):
            hierarchy.RemoveItem(item, False, False)


def _select_module(name):
    """qSlicerModulePanel.cxx leaves the present module, and SegmentEditor.py makes its node on entering."""
    assert name == "SegmentEditor"
    slicer.modules.owtslicer.widgetRepresentation().self().exit()
    if scene.GetSingletonNode(name, "vtkMRMLSegmentEditorNode") is None:
        node = slicer.vtkMRMLSegmentEditorNode()
        node.SetSingletonTag(name)
        scene.AddNode(node)


def read_scene(path):
    """File > Add Data on a .mrb, which Slicer unpacks in its cache folder."""
    cache, manager = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    cache.SetRemoteCacheDirectory(str(path.parent / "cache"))
    manager.SetCacheManager(cache)
    scene.SetCacheManager(cache)
    scene.SetDataIOManager(manager)
    assert scene.ReadFromMRB(str(path))


def open_module():
    """Make the module's widget and enter it, as choosing it in the module list does."""
    representation = Representation(module)
    slicer.modules.owtslicer = SimpleNamespace(widgetRepresentation=lambda: representation)
    representation.parent.resize(430, 760)
    representation.parent.show()
    representation.self().enter()
    return representation.self()


scene = slicer.mrmlScene = slicer.vtkMRMLScene()
slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
application_logic = slicer.vtkSlicerApplicationLogic()
application_logic.SetMRMLScene(scene)
slicer.modules = SimpleNamespace()
for name, kind in {
    "Colors": slicer.vtkMRMLColorLogic,
    "Volumes": slicer.vtkSlicerVolumesLogic,
    "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
}.items():
    application_logic.SetModuleLogic(name, logic := attach(kind()))
    setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
application_logic.SetColorLogic(slicer.modules.colors.logic())
slicer.modules.colors.logic().AddDefaultColorNodes()
link_logic = attach(slicer.vtkMRMLSliceLinkLogic())
scene.AddObserver(scene.NodeAddedEvent, _add_item)
scene.AddObserver(scene.NodeAboutToBeRemovedEvent, _remove_item)
layout_manager = None

slicer.app = SimpleNamespace(  # qSlicerApplication.h and qSlicerCoreApplication.h
    applicationLogic=lambda: application_logic,
    layoutManager=lambda: layout_manager,
    moduleManager=lambda: SimpleNamespace(module=lambda name: getattr(slicer.modules, name.lower())),
    processEvents=qt.QApplication.processEvents,
)
slicer.util.selectModule = _select_module
slicer.qSlicerScriptedLoadableModuleWidget = Representation
bases = sys.modules["slicer.ScriptedLoadableModule"] = types.ModuleType("slicer.ScriptedLoadableModule")
vars(bases).update({name: value for name, value in globals().items() if name.startswith("ScriptedLoadableModule")})

sys.path.insert(0, str(MODULE_FOLDER))  # qSlicerScriptedLoadableModuleFactory.cxx
module = import_module("OWTSlicer")
# qSlicerApplicationHelper.txx: the modules are instantiated, and then the main window restores the last layout.
description = module.OWTSlicer(SimpleNamespace()).parent
layout_manager = LayoutManager()
layout_manager.setLayout(int(os.environ.get("OWT_LAST_LAYOUT", FOUR_UP)))
