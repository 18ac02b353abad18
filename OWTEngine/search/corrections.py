"""Keep a user's outlines when a case moves to another model."""

from OWTEngine.inference.case import Case, open_case
from OWTEngine.inference.model import Model
from OWTEngine.scans.scan import Scan


def encode_again(scan: Scan, model: Model, earlier: Case | None) -> Case:
    """The scan's organs as ``model`` sees them, but for those that were edited in ``earlier``."""
    case = open_case(scan, model, background=False)
    if earlier:
        theirs = {group.name: group for group in earlier.model.description.groups}
        for group in model.description.groups:
            if group.name in earlier.tokens.edited:
                case = case.with_outline(group, earlier.mask([theirs[group.name]]))
    return case
