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
        parameter_node().SetNodeReferenceID(role, node.GetID())
    return node


def remove(*roles: str) -> None:
    for node in filter(None, map(find, roles)):
        for part in filter(None, [node, node.GetDisplayNode(), node.GetStorageNode()]):
            if part.GetScene():
                slicer.mrmlScene.RemoveNode(part)


def follow(volume: Any, *roles: str) -> None:
    """Keep the nodes under the volume's transform."""
    for node in filter(None, map(find, roles)):
        if node.GetTransformNodeID() != volume.GetTransformNodeID():
            node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())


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
