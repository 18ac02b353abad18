"""What the slice views show, and where they look."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer
import vtk

from OWTSlicerLib import marks

# The module's own slice views
SCAN = "OWTScan"
BESIDE = "OWTBeside"
BLEND = "OWTBlend"
MATCH = "OWTMatch"
BEFORE, BETWEEN, AFTER = VISITS = ("OWTBefore", "OWTBetween", "OWTAfter")
_LABELS = {SCAN: "Scan", BESIDE: "OWT", BLEND: "Blend", MATCH: "Match"}
_LABELS |= {BEFORE: "Before", BETWEEN: "Blend", AFTER: "After"}
_LAYOUTS = {(SCAN, BESIDE): 7401, (SCAN, BLEND, MATCH): 7402, VISITS: 7403, (BEFORE, AFTER): 7404}
_GROUP = 74  # linking stays within a view group, so the user's views are not linked with these
_EARLIER = "OWT.EarlierLayout"
_KEPT_OUT = "OWT.KeptOut"
_WITHIN = 0.35  # of a box's depth, from its middle: further out, a slice shows little of a round organ
_prepared: set[Any] = set()  # scenes
_spans: dict[Any, tuple[tuple[int, int], float]] = {}  # for each of the module's slice nodes: pixels and millimetres


def prepare() -> None:
    """Register the layouts and start marking views.

    The main window makes the layout node and restores the last layout in one go, before modules are set up. So the
    layouts are registered as that node joins the scene.
    """
    scene = slicer.mrmlScene
    if scene not in _prepared:
        _prepared.add(scene)
        scene.AddObserver(scene.NodeAddedEvent, _register)
        for layout in slicer.util.getNodesByClass("vtkMRMLLayoutNode"):
            _register(scene, "", layout)
    marks.watch()


def on_screen() -> Any:
    """The volume in the first slice view."""
    composite = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSliceCompositeNode")
    return composite and slicer.mrmlScene.GetNodeByID(composite.GetBackgroundVolumeID() or "")


def shows(volume: Any) -> bool:
    """Whether the volume is a layer of any slice view in the present layout."""
    manager = slicer.app.layoutManager()
    present = {view.GetLayoutName() for view in manager.layoutLogic().GetViewNodes()} if manager else set()
    return any(
        volume.GetID() in (composite.GetBackgroundVolumeID(), composite.GetForegroundVolumeID())
        for composite in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
        if composite.GetLayoutName() in present or not manager
    )


def show(volume: Any, fit: bool = False) -> None:
    """One volume, in the user's own layout."""
    restore()
    _set_background(volume)
    if fit:
        slicer.app.applicationLogic().FitSliceToAll()


def replace(old: Any, new: Any) -> None:
    for composite in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        if composite.GetBackgroundVolumeID() == old.GetID():
            composite.SetBackgroundVolumeID(new.GetID())


def show_linked(volumes: dict[str, Any], scan: Any = None) -> None:
    """A volume for each of the module's views. They start at the slice that the user was on.

    ``scan`` is the one that is worked on, where no view is the scan's own.
    """
    if (layout := _layout_node()) is None:
        return
    number = _LAYOUTS[tuple(volumes)]
    earlier = layout.GetViewArrangement()
    if earlier not in _LAYOUTS.values():
        layout.SetAttribute(_EARLIER, str(earlier))
    maximised = layout.GetMaximizedViewNode(0) if layout.GetNumberOfMaximizedViewNodes() else None
    if not (maximised and maximised.GetLayoutName() == [*volumes][-1]):  # or the user is looking at the result
        layout.RemoveAllMaximizedViewNodes()
    slicer.app.layoutManager().setLayout(number)
    _set_background(scan or volumes[SCAN])
    logics = [slicer.app.applicationLogic().GetSliceLogicByLayoutName(name) for name in volumes]
    for logic, volume in zip(logics, volumes.values(), strict=True):
        logic.GetSliceNode().SetViewGroup(_GROUP)  # loading a scene turns any group but 0 into 1
        composite = logic.GetSliceCompositeNode()
        composite.SetBackgroundVolumeID(volume and volume.GetID())
        composite.SetLinkedControl(True)
        composite.SetHotLinkedControl(True)
    if earlier != number:
        lead = logics[0].GetSliceNode()
        first = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSliceNode")
        logics[0].FitSliceToAll()
        lead.JumpSliceByOffsetting(*_matrix(first)[:3, 3])
        span = min(lead.GetFieldOfView()[:2])
        for node in (logic.GetSliceNode() for logic in logics):
            node.GetSliceToRAS().DeepCopy(lead.GetSliceToRAS())
            node.UpdateMatrices()
            _set_span(node, span)
    _keep_segments_out([name for name in volumes if name not in (SCAN, BESIDE)])
    marks.watch()


def restore() -> None:
    """Leave the module's layouts."""
    layout = _layout_node()
    if layout and layout.GetViewArrangement() in _LAYOUTS.values():
        slicer.app.layoutManager().setLayout(int(layout.GetAttribute(_EARLIER) or layout.SlicerLayoutFourUpView))
    _keep_segments_out([])


def leave_match() -> None:
    if in_layout(MATCH):
        restore()


def in_layout(name: str) -> bool:
    """Whether the layout has this one of the module's views."""
    layout = _layout_node()
    return bool(layout) and any(name in names and layout.GetViewArrangement() == _LAYOUTS[names] for names in _LAYOUTS)


def show_only_in(display: Any, name: str) -> None:
    """Let a display node be seen in that slice view alone."""
    view = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode")
    display.RemoveAttribute(_KEPT_OUT)
    display.SetViewNodeIDs([view.GetID()] if view else [])
    display.SetVisibility(bool(view))


def centre(point: Sequence[float] | np.ndarray) -> None:
    for node in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        node.JumpSliceByCentering(*point)


def reach(boxes: Sequence[Sequence[np.ndarray]]) -> None:
    """Move each view whose slice misses all the boxes, given by their corners, to the middle of the first."""
    for node in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        normal, origin = _matrix(node)[:3, 2:].T
        heights = [(box - origin) @ normal for box in boxes]
        if heights and all(abs(height.mean()) > _WITHIN * np.ptp(height) for height in heights):
            node.JumpSliceByOffsetting(*np.mean(boxes[0], 0))


def centre_3d() -> None:
    if slicer.app.layoutManager():
        slicer.util.resetThreeDViews()


def edit(volume: Any, segmentation: Any) -> None:
    """Turn to Segment Editor, which takes its nodes from a singleton (SegmentEditor.py)."""
    show(volume)
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    editor.SetAndObserveSegmentationNode(segmentation)
    editor.SetAndObserveSourceVolumeNode(volume)


def hold_scale() -> None:
    """Keep the module's views at one scale when they are resized: a new view gets its size only after it is filled.

    This is polled, because the slice logic ignores a change that is made within the node's own event.
    """
    for node, (size, millimetres) in _spans.items():
        if node.GetDimensions()[:2] == size:
            _spans[node] = (size, min(node.GetFieldOfView()[:2]))  # the user may have zoomed
        else:
            _set_span(node, millimetres)


def _set_span(node: Any, millimetres: float) -> None:
    """Show this much across the view's shorter side."""
    size = node.GetDimensions()[:2]
    _spans[node] = (size, millimetres)
    node.SetFieldOfView(*(millimetres * side / max(min(size), 1) for side in size), node.GetFieldOfView()[2])


def _set_background(volume: Any) -> None:
    for composite in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        if composite.GetLayoutName() not in _LABELS:
            composite.SetBackgroundVolumeID(volume.GetID())
    marks.watch()


def _keep_segments_out(names: list[str]) -> None:
    """Segments show in every view unless told otherwise, and do not belong over another patient's scan."""
    views = slicer.util.getNodesByClass("vtkMRMLAbstractViewNode")
    for display in slicer.util.getNodesByClass("vtkMRMLSegmentationDisplayNode"):
        if names and (display.GetAttribute(_KEPT_OUT) or not display.GetNumberOfViewNodeIDs()):
            display.SetAttribute(_KEPT_OUT, "1")
            display.SetViewNodeIDs([view.GetID() for view in views if view.GetLayoutName() not in names])
        elif not names and display.GetAttribute(_KEPT_OUT):
            display.RemoveAttribute(_KEPT_OUT)
            display.RemoveAllViewNodeIDs()


@vtk.calldata_type(vtk.VTK_OBJECT)
def _register(scene: Any, event: str, node: Any) -> None:
    if node.IsA("vtkMRMLLayoutNode"):
        for names, number in _LAYOUTS.items():
            if not node.IsLayoutDescription(number):
                node.AddLayoutDescription(number, _description(names))


def _layout_node() -> Any:
    """None when Slicer runs without its main window."""
    manager = slicer.app.layoutManager()
    return manager.layoutLogic().GetLayoutNode() if manager else None


def _matrix(slice_node: Any) -> np.ndarray:
    return slicer.util.arrayFromVTKMatrix(slice_node.GetSliceToRAS())


def _description(names: Sequence[str]) -> str:
    def view(name: str) -> str:
        values = {"orientation": "Axial", "viewlabel": _LABELS[name], "viewcolor": "#C8C8C8", "viewgroup": _GROUP}
        entries = "".join(
            f'<property name="{key}" action="default">{value}</property>' for key, value in values.items()
        )
        return f'<item><view class="vtkMRMLSliceNode" singletontag="{name}">{entries}</view></item>'

    row = f'<layout type="horizontal">{"".join(map(view, names))}</layout>'
    if BESIDE not in names:
        return row
    solid = (
        '<view class="vtkMRMLViewNode" singletontag="1"><property name="viewlabel" action="default">1</property></view>'
    )
    return (
        f'<layout type="vertical" split="true"><item splitSize="600">{row}</item>'
        f'<item splitSize="400">{solid}</item></layout>'
    )
