"""``python -m OWTEngine`` is the ``OWTEngine`` command."""

from OWTEngine.cli import main

raise SystemExit(main())
