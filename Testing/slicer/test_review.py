"""From a folder of scans to a finished study."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import SimpleITK
import slicer
from scipy import ndimage

import OWTEngine
from OWTEngine.cli import main
from OWTEngine.evaluation.metrics import dice
from OWTEngine.inference.folder import describe
from OWTEngine.search.library import Library
from OWTEngine.studies.review import Review
from Testing.slicer.app_standin import MODULE_FOLDER, scene
from Testing.slicer.user import User, as_scan, cells, names, read_csv, shown


@pytest.fixture
def batch(abdomen, tmp_path):
    """Of three scans, one of which is spoilt by noise, and a file that is none."""
    (scans := tmp_path / "scans").mkdir()
    image = SimpleITK.ReadImage(abdomen)
    SimpleITK.WriteImage(image, scans / "anna.nii.gz")
    SimpleITK.WriteImage(image + 10, scans / "bert.nii.gz")
    SimpleITK.WriteImage(SimpleITK.AdditiveGaussianNoise(image, 150, seed=1), scans / "noisy.nii.gz")
    (scans / "broken.nii").write_bytes(b"not a scan")
    main(["segment", str(scans), "-o", str(tmp_path / "batch")])
    return tmp_path / "batch"


def open_batch(user, batch):
    section = user.panel.reviewing
    assert section.widget.collapsed
    section.widget.collapsed = False
    user.click(section.open, batch)
    assert not user.panel.error.text
    return section


def row_of(batch, scan, organ="liver"):
    return next(row for row in read_csv(batch / "measurements.csv") if (row["scan"], row["organ"]) == (scan, organ))


def saved(batch, scan):
    return OWTEngine.read_scan(batch / f"{scan}_organs.nii.gz").voxels


def test_batch_review_edit_accept_measure_index_and_fine_tune(user, batch, tmp_path):
    order = [entry.name for entry in Review(batch).entries()]
    masks = {name: (batch / f"{name}_organs.nii.gz").read_bytes() for name in order}
    section = open_batch(user, batch)
    assert [row[0] for row in cells(section.table)] == order and "broken" in section.status.text
    assert shown().GetName() == order[0] == "noisy"
    place = section.accept.mapToGlobal(section.accept.rect.center())
    assert place.y() - user.panel.widget.mapToGlobal(user.panel.widget.rect.topLeft()).y() < 150
    user.click(section.reject)
    assert row_of(batch, "noisy")["verdict"] == "rejected"

    name = shown().GetName()
    scan = as_scan(shown())
    file = tmp_path / "scans" / f"{name}.nii.gz"
    assert name == order[1] and np.array_equal(scan.voxels, OWTEngine.read_scan(file).voxels)
    assert len(slicer.util.getNodesByClass("vtkMRMLVolumeNode")) == 1
    assert cells(user.panel.results.table)[0][4] == row_of(batch, name)["mark"]
    user.click(section.edit)
    editor = scene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    assert editor.GetSegmentationNode() is user.logic.masks.segmentation and editor.GetSourceVolumeNode() is shown()
    liver = user.voxels("liver")
    liver[:6] = False
    user.paint("liver", liver)
    millilitres = np.count_nonzero(liver) * scan.grid.voxel_ml
    assert np.array_equal(saved(batch, name) == 1, liver)  # with no click
    assert float(row_of(batch, name)["volume_ml"]) == pytest.approx(millilitres, abs=0.06)
    user.widget.enter()
    assert user.export(tmp_path / "one.csv")[0]["volume_ml"] == row_of(batch, name)["volume_ml"]
    user.click(section.accept)
    user.click(section.accept)
    assert [row[1] for row in cells(section.table)] == ["rejected", "accepted, edited", "accepted"]
    assert "2 accepted, 1 rejected, 0 to go" in section.status.text
    assert [other for other in order if (batch / f"{other}_organs.nii.gz").read_bytes() != masks[other]] == [name]
    user.click(section.close)

    main(["segment", str(tmp_path / "scans"), "-o", str(batch)])
    row = row_of(batch, name)
    assert (row["verdict"], row["mark"]) == ("accepted", "edited")
    assert main(["measure", str(file), str(batch / f"{name}_organs.nii.gz"), "-o", str(tmp_path / "measured.csv")]) == 0
    assert read_csv(tmp_path / "measured.csv")[0]["volume_ml"] == row["volume_ml"]
    assert main(["index", str(tmp_path / "library"), str(file), "--labels", str(batch)]) == 0
    assert dice(OWTEngine.segment(Library(tmp_path / "library").open(1), "liver").mask.voxels > 0, liver) > 0.95

    if not (python := os.environ.get("OWT_TRAIN_PYTHON")):
        pytest.skip("the last step needs torch: name a Python that has it in OWT_TRAIN_PYTHON")
    command = [python, "-m", "OWTEngine", "train", batch, "--from", "ct", "-o", tmp_path / "ours"]
    for change in ("schedule.steps=2", "schedule.batch=1", "schedule.validation=0", "patches=[[32, 64, 80]]"):
        command += ["--set", change]
    done = subprocess.run(command, cwd=MODULE_FOLDER.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    user.click(user.panel.inputs.add, tmp_path / "ours")
    assert user.logic.current.model.name == "ours" and user.logic.current.model.groups == describe("ct").groups
    user.tick("liver")
    assert not user.panel.error.text and "liver" in shown().GetName()


def test_no_edit_is_lost(user, batch, tmp_path):
    section = open_batch(user, batch)
    user.click_row(section.table, 1)
    name = shown().GetName()
    node = user.logic.masks.segmentation

    def erase(slices):
        liver = user.voxels("liver")
        liver[:slices] = False
        slicer.util.updateSegmentBinaryLabelmapFromArray(liver.astype(np.uint8), node, "liver", shown())
        return liver

    user.logic.review.jobs.worker.process.kill()
    user.until(lambda: user.panel.error.visible)
    liver = erase(2)
    node.RemoveSegment("spleen")
    node.GetSegmentation().AddEmptySegment("scratch", "scratch")
    user.click(section.previous, wait=False)  # before the panel has looked
    user.wait()
    assert np.array_equal(saved(batch, name) == 1, liver) and 4 not in saved(batch, name)

    user.click(section.next)
    node = user.logic.masks.segmentation
    assert "spleen" not in names(node) and cells(user.panel.results.table)[0][4] == "edited"
    node.GetSegmentation().AddEmptySegment("scratch", "scratch")
    user.until(lambda: "scratch" in section.warning.text)
    shutil.move(batch, tmp_path / "unplugged")
    liver = erase(4)
    user.click(section.accept)
    assert user.panel.error.text and user.logic.masks.segmentation is node
    shutil.move(tmp_path / "unplugged", batch)
    scene.Clear(0)
    assert np.array_equal(saved(batch, name) == 1, liver) and not row_of(batch, name)["verdict"]

    user.idle()
    assert not section.accept.enabled
    user.click_row(section.table, 1)
    node = user.logic.masks.segmentation
    liver = erase(6)
    user.quit()
    assert np.array_equal(saved(batch, name) == 1, liver)

    (tmp_path / "scans/noisy.nii.gz").unlink()
    later = User()
    later.panel.reviewing.widget.collapsed = False
    later.click(later.panel.reviewing.open, tmp_path)
    assert "holds no batch" in later.panel.error.text
    later.click(later.panel.reviewing.open, batch)
    assert "noisy" in later.panel.error.text and not later.panel.reviewing.accept.enabled
    later.click(later.panel.reviewing.next)
    assert shown().GetName() == name and later.panel.reviewing.accept.enabled

    lesion = ndimage.binary_erosion(liver, iterations=3)
    later.logic.masks.segmentation.GetSegmentation().AddEmptySegment("new", "liver metastasis")
    later.paint("new", lesion)
    later.click_row(later.panel.reviewing.table, 1)
    assert np.array_equal(later.voxels("liver"), liver) and np.array_equal(saved(batch, name) == 14, lesion)
    assert row_of(batch, name, "liver_lesions")["volume_ml"] == str(later.logic.masks.rows[-1]["volume_ml"])
    assert later.panel.results.lesions.visible
