"""A volume node as the model should see it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk

from OWTEngine.errors import InputError
from OWTEngine.scans.scan import Scan
from OWTSlicerLib import nodes

_SLIGHT = 0.2  # a transform that stays this close to the identity, about 11 degrees, is taken for a registration


@dataclass(frozen=True)
class Source:
    """Equal to an earlier one only if the model would be given the same scan."""

    node: Any
    modified: int
    modality: str | None
    geometry: tuple[float, ...]
    turning: tuple[float, ...]

    @classmethod
    def of(cls, node: Any) -> "Source":
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        item = hierarchy.GetItemByDataNode(node)
        name = slicer.vtkMRMLSubjectHierarchyConstants.GetDICOMSeriesModalityAttributeName()
        matrix = vtk.vtkMatrix4x4()
        node.GetIJKToRASMatrix(matrix)
        return cls(
            node,
            node.GetImageData().GetMTime(),
            (item and hierarchy.GetItemAttribute(item, name)) or None,
            tuple(slicer.util.arrayFromVTKMatrix(matrix).flat),
            tuple(_turn(node).flat),
        )

    @property
    def content(self) -> object:
        """Changes with the voxels and their grid, but not with the parent transform."""
        return self.modified, self.geometry

    @property
    def affine(self) -> np.ndarray:
        """From (i, j, k) to the node's own coordinates."""
        return np.reshape(self.geometry, (4, 4))

    @property
    def back(self) -> np.ndarray:
        """From the frame that the worker was given to the node's own."""
        return np.linalg.inv(np.reshape(self.turning, (4, 4)))

    @property
    def notes(self) -> list[str]:
        turned = "The scan's transform turns, mirrors or scales it, so the model read it as the views show it."
        return [] if np.array_equal(self.back, np.eye(4)) else [turned]

    @property
    def scan(self) -> Scan:
        """Its voxels are the node's own memory."""
        return Scan(
            slicer.util.arrayFromVolume(self.node), np.reshape(self.turning, (4, 4)) @ self.affine, self.modality
        )

    def to_own(self, point: Any) -> np.ndarray:
        """A position from the worker, in the node's own coordinates."""
        return self.back[:3, :3] @ point


def is_scan(node: Any) -> bool:
    """A grey-scale volume of a patient: no label map, and nothing that this module put in the scene."""
    return (
        node is not None
        and node.GetClassName() == "vtkMRMLScalarVolumeNode"
        and not node.GetAttribute(nodes.ROLE)
        and node.GetImageData() is not None
        and node.GetImageData().GetPointData().GetScalars() is not None
        and node.GetImageData().GetNumberOfScalarComponents() == 1
    )


def check_scan(node: Any) -> None:
    if not is_scan(node):
        raise InputError("That node is not a patient's scan. Give a grey-scale CT or MRI volume.")


def scans() -> list[Any]:
    volumes = slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
    return [node for node in volumes if is_scan(node) and not node.GetHideFromEditors()]


def to_world(node: Any, point: Any) -> np.ndarray:
    world = [0.0, 0.0, 0.0]
    node.TransformPointToWorld([float(value) for value in point], world)
    return np.array(world)


def _turn(node: Any) -> np.ndarray:
    """How the parent transforms, linear or not, turn the scan as a whole.

    The views take the patient's head and left from the world, so the model must too. A shift or a slight turn changes
    neither, and is left out: then the segments are those of the file, and nudging the transform costs no encoding.
    """
    turn = np.eye(4)
    if node.GetParentTransformNode():
        bounds = [0.0] * 6
        node.GetBounds(bounds)
        centre = np.reshape(bounds, (3, 2)).mean(1)
        axes = np.transpose([to_world(node, centre + step) - to_world(node, centre - step) for step in 50 * np.eye(3)])
        if np.abs(axes / 100 - np.eye(3)).max() > _SLIGHT and abs(np.linalg.det(axes / 100)) > 1e-9:
            turn[:3, :3] = (axes / 100).round(6)
    return turn
