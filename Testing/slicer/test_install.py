import os
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata, util
from pathlib import Path
from types import SimpleNamespace

import grimp
import pytest
from packaging.requirements import Requirement

from Testing.slicer.app_standin import MODULE_FOLDER
from Testing.slicer.user import User

ROOT = MODULE_FOLDER.parent
packages = sys.modules["OWTSlicerLib.packages"]

# Slicer with the extension at OWT_MODULE_FOLDER, and no other engine in reach.
SLICER = """
import os, sys
sys.path = [entry for entry in sys.path if not os.path.isdir(os.path.join(entry, "OWTEngine"))]
from Testing.slicer import app_standin
assert app_standin.layout_manager.layoutLogic().GetLayoutNode().GetViewArrangement() == 7401
app_standin.open_module()
print(sys.modules["OWTEngine"].__file__)
assert not {"onnxruntime", "cc3d", "isal", "nibabel", "nrrd", "torch"} & set(sys.modules), "needed to open"
if sys.argv[1:]:
    app_standin.module.OWTSlicerTest().runTest()
    app_standin.slicer.util.getModuleWidget("OWTSlicer").cleanup()
assert not app_standin.qt_standin.slot_errors
"""

# PythonSlicer is a launcher, and its Python has only Slicer's packages and those that the panel installs.
LAUNCHER = """#!/bin/sh
PYTHONPATH="{folder}" "{python}" "$@"
"""
SITE = """
import sys
class Only:
    def find_spec(self, name, path=None, target=None):
        if name in {absent!r}:
            raise ModuleNotFoundError(name, name=name)
        if name == "OWTEngine.worker":
            open({log!r}, "a").write(path[0] + "\\n")
sys.meta_path.insert(0, Only())
"""


def run_slicer(folder, module_folder, *arguments):
    (folder / "Testing").symlink_to(ROOT / "Testing")
    environment = os.environ | {"OWT_MODULE_FOLDER": str(module_folder), "PATH": f"{folder}:{os.environ['PATH']}"}
    environment["OWT_LAST_LAYOUT"] = "7401"  # Slicer was last closed side by side
    done = subprocess.run(
        [sys.executable, "-c", SLICER, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.skipif(not shutil.which("cmake") or os.name == "nt", reason="needs CMake and a POSIX shell")
def test_the_self_test_passes_in_the_installed_extension(tmp_path):
    build, prefix, home = (tmp_path / name for name in ("build", "installed here", "home"))
    for arguments in (
        ["-S", ROOT, "-B", build, f"-DSlicer_DIR={Path(__file__).parent}"],
        ["--build", build],
        ["--install", build, "--prefix", prefix],
    ):
        subprocess.run(["cmake", *arguments], check=True, capture_output=True)
    modules = prefix / "lib/Slicer-5.12/qt-scripted-modules"
    assert files(modules / "OWTEngine") == files(ROOT / "OWTEngine")
    assert all(files(modules / name) == files(MODULE_FOLDER / name) for name in ("OWTSlicerLib", "Resources"))
    assert [path.name for path in modules.glob("*.py")] == ["OWTSlicer.py"]
    assert (modules / "Resources/Icons/OWTSlicer.png").is_file()
    assert "py_OWTSlicer" in (build / "OWTSlicer/CTestTestfile.cmake").read_text()

    inside = {*packages.NEEDED, "OWTEngine", "numpy", "scipy", "SimpleITK", "pydicom", "PIL", "typing_extensions"}
    inside |= {"packaging", "google", "flatbuffers", "requests", "markupsafe", "_distutils_hack"}
    absent = {name for name in metadata.packages_distributions() if name not in inside | sys.stdlib_module_names}
    assert "skimage" in absent
    home.mkdir()
    (home / "sitecustomize.py").write_text(SITE.format(absent=absent, log=str(home / "workers")))
    (home / "PythonSlicer").write_text(LAUNCHER.format(folder=home, python=sys.executable))
    (home / "PythonSlicer").chmod(0o755)
    assert str(modules / "OWTEngine") in run_slicer(home, modules, "self-test")
    assert set((home / "workers").read_text().splitlines()) == {str(modules / "OWTEngine")}


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_a_checkout_finds_its_engine(tmp_path):
    for name in ("OWTSlicer", "OWTEngine"):
        shutil.copytree(ROOT / name, tmp_path / "checkout" / name, ignore=shutil.ignore_patterns("*.onnx"))
    assert str(tmp_path / "checkout/OWTEngine") in run_slicer(tmp_path, tmp_path / "checkout/OWTSlicer")


def test_the_panel_asks_for_the_engines_own_versions():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert set(packages.NEEDED.values()) <= set(declared)


def test_the_panel_installs_all_that_the_worker_may_import():
    graph = grimp.build_graph("OWTEngine", include_external_packages=True, cache_dir=None)
    graph.remove_module("OWTEngine.scans.stl")  # the panel leaves surfaces to Slicer
    for page in ("OWTEngine.evaluation.run", "OWTEngine.studies.page"):  # lazy names that it never uses
        graph.remove_import(importer="OWTEngine", imported=page)
    modules = graph.find_upstream_modules("OWTEngine.worker", as_package=True)
    needed = {name for name in modules if not name.startswith("OWTEngine")} - sys.stdlib_module_names
    assert "onnxruntime" in needed
    assert needed <= {*packages.NEEDED, *packages.SLICERS_OWN, "PIL"}


def test_the_install_stays_small_and_has_no_torch():
    """With all that pip would bring along, as unpacked for this system."""
    sizes = dict.fromkeys(map(str.lower, packages.SLICERS_OWN), 0)
    waiting = list(map(Requirement, packages.NEEDED.values()))
    while waiting:
        wanted = waiting.pop()
        if wanted.name.lower() not in sizes and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
            sizes[wanted.name.lower()] = sum(file.size or 0 for file in metadata.files(wanted.name))
            waiting += map(Requirement, metadata.requires(wanted.name) or ())
    assert "torch" not in sizes
    assert 0 < sum(sizes.values()) < 150e6, sizes


def test_one_click_installs_what_is_missing_and_holds_slicers_packages(empty_scene, abdomen, monkeypatch):
    absent, calls, find_spec = {"onnxruntime", "isal"}, [], util.find_spec

    def pip_ensure(requirements, constraints=None, prompt_install=True, requester=None, skip_in_testing=True):
        """Base/Python/slicer/packaging.py. The first try finds no network."""
        calls.append((requirements, constraints.read_text().split(), prompt_install))
        if len(calls) == 1:
            raise subprocess.CalledProcessError(1, "pip install")
        absent.clear()

    monkeypatch.setattr(util, "find_spec", lambda name: None if name in absent else find_spec(name))
    monkeypatch.setitem(sys.modules, "slicer.packaging", SimpleNamespace(pip_ensure=pip_ensure))
    user = User()
    user.load(abdomen)
    liver = user.panel.groups.boxes["liver"]
    assert not liver.enabled and "Install" in liver.toolTip and not calls

    user.click(user.panel.install)
    assert "could not be installed" in user.panel.error.text and user.panel.install.visible
    user.click(user.panel.install)
    requirements, pins, prompt = calls[-1]
    assert requirements == [packages.NEEDED["onnxruntime"], packages.NEEDED["isal"]] and not prompt
    assert {f"{name}=={metadata.version(name)}" for name in ("vtk", "SimpleITK", "numpy", "scipy")} <= set(pins)
    assert liver.enabled and not user.panel.install.visible and not user.panel.error.visible
