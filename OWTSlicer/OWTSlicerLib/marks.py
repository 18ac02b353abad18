"""A warning across each slice view that shows a volume which is not the patient's image, however it got there."""

from typing import Any

import slicer
import vtk

from OWTSlicerLib import nodes

_actors: dict[str, Any] = {}  # by view name
_watched: set[Any] = set()


def watch() -> None:
    """From now on, for as long as Slicer runs."""
    scene = slicer.mrmlScene
    if scene not in _watched:
        _watched.add(scene)
        scene.AddObserver(scene.EndBatchProcessEvent, lambda *_: watch(), -1.0)  # after the views have been made
        scene.AddObserver(scene.NodeAddedEvent, _added)
    for composite in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        if composite not in _watched:
            _watched.add(composite)
            composite.AddObserver(vtk.vtkCommand.ModifiedEvent, _update)
        _update(composite)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _added(scene: Any, event: str, node: Any) -> None:
    if node.IsA("vtkMRMLSliceCompositeNode"):
        watch()


def _update(composite: Any, event: str = "") -> None:
    manager = slicer.app.layoutManager()
    name = composite.GetLayoutName()
    if not (widget := manager and name and manager.sliceWidget(name)):
        return
    layers = (composite.GetBackgroundVolumeID(), composite.GetForegroundVolumeID())
    volumes = filter(None, (slicer.mrmlScene.GetNodeByID(layer) for layer in layers if layer))
    text = "\n".join(filter(None, (volume.GetAttribute(nodes.MARK) for volume in volumes)))
    if name not in _actors:
        _actors[name] = _actor()
    actor = _actors[name]
    view = widget.sliceView()
    renderer = view.renderWindow().GetRenderers().GetFirstRenderer()
    if text != actor.GetInput() or (text and not renderer.HasViewProp(actor)):
        actor.SetInput(text)
        renderer.RemoveViewProp(actor)
        if text:
            renderer.AddViewProp(actor)
        view.scheduleRender()


def _actor() -> Any:
    actor = vtk.vtkTextActor()
    actor.SetInput("")
    actor.GetPositionCoordinate().SetCoordinateSystemToNormalizedViewport()
    actor.SetPosition(0.5, 0.98)
    style = actor.GetTextProperty()
    style.SetJustificationToCentered()
    style.SetVerticalJustificationToTop()
    style.SetFontSize(14)
    style.SetBold(True)
    style.SetColor(1, 0.85, 0.1)
    style.SetBackgroundOpacity(0.7)
    return actor
