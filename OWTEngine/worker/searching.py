"""The answer to a search, as the panel lists it."""

from typing import Any

from OWTEngine.inference.case import Case
from OWTEngine.search.library import Library
from OWTEngine.search.question import OutdatedLibrary


def search(library: Library, case: Case, organs: list[str], top: int, options: dict[str, Any]) -> dict[str, Any]:
    """``options`` are those of ``Library.answer``. If ``outdated`` has a text, rebuilding the library would help."""
    try:
        answer = library.answer(case, organs, top, **options)
    except OutdatedLibrary as error:
        return {"matches": [], "query": [], "aspects": [], "notes": [], "outdated": error.lack}
    return {
        "matches": [
            match.as_json() | {"name": match.entry.name, "thumbnail": match.lead.thumbnail} for match in answer.matches
        ],
        "query": [own.as_json() | {"percentiles": own.percentiles} for own in answer.query],
        "aspects": answer.aspects,
        "notes": answer.notes,
        "outdated": answer.outdated and answer.outdated.lack,
    }
