"""Organ-wise tokenization of CT and MRI. Names load on first use, so that importing the package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from OWTEngine.datasets.masks import read_mask as read_mask
    from OWTEngine.errors import InputError as InputError
    from OWTEngine.evaluation.run import evaluate as evaluate
    from OWTEngine.inference.api import Segmentation as Segmentation
    from OWTEngine.inference.api import encode as encode
    from OWTEngine.inference.api import reconstruct as reconstruct
    from OWTEngine.inference.api import segment as segment
    from OWTEngine.inference.case import open_case as open_case
    from OWTEngine.inference.model import load_model as load_model
    from OWTEngine.inference.probabilities import save_probabilities as save_probabilities
    from OWTEngine.scans.read import read_scan as read_scan
    from OWTEngine.scans.scan import Scan as Scan
    from OWTEngine.scans.write import write_picture as write_picture
    from OWTEngine.search.blending import Blend as Blend
    from OWTEngine.search.blending import blend as blend
    from OWTEngine.search.indexing import index as index
    from OWTEngine.search.indexing import rebuild as rebuild
    from OWTEngine.search.library import Library as Library
    from OWTEngine.studies.batch import segment_many as segment_many
    from OWTEngine.studies.follow_up.api import compare as compare
    from OWTEngine.studies.follow_up.report import save_comparison as save_comparison
    from OWTEngine.studies.measuring import measure as measure
    from OWTEngine.studies.page import write_review as write_review
    from OWTEngine.studies.review import Review as Review
    from OWTEngine.tokens.file import load_tokens as load_tokens
    from OWTEngine.tokens.file import save_tokens as save_tokens
    from OWTEngine.tokens.groups import Tokens as Tokens

_HOMES = {
    "errors": ["InputError"],
    "evaluation.run": ["evaluate"],
    "inference.api": ["Segmentation", "encode", "reconstruct", "segment"],
    "studies.batch": ["segment_many"],
    "inference.case": ["open_case"],
    "inference.model": ["load_model"],
    "inference.probabilities": ["save_probabilities"],
    "scans.read": ["read_scan"],
    "scans.scan": ["Scan"],
    "scans.write": ["write_picture"],
    "search.blending": ["Blend", "blend"],
    "search.indexing": ["index", "rebuild"],
    "search.library": ["Library"],
    "datasets.masks": ["read_mask"],
    "studies.measuring": ["measure"],
    "studies.page": ["write_review"],
    "studies.review": ["Review"],
    "studies.follow_up.api": ["compare"],
    "studies.follow_up.report": ["save_comparison"],
    "tokens.file": ["load_tokens", "save_tokens"],
    "tokens.groups": ["Tokens"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
