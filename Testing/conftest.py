import pytest

import OWTEngine
from OWTEngine.inference.demo import sample_scan


@pytest.fixture(scope="session")
def chest():
    """A real CT with the liver, the spleen and the tops of the kidneys."""
    return OWTEngine.read_scan(sample_scan())


@pytest.fixture(scope="session")
def chest_case(chest):
    return OWTEngine.open_case(chest)
