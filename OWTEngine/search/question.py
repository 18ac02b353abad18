"""What a search asks for: which organs, by which aspects, and among which cases."""

from collections.abc import Callable, Sequence
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case
from OWTEngine.inference.folder import Description, describe, find_by_hash
from OWTEngine.inference.phase import PHASES
from OWTEngine.organs import DIGESTIVE, VESSELS, Organ
from OWTEngine.scans.threads import each_in_threads
from OWTEngine.search.aspects import ALL, LESIONS, SHAPE, TISSUE
from OWTEngine.search.signature import Signature, signature_of
from OWTEngine.search.traits import case_phase, lesion_groups

SAME = "same"  # as a phase: the query's


class OutdatedLibrary(InputError):
    """The library's model lacks something that today's bundled model has."""

    def __init__(self, library: Path, what: str, own_model: Description | None = None) -> None:
        self.lack = f"The library {library} was built with a model that has no {what}."
        if own_model:
            self.lack += f" That is your own model, {own_model.name}, which a rebuild replaces with the bundled one."
        super().__init__(f"{self.lack} `index LIBRARY --rebuild` moves it to today's model, and keeps its notes.")


def choose_organs(model: Description, names: str | Sequence[str]) -> tuple[tuple[Organ, ...], list[Organ]]:
    """The named organs, and the chosen ones, to which "all" adds any but the tubes, whose length is arbitrary."""
    given = names.split(",") if isinstance(names, str) else names
    others = [name for name in given if name.strip().casefold() != ALL]
    named = model.select(others)
    if not given or not all(organ.label for organ in named):
        raise InputError("Only organs are compared, not the background. Name one or more organs, or all.")
    if lesions := [group.name for group in named if group in model.lesions]:
        raise InputError(f"{lesions[0]} is part of its organ. Name the organ; a search can compare it --by lesions.")
    every = len(others) < len(given)
    return named, [organ for organ in model.organs if organ in named or (every and not organ.facts.tube)]


def signatures_of(case: Case, names: str | Sequence[str]) -> dict[Organ, Signature]:
    return of_each_found(case, names, signature_of, "this scan")


def of_each_found[Fact](
    case: Case, names: str | Sequence[str], fact_of: Callable[[Case, Organ], Fact | None], which: str
) -> dict[Organ, Fact]:
    """A fact of each chosen organ that the scan shows. It must show each one that is named."""
    named, chosen = choose_organs(case.model.description, names)
    found = each_in_threads(lambda organ: fact_of(case, organ) or None, chosen)
    missing = " or ".join(organ.title for organ in named if organ not in found)
    if missing or not found:
        raise InputError(
            f"No {missing or 'organ to compare'} was found in {which}. Name one that is in view, or give another scan."
        )
    return found


def aspects_of(model: Description, organ: Organ, named: bool) -> list[str]:
    """Those by which an organ can be compared. What fills a gut or a vessel is no tissue, unless it is asked for."""
    tissue = named or organ.facts.family not in (DIGESTIVE, VESSELS)
    return [SHAPE, *[TISSUE] * tissue, *[LESIONS] * bool(lesion_groups(model, organ))]


def choose_phase(phase: str, query: Case) -> str:
    """One of ``PHASES``, from its name or the start of it, or the query's own."""
    if query.model.description.modality != "CT":
        raise InputError("The contrast phase is told only for CT. Leave out --phase.")
    text = phase.casefold().replace("-", " ").replace("_", " ").strip()
    if text == SAME:
        if own := case_phase(query):
            return own
        raise InputError("This scan's contrast phase cannot be told. Search without that filter.")
    if text and (name := next((name for name in PHASES if text in (name, *name.split())), None)):
        return name
    raise InputError(f"There is no phase {phase!r}. Choose from: {', '.join(PHASES)}, {SAME}.")


def check_up_to_date(
    library: Path, model: Description, organs: str | Sequence[str], aspects: Sequence[str] = (), phase: bool = False
) -> None:
    """Refuse what the library's model cannot answer, if a rebuild would help."""

    def need(what: str, has: Callable[[Description], object]) -> None:
        if not has(model) and has(describe(model.modality.lower())):
            raise OutdatedLibrary(library, what, None if find_by_hash(model.hash) else model)

    for name in organs.split(",") if isinstance(organs, str) else organs:
        need(name.strip().replace("_", " "), lambda one, name=name: _knows(one, name))  # type: ignore[misc]
    if LESIONS in aspects:
        need("lesions", lambda one: one.lesions)
    if phase:
        need("aorta and portal vein, which tell the contrast phase", lambda one: _knows(one, "aorta,portal_vein"))


def what_it_lacks(library: Path, model: Description) -> OutdatedLibrary | None:
    """What today's bundled model would add, if the library has an earlier bundled one and not the user's own."""
    today = describe(model.modality.lower())
    own = {group.name for group in model.groups}
    lacking = [group.title for group in today.groups if group.name not in own]
    return OutdatedLibrary(library, ", ".join(lacking)) if lacking and find_by_hash(model.hash) else None


def _knows(model: Description, names: str) -> bool:
    try:
        return bool(model.select(names))
    except InputError:
        return False
