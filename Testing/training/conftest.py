from functools import cache

import pytest

from Testing.phantoms import write_phantoms


@pytest.fixture(scope="session")
def phantom_data(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("phantoms"), 5)


@pytest.fixture(scope="session")
def trained(phantom_data, tmp_path_factory):
    """Each scaled-down preset's run folder, trained when first asked for."""
    from OWTEngine.training.run import train
    from Testing.training.tiny import RENAMED, tiny, write_colour_phantoms, write_mr_phantoms, write_names

    root = tmp_path_factory.mktemp("trained")

    @cache
    def run(name):
        data, changes = [phantom_data], []
        if name == "paper-colour":
            data = [write_colour_phantoms(root / "colour")]
        elif name == "compact-mr":
            data = [write_mr_phantoms(root / "mr"), phantom_data]
        elif name == "fine-tune":
            data, changes = [write_names(write_phantoms(root / "named", 5), RENAMED)], [f"start={run('compact-ct')}"]
        train(data, root / name, tiny(name, *changes))
        return root / name

    return run


@pytest.fixture
def no_export(monkeypatch):
    """For tests of the loop, where the export would take most of the time."""
    monkeypatch.setattr("OWTEngine.training.run.export_model", lambda *arguments: None)
