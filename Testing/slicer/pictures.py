"""Render the guide's pictures from the real panel and views: ``python -m Testing.slicer.pictures [FOLDER]``."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK
import slicer
import vtk
from PIL import Image
from vtk.util.numpy_support import vtk_to_numpy

from OWTEngine.inference.demo import sample_scan
from OWTEngine.search.library import Library
from Testing.slicer import app_standin
from Testing.slicer.user import User, slice_logic, visible_views

_windows = {}


def render(node, size):
    """One view, through Slicer's own displayable managers."""
    flat = node.IsA("vtkMRMLSliceNode")
    if node not in _windows:
        _windows[node] = _slice_window(node) if flat else _window(node, vtk.vtkRenderer(), "ThreeD", "3D")
    window, renderer, *_ = _windows[node]
    window.SetSize(*size)
    if not flat:
        renderer.SetBackground(0.6, 0.62, 0.8)
        camera = renderer.GetActiveCamera()
        camera.SetFocalPoint(0, 0, 0)
        camera.SetPosition(0, 1, 0)  # facing the patient
        camera.SetViewUp(0, 0, 1)
        renderer.ResetCamera()
        camera.Zoom(1.3)
    window.Render()
    grab = vtk.vtkWindowToImageFilter()
    grab.SetInput(window)
    grab.ReadFrontBufferOff()
    grab.Update()
    return Image.fromarray(vtk_to_numpy(grab.GetOutput().GetPointData().GetScalars()).reshape(*size[::-1], 3)[::-1])


def _slice_window(node):
    widget = app_standin.layout_manager.sliceWidget(node.GetLayoutName())
    mapper, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
    mapper.SetColorWindow(255)
    mapper.SetColorLevel(127.5)
    actor.SetMapper(mapper)
    actor.SetLayerNumber(-1)  # or the voxels cover the segments and the mark
    widget.renderer.AddViewProp(actor)
    widget.renderer.AddObserver(
        "StartEvent", lambda *_: mapper.SetInputConnection(widget.logic.GetImageDataConnection())
    )
    return _window(node, widget.renderer, "Slice", "2D")


def _window(node, renderer, kind, dimensions):
    window, interactor = vtk.vtkRenderWindow(), vtk.vtkGenericRenderWindowInteractor()
    window.SetOffScreenRendering(True)
    window.SetMultiSamples(0)
    window.AddRenderer(renderer)
    interactor.SetRenderWindow(window)
    factory = getattr(slicer, f"vtkMRML{kind}ViewDisplayableManagerFactory").GetInstance()
    factory.SetMRMLApplicationLogic(app_standin.application_logic)
    if not factory.IsDisplayableManagerRegistered(manager := f"vtkMRMLSegmentationsDisplayableManager{dimensions}"):
        factory.RegisterDisplayableManager(manager)
    group = slicer.vtkMRMLDisplayableManagerGroup()
    group.Initialize(factory, renderer)
    group.SetMRMLDisplayableNode(node)
    return window, renderer, interactor, group


def shoot(user, path, columns=2, views=None):
    """The panel, with the layout's views to its right."""
    parent = user.widget.parent
    user.idle()
    parent.resize(430, parent.sizeHint.height())
    user.idle()
    parent.grab().save(str(path))
    with Image.open(path) as grabbed:
        panel = grabbed.convert("RGB")
    views = visible_views()[:views]
    rows = -(-len(views) // columns)
    width, height = 900 // columns, panel.height // rows
    for node in views:
        if node.IsA("vtkMRMLSliceNode"):
            slice_logic(node.GetLayoutName()).ResizeSliceNode(width - 2, height - 2)
    user.idle()
    page = Image.new("RGB", (panel.width + 900, panel.height), "grey")
    page.paste(panel)
    for number, node in enumerate(views):
        corner = panel.width + number % columns * width, number // columns * height
        page.paste(render(node, (width - 2, height - 2)), corner)
    page.save(path, optimize=True)


def write_variants(folder):
    """Stand-ins for other patients: the sample scan, stretched and with another contrast."""
    scan, notes = SimpleITK.ReadImage(sample_scan()), {}
    for number, (scale, shift) in enumerate([((1.05, 0.9, 1), 20), ((0.85, 0.85, 0.9), -15), ((1, 1.2, 1.1), 0)], 1):
        other = scan + shift
        other.SetSpacing(np.multiply(scan.GetSpacing(), scale).tolist())
        SimpleITK.WriteImage(other, folder / f"case{number}.nii.gz")
        notes[number] = f"the sample, resized, {shift:+} HU"
    return notes


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    user = User()
    display = user.load(name="CTChest").GetDisplayNode()
    display.SetAutoWindowLevel(False)
    display.SetWindowLevel(400, 75)
    user.tick("liver", "spleen")
    user.view("side by side")
    shoot(user, folder / "slicer-groups.png", views=2)

    user.click(user.panel.groups.all)
    user.view("scan")
    user.segment()
    user.click_row(user.panel.results.table, 0)
    shoot(user, folder / "slicer-segments.png")

    slicer.mrmlScene.RemoveNode(user.logic.masks.segmentation)
    with tempfile.TemporaryDirectory() as scratch:
        scans, library, searching = Path(scratch, "scans"), Path(scratch, "library"), user.panel.searching
        scans.mkdir()
        notes = write_variants(scans)
        user.click(searching.choose, library)
        user.click(searching.add, scans)
        Library(library).set_notes(notes)
        user.click(user.panel.groups.none)
        user.tick("liver")
        user.click(searching.find)
        user.click_row(searching.table, 2)
        shoot(user, folder / "slicer-similar.png", columns=3)
    user.quit()
    for *_, group in _windows.values():
        group.SetMRMLDisplayableNode(None)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "docs/pictures"))
