"""The nodes that the module makes, changes and removes as it likes: one for each role."""

from typing import Any

import numpy as np
import slicer

from OWTSlicerLib.settings import parameter_node

ROLE = "OWT.Role"
MARK = "OWT.Mark"  # the warning that a view must carry while it shows the volume
GENERATED = "MODEL-GENERATED"


def find(role: str) -> Any:
    """The reference rules out a user's copy. The attribute rules out a node that was given a stale reference's ID."""
    node = parameter_node().GetNodeReference(role)
    return node if node and node.GetAttribute(ROLE) == role else None


def make(role: str, kind: str, saved: bool = False, hidden: bool = False) -> Any:
    if (node := find(role)) is None:
        node = getattr(slicer, kind)()
        node.SetAttribute(ROLE, role)
        node.SetName(f"OWT {role}")
        node.SetSaveWithScene(saved)
        node.SetHideFromEditors(hidden)
        slicer.mrmlScene.AddNode(node)
        if not node.IsA("vtkMRMLTransformNode"):
            node.CreateDefaultDisplayNodes()
            node.GetDisplayNode().SetSaveWithScene(saved)
        if hidden and node.IsA("vtkMRMLSegmentationNode"):
            _add_hidden_item(node)
        parameter_node().SetNodeReferenceID(role, node.GetID())
    return node


def remove(*roles: str) -> None:
    discard(*filter(None, map(find, roles)))


def discard(*nodes: Any) -> None:
    """Any nodes, each with its display and storage."""
    for node in nodes:
        if node.IsA("vtkMRMLVolumeNode"):
            node.SetAndObserveImageData(None)  # or a view that has left the layout keeps the voxels
        for part in filter(None, [node, node.GetDisplayNode(), node.GetStorageNode()]):
            if part.GetScene():
                slicer.mrmlScene.RemoveNode(part)


def put_under(transform_id: str | None, *roles: str) -> None:
    for node in filter(None, map(find, roles)):
        if node.GetTransformNodeID() != transform_id:
            node.SetAndObserveTransformNodeID(transform_id)


def volume(
    role: str, name: str, mark: str, affine: np.ndarray, window: tuple[float, float], saved: bool = False
) -> Any:
    """The role's volume, ready for its voxels. A window that the user has adjusted stays while ``window`` does."""
    node = make(role, "vtkMRMLScalarVolumeNode", saved)
    node.SetName(name)
    node.SetAttribute(MARK, mark)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(affine))
    if node.GetAttribute("OWT.Window") != (text := f"{window[0]:g} {window[1]:g}"):
        node.SetAttribute("OWT.Window", text)
        node.GetDisplayNode().SetAutoWindowLevel(False)
        node.GetDisplayNode().SetWindowLevelMinMax(*window)
    return node


def _add_hidden_item(node: Any) -> None:
    """Slicer gives a hidden node no subject hierarchy item, yet logs errors at each segment if it lacks one."""
    node.SetAttribute(slicer.vtkMRMLSubjectHierarchyConstants.GetSubjectHierarchyExcludeFromTreeAttributeName(), "1")
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)
