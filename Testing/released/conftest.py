import pytest

from Testing.released.relocate import copy_stored


@pytest.fixture
def stored(tmp_path):
    """A copy of all that release 0.1.0 stored, which a test may change."""
    return copy_stored(tmp_path / "stored")
