import shutil

import pytest

from OWTEngine import Library, Scan, index, open_case
from Testing.search.archive import SIZES, save, stretched


@pytest.fixture(scope="session")
def chest(chest):
    """Only the slices that show organs, which halves the time."""
    return Scan(chest.voxels[:16], chest.affine)


@pytest.fixture(scope="session")
def chest_case(chest):
    return open_case(chest)


@pytest.fixture(scope="session")
def scans(chest, tmp_path_factory):
    """Three patients. Not to be changed."""
    folder = tmp_path_factory.mktemp("scans")
    for name, factor in SIZES.items():
        save(stretched(chest, factor), folder / f"{name}.nii")
    return folder


@pytest.fixture(scope="session")
def built(scans, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    assert index(folder, [scans]).added == 3
    return folder


@pytest.fixture
def library(built, tmp_path):
    """A library of the three, numbered large, small, usual, that a test may change."""
    return Library(shutil.copytree(built, tmp_path / "library"))
