"""Run as a script, apart from any stand-in for Slicer: loads each file given, and saves what it found as FILE.npz."""

import sys

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy


def load(path, node, storage):
    scene = slicer.vtkMRMLScene()
    scene.AddNode(node)
    scene.AddNode(storage)
    storage.SetFileName(path)
    assert storage.ReadData(node)
    return scene


def segmentation(path):
    _scene = load(path, node := slicer.vtkMRMLSegmentationNode(), slicer.vtkMRMLSegmentationStorageNode())
    segments = [node.GetSegmentation().GetNthSegment(n) for n in range(node.GetSegmentation().GetNumberOfSegments())]
    image, matrix = segments[0].GetRepresentation("Binary labelmap"), vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    affine = slicer.util.arrayFromVTKMatrix(matrix)
    affine[:, 3] = affine @ [*image.GetExtent()[::2], 1]
    return {
        "voxels": vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1]).copy(),
        "affine": affine,
        "names": [segment.GetName() for segment in segments],
        "labels": [segment.GetLabelValue() for segment in segments],
        "colours": [segment.GetColor() for segment in segments],
        "terminology": [segment.GetTerminology() for segment in segments],
    }


def named_by_table(path):
    """As Add Data does for a label map, with the colour table beside it chosen."""
    scene = load(
        path.replace(".nii.gz", ".ctbl"), table := slicer.vtkMRMLColorTableNode(), slicer.vtkMRMLColorTableStorageNode()
    )
    node = scene.AddNode(slicer.vtkMRMLSegmentationNode())
    node.SetLabelmapConversionColorTableNodeID(table.GetID())
    storage = scene.AddNode(slicer.vtkMRMLSegmentationStorageNode())
    storage.SetFileName(path)
    assert storage.ReadData(node)
    segments = node.GetSegmentation()
    return {"names": [segments.GetSegment(identifier).GetName() for identifier in segments.GetSegmentIDs()]}


def volume(path):
    _scene = load(path, node := slicer.vtkMRMLScalarVolumeNode(), slicer.vtkMRMLVolumeArchetypeStorageNode())
    node.GetIJKToRASMatrix(matrix := vtk.vtkMatrix4x4())
    return {"affine": slicer.util.arrayFromVTKMatrix(matrix)}


def model(path):
    _scene = load(path, node := slicer.vtkMRMLModelNode(), slicer.vtkMRMLModelStorageNode())
    edges = vtk.vtkFeatureEdges(feature_edges=False, manifold_edges=False, boundary_edges=True, non_manifold_edges=True)
    edges.SetInputData(node.GetPolyData())
    edges.Update()
    points = vtk_to_numpy(node.GetPolyData().GetPoints().GetData())
    faces = vtk_to_numpy(node.GetPolyData().GetPolys().GetConnectivityArray()).reshape(-1, 3)
    return {"triangles": points[faces], "open_edges": edges.GetOutput().GetNumberOfCells()}


if __name__ == "__main__":
    import slicer.util

    for name in sys.argv[1:]:
        np.savez(
            f"{name}.npz", **{".stl": model, ".nii": volume, "i.gz": named_by_table}.get(name[-4:], segmentation)(name)
        )
