import os
import tempfile

import pytest
import SimpleITK

from OWTEngine.inference.demo import sample_scan
from Testing.slicer import qt_standin
from Testing.slicer.app_standin import FOUR_UP, VIEW_SIZE, application_logic, layout_manager, scene
from Testing.slicer.user import User


@pytest.fixture(scope="session")
def abdomen(tmp_path_factory):
    """The lower part of the sample CT, which is quicker to encode."""
    path = tmp_path_factory.mktemp("panel") / "abdomen.nrrd"
    SimpleITK.WriteImage(SimpleITK.ReadImage(sample_scan())[:, :, :17], path)
    return path


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder that the panel sees."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def empty_scene(scratch):
    yield scene
    for user in list(User.present):
        user.quit()
    scene.Clear(0)
    layout_manager.setLayout(FOUR_UP)
    for logic in application_logic.GetSliceLogics():
        logic.ResizeSliceNode(*VIEW_SIZE)
    qt_standin.Settings.values.clear()
    errors, qt_standin.slot_errors[:] = list(qt_standin.slot_errors), []
    assert not errors
    assert not list(scratch.glob("OWTSlicer-*"))


@pytest.fixture
def user(empty_scene):
    """At a panel that has just been opened."""
    return User()


@pytest.fixture
def in_worker(tmp_path, monkeypatch):
    """Has each worker import the given code as that module."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    return lambda module, code: (tmp_path / f"{module}.py").write_text(code)


@pytest.fixture
def volume(user, abdomen):
    return user.load(abdomen, "abdomen")
