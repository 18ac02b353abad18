"""Which volume nodes are scans, and how the model reads one that lies under transforms."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from OWTEngine.errors import InputError
from OWTEngine.scans.limits import check_size
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.visit import Visit
from OWTEngine.worker.outlines import Outline
from OWTSlicerLib import nodes
from OWTSlicerLib.client import Steps, Worker

_FILE = "OWT.File"  # of a volume that the worker has read
_SLIGHT_TURN = 0.2  # the sine of 11.5 degrees: no more than patients differ in how they lie
_RIGID = 2e-4  # a rigid matrix that was typed to four decimals keeps its axes' squared lengths this close to 1


@dataclass(frozen=True)
class InputVolume:
    """A volume node at one moment. Equal to an earlier one only if the model would be given the same scan.

    The model reads the scan as the views show it. Three frames are in play: the worker's, that of the results, which
    is the one beneath ``parent``, and the world.
    """

    node: Any
    modality: str | None
    modified: int  # VTK's time stamp of the voxels
    geometry: tuple[float, ...]  # the matrix from (i, j, k) to the node's own frame
    turn: tuple[float, ...]  # the matrix from the results' frame to the worker's
    warp: tuple[tuple[str, int], ...]  # if a transform is not linear: the ID and time stamp of each, inside out

    @classmethod
    def of(cls, node: Any) -> "InputVolume":
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        item = hierarchy.GetItemByDataNode(node)
        name = slicer.vtkMRMLSubjectHierarchyConstants.GetDICOMSeriesModalityAttributeName()
        modality = (item and hierarchy.GetItemAttribute(item, name)) or None
        warp = _warp(node)
        turn = np.eye(4) if warp else _turn(node)
        return cls(node, modality, node.GetImageData().GetMTime(), tuple(_affine(node).flat), tuple(turn.flat), warp)

    @property
    def content(self) -> object:
        """Changes when earlier segments or their numbers no longer hold."""
        return self.modified, self.geometry, self.turn, self.warp

    @property
    def parent(self) -> str | None:
        """The ID of the transform under which results go. Those of a warped scan lie in the world."""
        return None if self.warp else self.node.GetTransformNodeID()

    @property
    def growth(self) -> float:
        """The factor by which ``parent`` multiplies volumes."""
        return abs(float(np.linalg.det(self._turn)))

    @property
    def notes(self) -> list[str]:
        if self.warp:
            return ["The scan is under a non-linear transform, so the results are those of the hardened scan."]
        if np.array_equal(self._turn, np.eye(4)):
            return []
        note = "The scan's transform turns, mirrors or scales it, so the model read it as the views show it."
        return [note] if round(self.growth, 2) == 1 else [f"{note} Volumes are {self.growth:.2f} times the file's."]

    @property
    def unwarped(self) -> Scan:
        """The node's own memory, with no non-linear transform applied."""
        return Scan(slicer.util.arrayFromVolume(self.node), self._turn @ _affine(self.node), self.modality)

    def scan(self) -> Scan:
        """What the worker is given. A warped scan is resampled as Slicer's Harden Transform does, which is slow."""
        if not self.warp:
            return self.unwarped
        grid = self.unwarped.grid
        corners = grid.to_index(np.array([to_world(self.node, corner) for corner in grid.corners()]))
        check_size(tuple(int(side) + 1 for side in np.ptp(corners, axis=0)), Path("The transformed scan"))
        copy = slicer.vtkMRMLScalarVolumeNode()
        copy.SetHideFromEditors(True)
        copy.CopyOrientation(self.node)
        copy.SetAndObserveImageData(self.node.GetImageData())  # hardening makes a new image, and leaves this one
        slicer.mrmlScene.AddNode(copy)  # the new extent comes from the parent; ApplyTransform alone would crop
        try:
            copy.SetAndObserveTransformNodeID(self.node.GetTransformNodeID())
            copy.HardenTransform()
        finally:
            slicer.mrmlScene.RemoveNode(copy)
        return Scan(slicer.util.arrayFromVolume(copy), _affine(copy), self.modality)

    def place(self, affine: Any) -> np.ndarray:
        """A grid's matrix from the worker, in the results' frame."""
        return np.linalg.inv(self._turn) @ affine

    def place_point(self, point: Any) -> np.ndarray:
        """A position from the worker, in the results' frame."""
        return self.place([*point, 1])[:3]

    def place_outline(self, outline: Outline) -> Outline:
        return replace(outline, affine=self.place(outline.affine))

    def place_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """A row from the worker, with its positions and its lesions' in the results' frame."""
        row = dict(row)
        if row.get("centre_ras"):
            row["centre_ras"] = self.place_point(row["centre_ras"]).round(1).tolist()
        if self.parent and row.get("stops"):  # the engine's heights are not those that Slicer shows
            row["stops"] = [stop.partition(" at ")[0] for stop in row["stops"]]
        if "lesions" in row:
            row["lesions"] = list(map(self.place_row, row["lesions"]))
        return row

    def in_world(self, point: Any) -> np.ndarray:
        """A position from the worker, in the world."""
        return self.place_point(point) if self.warp else to_world(self.node, self.place_point(point))

    @property
    def _turn(self) -> np.ndarray:
        return np.reshape(self.turn, (4, 4))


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


def send(worker: Worker, scan: Scan) -> Steps[dict[str, Any]]:
    """Leave a scan's voxels for the worker. Returns the arguments with which a request picks them up."""
    yield from worker.send(scan.voxels)
    return {
        "shape": scan.voxels.shape,
        "dtype": scan.voxels.dtype.name,
        "affine": scan.affine,
        "modality": scan.modality,
    }


def receive(worker: Worker, shape: Sequence[int], dtype: str) -> Steps[Any]:
    """An image of the voxels that the worker has left."""
    image = vtk.vtkImageData()
    image.SetDimensions(shape[::-1])
    image.AllocateScalars(numpy_support.get_vtk_array_type(np.dtype(dtype)), 1)
    yield from worker.receive(numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()).reshape(shape))
    return image


def add(name: str, image: Any, affine: np.ndarray, modality: str | None, file: str) -> Any:
    """A volume for a scan that the worker has read."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
    node.SetName(name)
    node.SetAttribute(_FILE, file)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(affine))
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetAutoWindowLevel(False)  # it would read every voxel
    node.SetAndObserveImageData(image)
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if modality and (item := hierarchy.GetItemByDataNode(node)):
        attribute = slicer.vtkMRMLSubjectHierarchyConstants.GetDICOMSeriesModalityAttributeName()
        hierarchy.SetItemAttribute(item, attribute, modality)
    return node


def put_blend(role: str, name: str, volume: InputVolume, blend: dict[str, Any]) -> Any:
    """The role's volume, filled with a blend that the worker has drawn in the scan's frame."""
    mark = f"{nodes.GENERATED} blend\nnot a patient's image"
    node = nodes.volume(role, f"{nodes.GENERATED} {name}", mark, volume.place(blend["affine"]), blend["window"])
    nodes.put_under(volume.parent, role)
    slicer.util.updateVolumeFromArray(node, blend["voxels"])
    return node


def file_of(node: Any) -> Path | None:
    """The file that the volume was read from, or one of them."""
    instances = (node.GetAttribute("DICOM.instanceUIDs") or "").split()
    database = getattr(slicer, "dicomDatabase", None)
    storage = node.GetStorageNode()
    names = (
        instances and database and database.fileForInstance(instances[0]),
        node.GetAttribute(_FILE),
        storage and storage.GetFullNameFromFileName(),
    )
    return next((Path(name) for name in names if name and Path(name).is_file()), None)


def visit_of(node: Any) -> Visit:
    """Empty unless the volume came from DICOM."""
    from OWTEngine.scans.dicom.visit import read_visit  # the panel must open before its packages are installed

    with suppress(InputError):
        if file := file_of(node):
            return read_visit(file)
    return Visit()


def to_world(node: Any, point: Any) -> np.ndarray:
    """A position in the node's own frame, in the world."""
    world = [0.0, 0.0, 0.0]
    node.TransformPointToWorld([float(value) for value in point], world)
    return np.array(world)


def _affine(node: Any) -> np.ndarray:
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def _warp(node: Any) -> tuple[tuple[str, int], ...]:
    transform = node.GetParentTransformNode()
    if transform is None or transform.IsTransformToWorldLinear():
        return ()
    stamps = []
    while transform:
        mapping = transform.GetTransformToParent()
        if mapping:
            mapping.Update()  # an inverse is made at its first use, which would look like a change
        stamps.append((transform.GetID(), mapping.GetMTime() if mapping else 0))
        transform = transform.GetParentTransformNode()
    return tuple(stamps)


def _turn(node: Any) -> np.ndarray:
    """How linear transforms turn, mirror or scale the scan.

    A shift or a slight turn changes no size and no side of the patient, and is left out: then the segments are those
    of the file, and nudging a registration costs no encoding.
    """
    turn = np.eye(4)
    if transform := node.GetParentTransformNode():
        axes = slicer.util.arrayFromTransformMatrix(transform, toWorld=True)[:3, :3]
        rigid = np.abs(axes.T @ axes - np.eye(3)).max() < _RIGID
        slight = np.abs(axes - np.eye(3)).max() < _SLIGHT_TURN
        if not (rigid and slight) and np.linalg.matrix_rank(axes) == 3:  # a matrix that is being typed may be flat
            turn[:3, :3] = axes
    return turn
