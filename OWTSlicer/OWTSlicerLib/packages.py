"""The packages that the worker needs and Slicer does not ship."""

import importlib
import subprocess
import tempfile
from importlib import metadata, util
from pathlib import Path

from OWTEngine.errors import InputError

# By import name: another extension's onnxruntime-gpu must count as onnxruntime, or pip would write over it.
NEEDED = {
    "onnxruntime": "onnxruntime>=1.23.2",
    "cc3d": "connected-components-3d>=4.1.1",
    "isal": "isal>=1.9.1",
    "nibabel": "nibabel>=5.5",
    "nrrd": "pynrrd>=1.1.4",
    "tqdm": "tqdm>=4.70.2",
    "jinja2": "Jinja2>=3.1.6",  # for a comparison's page
    "slicerio": "slicerio>=1.4",  # for the self-test's scan
}
SLICERS_OWN = ("vtk", "SimpleITK", "numpy", "scipy", "pydicom", "pillow")


def missing() -> list[str]:
    return [requirement for module, requirement in NEEDED.items() if util.find_spec(module) is None]


def install() -> None:
    """Install what is missing, with Slicer's own packages held at their versions."""
    if not missing():
        return
    pins = [f"{name}=={found.version}" for name in SLICERS_OWN for found in metadata.distributions(name=name)]
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text("\n".join(pins), "utf-8")
        try:
            importlib.import_module("slicer.packaging").pip_ensure(
                missing(), constraints=constraints, prompt_install=False, skip_in_testing=False, requester="OWT"
            )
        except (subprocess.CalledProcessError, RuntimeError) as error:
            raise InputError(
                "The packages could not be installed. Check the internet connection, and that you may write to "
                "Slicer's folder. The Python console has pip's own report."
            ) from error
        except ModuleNotFoundError as error:
            raise InputError("This Slicer is too old for OWT. Install Slicer 5.12 or later.") from error
    importlib.invalidate_caches()
