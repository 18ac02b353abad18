"""Add scans to a library, and move a library to another model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case, ModelLike, open_case
from OWTEngine.inference.model import Model, load_model
from OWTEngine.scans.find import Source, find_scans
from OWTEngine.scans.identity import fingerprint, stamp
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.prefetch import listing_failure, prefetch
from OWTEngine.scans.scan import Scan
from OWTEngine.search.library import read_unchanged
from OWTEngine.search.pictures import thumbnail
from OWTEngine.search.results import Place
from OWTEngine.search.signature import signature_of
from OWTEngine.search.store import Database, Store, StoredOrgan

type Progress = Callable[[int, int], object]  # scans done, and scans to do
type Cancelled = Callable[[], bool]


@dataclass
class Report:
    """What one run of ``index`` or ``rebuild`` did."""

    added: int = 0  # scans that were encoded
    unchanged: int = 0
    duplicates: int = 0  # held already, under another name
    failures: dict[str, str] = field(default_factory=dict)  # path: reason
    notes: list[str] = field(default_factory=list)
    cancelled: bool = False


def index(
    library: str | Path,
    paths: Iterable[str | Path],
    model: ModelLike = None,
    progress: Progress | None = None,
    cancelled: Cancelled | None = None,
) -> Report:
    """Add the scans in files and folder trees, making the library if there is none. No case is ever dropped.

    Each case is kept as soon as it is done, so this can be cancelled, interrupted or killed, and run again. ``model``
    is for the scans of its own modality; others get the model that the library has for theirs, or the bundled one.
    """
    given = None if model is None else _scan_model(model)
    store = Store(library, create=True)
    if given and store.models().get(given.description.modality) not in (None, given.description.hash):
        raise InputError(f"The library {library} was built with another model. Add --rebuild to move it to this one.")
    with store.transaction() as database:
        known = database.stamps()
    # Taken before any reading, since a file may still be growing.
    stamps = {source: stamp(source) for source in find_scans(paths)}
    waiting = [source for source, now in stamps.items() if not now or known.get(source.place) != now]
    report = Report(unchanged=len(stamps) - len(waiting))

    displaced: set[int | None] = set()
    for source, reading in _in_turn(waiting, _read_source, report, progress, cancelled):
        with listing_failure(report.failures, source.title):
            scan, content = reading.result()
            with store.transaction() as database:
                held = database.case_with(content)
            place = Place(source.path, source.series)
            if held:
                with store.transaction(write=True) as database:
                    before = database.set_place(held, source.place, place, stamps[source])
                report.unchanged += before == held
                report.duplicates += before != held
            else:
                case = open_case(scan, _model_for(store, scan, given), background=False)
                organs = _describe_organs(case)
                with store.transaction(write=True) as database:  # another run may have added it meanwhile
                    number = database.case_with(content) or _add_case(store, database, content, case, organs)
                    before = database.set_place(number, source.place, place, stamps[source])
                report.added += 1
            displaced.add(before)

    with store.transaction() as database:
        report.notes += [
            f"Another scan now lies where that of case #{number} did. The case stays in the library, without a file."
            for number in database.numbers()
            if number in displaced and not database.places(number)
        ]
    store.tidy()
    return report


def rebuild(
    library: str | Path, model: ModelLike = None, progress: Progress | None = None, cancelled: Cancelled | None = None
) -> Report:
    """Encode the cases again with ``model``, or with today's bundled models. Notes and numbers stay.

    The library answers with its old model until every case of the modality is done, and a second run carries on.
    If it has that model already, only a damaged model copy and damaged token files are made anew.
    """
    store = Store(library)
    report = Report()
    for name in [modality.lower() for modality in store.models()] if model is None else [model]:
        _move_to(_scan_model(name), store, report, progress, cancelled)
    store.tidy()
    return report


def _move_to(new: Model, store: Store, report: Report, progress: Progress | None, cancelled: Cancelled | None) -> None:
    modality = new.description.modality
    model = new.description.hash
    with store.transaction(write=True) as database:
        store.files.copy_model(new.description)
        fingerprints = database.fingerprints(modality)
        encodings = database.encodings()
        places = {number: database.places(number) for number in fingerprints}
    waiting = [one for one in fingerprints if (one, model) not in encodings or not store.files.has_tokens(one, model)]
    report.unchanged += len(fingerprints) - len(waiting)

    def read(number: int) -> Scan:
        if scan := read_unchanged(places[number], fingerprints[number]):
            return scan
        raise InputError(
            f"The scan of case {number} has moved or changed, so the library keeps its old model. "
            "Index the scan's new place or remove the case, then rebuild again."
        )

    for number, reading in _in_turn(waiting, read, report, progress, cancelled):
        with listing_failure(report.failures, f"#{number} {places[number][0].path if places[number] else ''}".strip()):
            case = open_case(reading.result(), new, background=False)
            organs = _describe_organs(case)
            with store.transaction(write=True) as database:
                if database.case_with(fingerprints[number]) == number:  # unless it was removed meanwhile
                    _store_encoding(store, database, number, case, organs)
            report.added += 1

    with store.transaction(write=True) as database:
        if {(number, model) for number in database.fingerprints(modality)} <= database.encodings():
            store.files.copy_model(new.description)
            database.use_model(modality, model)
        elif not (report.failures or report.cancelled):
            raise InputError("Scans were added to the library while it was being rebuilt. Run --rebuild again.")


def _describe_organs(case: Case) -> list[StoredOrgan]:
    """What a library keeps of each organ that was found."""
    found = ((organ, signature_of(case, organ)) for organ in case.model.description.organs)
    return [StoredOrgan(organ.name, one, thumbnail(case, organ, one.centre_ras)) for organ, one in found if one]


def _add_case(store: Store, database: Database, content: str, case: Case, organs: list[StoredOrgan]) -> int:
    """Store a case with the fingerprint ``content``, within a write transaction. Returns its number."""
    modality = case.model.description.modality
    if modality not in database.models():
        database.use_model(modality, case.tokens.model)
    if database.models()[modality] != case.tokens.model:
        raise InputError("The library moved to another model while scans were being added. Run `index` again.")
    number = database.add_case(content, modality)
    _store_encoding(store, database, number, case, organs)
    return number


def _store_encoding(store: Store, database: Database, number: int, case: Case, organs: list[StoredOrgan]) -> None:
    store.files.copy_model(case.model.description)
    store.files.save_tokens(number, case.tokens)
    database.set_encoding(number, case.tokens.model, organs)


def _scan_model(name: str | Path | Model) -> Model:
    if (model := load_model(name)).description.modality not in ("CT", "MR"):
        raise InputError(f"The model {model.description.name} is for pictures. Give a model for CT or MR.")
    return model


def _model_for(store: Store, scan: Scan, given: Model | None) -> Model:
    modality = guess_modality(scan, given.description.modality if given else None)
    if own := store.models().get(modality):
        return store.files.model(own)
    return given if given and given.description.modality == modality else load_model(modality.lower())


def _read_source(source: Source) -> tuple[Scan, str]:
    scan = source.read()
    return scan, fingerprint(scan)


def _in_turn[Item, Read](
    items: Sequence[Item],
    read: Callable[[Item], Read],
    report: Report,
    progress: Progress | None,
    cancelled: Cancelled | None,
) -> Iterator[tuple[Item, Future[Read]]]:
    """Each item with its reading, until the run is cancelled."""
    progress = progress or (lambda done, total: None)
    progress(0, len(items))
    for done, reading in enumerate(prefetch(partial(read, item) for item in items)):
        if cancelled and cancelled():
            report.cancelled = True
            return
        yield items[done], reading
        progress(done + 1, len(items))
