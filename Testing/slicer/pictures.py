"""Render the guide's pictures from the real panel and views: ``python -m Testing.slicer.pictures [SCAN...]``."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK
import slicer
import vtk
from PIL import Image
from vtk.util.numpy_support import vtk_to_numpy

import OWTEngine
from OWTEngine.inference.demo import sample_scan
from OWTEngine.scans.write import write_picture
from Testing.slicer import app_standin
from Testing.slicer.painted import with_lesions
from Testing.slicer.user import User, as_scan, cells, slice_logic, visible_views

WIDTH = 700  # of all the views
_BODY_MM = (400, 350)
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
    marks = list(widget.renderer.GetViewProps())
    widget.renderer.RemoveAllViewProps()
    for prop in (actor, *marks):  # the voxels first, as in Slicer, or they cover the mark
        widget.renderer.AddViewProp(prop)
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


def shoot(user, path, columns=1, views=None):
    """The panel, with the layout's views to its right. Each shows the scan's middle, at its own slice."""
    parent = user.widget.parent
    user.idle()
    parent.resize(430, parent.heightForWidth(430))
    user.idle()
    parent.grab().save(str(path))
    with Image.open(path) as grabbed:
        panel = grabbed.convert("RGB")
    views = [view for number, view in enumerate(visible_views()) if views is None or number in views]
    rows = -(-len(views) // columns)
    width, height = WIDTH // columns, panel.height // rows
    for node in views:
        if node.IsA("vtkMRMLSliceNode"):
            slice_logic(node.GetLayoutName()).ResizeSliceNode(width - 2, height - 2)
    user.idle()
    middle = as_scan(user.logic.current.volume).grid.corners().mean(0)
    pixel_mm = max(np.divide(_BODY_MM, (width, height)))
    for node in (view for view in views if view.IsA("vtkMRMLSliceNode")):
        matrix = slicer.util.arrayFromVTKMatrix(node.GetSliceToRAS())
        normal, place = matrix[:3, 2:].T
        node.JumpSliceByCentering(*(middle + normal * ((place - middle) @ normal)))
        node.SetFieldOfView(pixel_mm * (width - 2), pixel_mm * (height - 2), node.GetFieldOfView()[2])
    page = Image.new("RGB", (panel.width + WIDTH, panel.height), "grey")
    page.paste(panel)
    for number, node in enumerate(views):
        corner = panel.width + number % columns * width, number // columns * height
        page.paste(render(node, (width - 2, height - 2)), corner)
    page.save(path, optimize=True)


def stand_ins(folder):
    """For want of patients: the sample scan, and copies that are stretched and have another contrast."""
    scan = SimpleITK.ReadImage(sample_scan())
    paths = [sample_scan()]
    for number, (scale, shift) in enumerate([((1.05, 0.9, 1), 20), ((0.85, 0.85, 0.9), -15)], 1):
        other = scan + shift
        other.SetSpacing(np.multiply(scan.GetSpacing(), scale).tolist())
        paths.append(folder / f"case{number}.nii.gz")
        SimpleITK.WriteImage(other, paths[-1])
    return paths


def load(user, path):
    display = user.load(path, path.name.partition(".")[0].removesuffix("_image")).GetDisplayNode()
    display.SetAutoWindowLevel(False)
    display.SetWindowLevel(400, 75)


def groups(user, path, scans, scratch):
    user.tick("liver", "spleen")
    user.view("side by side")
    shoot(user, path, views=[0, 1])


def segments(user, path, scans, scratch):
    user.view("scan")
    user.click(user.panel.groups.all)
    user.segment()
    user.click_row(user.panel.results.table, 0)
    shoot(user, path, columns=2)


def lesions(user, path, scans, scratch):
    if scans[0] == sample_scan():
        write_picture(with_lesions(OWTEngine.read_scan(scans[0]))[0], scratch / "painted_lesions.nrrd")
        load(user, scratch / "painted_lesions.nrrd")
    user.view("scan")
    user.tick("liver")
    user.segment()
    user.tick("liver_lesions")
    user.view("side by side")
    if user.panel.results.lesions.rowCount:
        user.click_row(user.panel.results.lesions, 0)
    user.logic.masks.segmentation.GetDisplayNode().SetVisibility2DFill(False)
    shoot(user, path, views=[0, 1])


def similar(user, path, scans, scratch):
    searching = user.panel.searching
    searching.widget.collapsed = False
    OWTEngine.index(scratch / "library", scans[1:])
    user.click(searching.choose, scratch / "library")
    user.tick("liver")
    user.click(searching.find)
    user.click_row(searching.table, 0)
    shoot(user, path)


def follow_up(user, path, scans, scratch):
    """Two simulated visits. At the earlier, the patient lay otherwise, and had one small lesion."""
    chest = OWTEngine.read_scan(sample_scan())
    liver = OWTEngine.segment(chest, "liver").mask.voxels > 0
    chest.voxels[liver] = np.median(chest.voxels[liver])  # its own dark areas would be listed too
    turn = np.array([[0.995, -0.1, 0, 30], [0.1, 0.995, 0, -20], [0, 0, 1, 80], [0, 0, 0, 1]])
    earlier = with_lesions(chest, radii_mm=[11], seed=1)[0]
    for name, scan in {"March": replace(earlier, affine=turn @ earlier.affine), "June": with_lesions(chest)[0]}.items():
        write_picture(scan, scratch / f"{name}.nrrd")
        load(user, scratch / f"{name}.nrrd")
    user.view("scan")
    user.tick("liver")
    section = user.panel.following
    section.widget.collapsed = False
    user.choose(section.other, "March")
    user.click(section.compare)
    grown = next(number for number, row in enumerate(cells(section.table)) if row[-1].startswith(("grown", "new")))
    user.click_row(section.table, grown)
    shoot(user, path)


def review(user, path, scans, scratch):
    OWTEngine.segment_many(scans, scratch / "batch", "liver,kidneys,spleen")
    section = user.panel.reviewing
    section.widget.collapsed = False
    user.click(section.open, scratch / "batch")
    user.click(section.accept)
    shoot(user, path, views=[0, 2])
    user.click(section.close)


PICTURES = {draw.__name__.replace("_", "-"): draw for draw in (groups, segments, lesions, similar, follow_up, review)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs="*", type=Path, help="CTs of different patients; the first is on screen")
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/pictures"))
    parser.add_argument("--only", nargs="+", choices=PICTURES, default=list(PICTURES))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        scans = arguments.scans or stand_ins(Path(scratch))
        user = User()
        for name in arguments.only:
            for section in (user.panel.searching, user.panel.following, user.panel.reviewing):
                section.widget.collapsed = True
            load(user, scans[0])
            PICTURES[name](user, arguments.output / f"slicer-{name}.png", scans, Path(scratch))
            assert not user.panel.error.text, user.panel.error.text
            app_standin.scene.Clear(0)
            app_standin.layout_manager.setLayout(app_standin.FOUR_UP)
        user.quit()
    for *_, group in _windows.values():
        group.SetMRMLDisplayableNode(None)


if __name__ == "__main__":
    main()
