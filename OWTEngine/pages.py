"""Templates of the offline pages."""

from pathlib import Path

import jinja2


def load_template(path: Path) -> jinja2.Template:
    """Values are escaped, so that users' text stays text, and a missing one is an error."""
    return jinja2.Template(path.read_text("utf-8"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
