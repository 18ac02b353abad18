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


def pytest_collection_modifyitems(items):
    """Training's files take longest, and each runs on one core. Started last, they would leave the other cores idle."""
    items.sort(key=lambda item: item.path.parent.name != "training")
