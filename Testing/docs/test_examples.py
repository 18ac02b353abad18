"""Every Python example of the user docs runs as it stands, in a folder that holds the files that it names."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import OWTEngine
from Testing.datasets.data_sets import save, write_nnunet
from Testing.phantoms import write_phantoms

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "Testing/released/examples.md"]
NEEDS_SLICER = ROOT / "docs/slicer.md"  # the panel's tests run this page
ORGAN_SLICES = 16  # of the chest scan


def find_examples():
    """Each example's page and line, by its code. One that has not changed since the release is listed once."""
    examples = {}
    for page in PAGES:
        text = page.read_text("utf-8") if page != NEEDS_SLICER else ""
        for block in re.finditer(r"^```py(?:thon)?\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            line = text.count("\n", 0, block.start()) + 1
            examples.setdefault(block[1], f"{page.name}:{line}")
    return examples


EXAMPLES = find_examples()


@pytest.fixture(scope="module")
def inputs(chest, tmp_path_factory):
    """All that an example may name. Add here what a new example needs."""
    folder = tmp_path_factory.mktemp("inputs")
    scan = OWTEngine.Scan(chest.voxels[:ORGAN_SLICES], chest.affine)
    for name in ("ct", "scan", "before", "cohort/first"):
        save(scan, folder / f"{name}.nii.gz")
    wider = OWTEngine.Scan(scan.voxels, scan.affine * [[1.1], [1.1], [1], [1]])
    for name in ("other", "after", "archive/abdomen/other"):
        save(wider, folder / f"{name}.nii.gz")
    OWTEngine.segment(scan).save(folder / "mask.nii.gz")
    write_nnunet(folder / "Dataset001")
    write_phantoms(folder / "DATA", 2)
    return folder


@pytest.fixture
def short_training(monkeypatch):
    """An example's own preset must load. It then trains a small network for two steps."""
    from OWTEngine.training import preset, run  # noqa: F401  (imported later, it would keep the stand-in)
    from Testing.training.tiny import CHANGES

    load = preset.load_preset

    def shortened(name, changes=()):
        load(name, changes)
        return load(name, [*changes, *CHANGES[name], "schedule.steps=2", "schedule.bf16=false"])

    monkeypatch.setattr(preset, "load_preset", shortened)


@pytest.mark.parametrize("code", EXAMPLES, ids=EXAMPLES.values())
def test_an_example_runs(code, inputs, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    if "load_preset" in code:
        request.getfixturevalue("short_training")
    local = code.replace('"/archive/', '"archive/')  # a test cannot write at the root of the disk
    exec(compile(local, EXAMPLES[code], "exec"), {"__name__": "__main__"})


def test_only_training_needs_the_train_extra():
    without = "import sys; sys.modules.update(torch=None, pydantic=None, tomlkit=None, safetensors=None)"
    others = "\n".join(code for code in EXAMPLES if "load_preset" not in code)
    imports = re.findall(r"^from OWTEngine.*", others, re.MULTILINE)
    assert any("training.check" in line for line in imports)
    subprocess.run([sys.executable, "-c", "\n".join([without, *imports])], cwd=ROOT, check=True)


def test_the_examples_are_found():
    assert {"usage.md", "files.md", "search.md"} <= {place.partition(":")[0] for place in EXAMPLES.values()}
