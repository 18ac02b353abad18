"""A loaded model."""

from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from threading import Lock
from typing import Protocol

from OWTEngine.errors import InputError
from OWTEngine.inference.folder import Description, describe, find_by_hash
from OWTEngine.inference.layers import Layer
from OWTEngine.organs import Organ
from OWTEngine.scans.body import Framing
from OWTEngine.scans.scan import Scan
from OWTEngine.tokens.groups import TokenGroup, Tokens

CODECS = {"framed": "OWTEngine.inference.framed.FramedCodec", "paper": "OWTEngine.inference.paper.PaperCodec"}
_loading = Lock()


class Codec(Protocol):
    """How one family of networks is run. Built from a ``Description``."""

    independent: bool  # each group is decoded alone and once, whichever others are kept

    def warm_up(self, lesions: bool = True) -> None:
        """Load the graphs, so that this can overlap with reading a scan."""

    def tokenize(self, scan: Scan, background: bool, lesions: bool = False, labels: Scan | None = None) -> Tokens:
        """The groups that a scan shows, or that ``labels`` outline on its grid.

        Without ``background``, that group may be left out. Without ``lesions``, they stay in their organs' groups.
        """

    def redraw(self, tokens: Tokens, scan: Scan, group: Organ, mask: Scan) -> Tokens:
        """The scan's tokens, with one group collected from the user's outline."""

    def decode(self, groups: Mapping[str, TokenGroup]) -> list[Layer]:
        """What these groups draw together. For one group this is one layer, whose occupancy gives the direct mask."""


class Model:
    def __init__(self, description: Description) -> None:
        self.description = description
        if description.codec not in CODECS:
            raise InputError(f"The model {description.name} has no token groups to use. Only `evaluate` takes it.")
        module, _, name = CODECS[description.codec].rpartition(".")
        self.codec: Codec = getattr(import_module(module), name)(description)
        self.framing = Framing(**description.framing)


def load_model(model: str | Path | Model) -> Model:
    """A bundled model's name or a model folder. The last few stay loaded."""
    if isinstance(model, Model):
        return model
    description = describe(model)
    with _loading:  # or two threads would each load their own
        return _load(description.folder.resolve(), description.hash)


def model_of(tokens: Tokens, given: str | Path | Model | None = None) -> Model:
    """The model that made ``tokens``: no other can decode them."""
    if given is not None and (model := load_model(given)).description.hash == tokens.model:
        return model
    if given is None and (description := find_by_hash(tokens.model)):
        return load_model(description.folder)
    raise InputError(f"These tokens come from another model ({tokens.model[:12]}). Give its folder with --model.")


@lru_cache(maxsize=4)
def _load(folder: Path, content: str) -> Model:
    return Model(describe(folder))
