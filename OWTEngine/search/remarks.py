"""What the user should know about the answer to a search."""

from collections.abc import Sequence

from OWTEngine.inference.case import Case
from OWTEngine.organs import VESSELS
from OWTEngine.search.aspects import TOKENS, has_plain_tokens
from OWTEngine.search.results import Match, Standing


def remarks(
    query: Case,
    standings: Sequence[Standing],
    nearest: Sequence[Match],
    used: Sequence[str],
    asked: Sequence[str],
    grouping: str | None,
) -> tuple[str, ...]:
    """``used`` are the aspects that were compared, and ``asked`` those that were named.

    ``grouping`` says why the patient's other scans may not be set apart.
    """
    # A vein's branches are too uncertain for a difference to be news, unless they are what was asked for.
    vessels = {organ.name for organ in query.model.description.organs if organ.facts.family == VESSELS}
    telling = [own for own in standings if own.organ not in vessels] or standings
    notes = [f"Nothing in the library is near this {own.title} ({own.why})." for own in telling if own.nothing_near]
    others = [match for match in nearest if not match.same_patient]
    if others and not any(match.near for match in others):
        notes.append("No listed case is near. These are only the least unlike.")
    if grouping:
        notes.append(f"Other scans of this patient may count as other people's: {grouping}.")
    for own in standings:
        if own.cut_off:
            how = "It is compared by what is in view" if own.fragment else "It counts as whole"
            if own.fragment and TOKENS in used:
                how = "The distance between tokens does not allow for that, so search by shape"
            notes.append(f"The query's {own.title} is cut off ({', '.join(own.cut_off)}). {how}.")
    if unused := [aspect for aspect in asked if aspect not in used]:
        notes.append(f"These organs could not be compared by {' or '.join(unused)}.")
    model = query.model.description
    if has_plain_tokens(model) and not asked and TOKENS not in used:
        notes.append("The library is too old for the distance between tokens. Rebuild it with its --model.")
    if any(own.lesions is not None for own in standings):
        notes.append(f"Lesions are candidates, and a case with none found may have some. {model.lesion_notice}".strip())
    return tuple(notes)
