"""``python -m OWTEngine`` is the ``OWTEngine`` command."""

from OWTEngine.cli import run

run()
