"""Add scans to a library, and move a library to another model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case, ModelLike
from OWTEngine.inference.folder import find_by_hash
from OWTEngine.inference.model import Model, load_model
from OWTEngine.organs import BACKGROUND
from OWTEngine.scans.find import Source, find_scans
from OWTEngine.scans.identity import content_digest, fingerprint, stamp
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.prefetch import listing_failure, prefetch
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.threads import each_in_threads
from OWTEngine.search.aspects import has_plain_tokens, token_vector
from OWTEngine.search.corrections import encode_again
from OWTEngine.search.library import encode_scan, read_unchanged
from OWTEngine.search.pictures import thumbnail
from OWTEngine.search.results import Place
from OWTEngine.search.signature import signature_of
from OWTEngine.search.store import Database, Encoding, Store, StoredOrgan
from OWTEngine.search.traits import traits_of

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
    labels: str | Path | None = None,
) -> Report:
    """Add the scans in files and folder trees, making the library if there is none. No case is ever dropped.

    Each case is kept as soon as it is done, so this can be cancelled, interrupted or killed, and run again. ``model``
    is for the scans of its own modality; others get the model that the library has for theirs, or the bundled one.
    ``labels`` is one scan's mask, or a batch folder. Its outlines replace the model's, in cases already held too.
    """
    given = None if model is None else _scan_model(model)
    # Taken before any reading, since a file may still be growing.
    stamps = {source: stamp(source) for source in find_scans(paths)}
    if labels is not None:
        _check_labels(Path(labels), len(stamps))
    store = Store(library, create=True)
    if given and store.models().get(given.description.modality) not in (None, given.description.hash):
        raise InputError(f"The library {library} was built with another model. Add --rebuild to move it to this one.")
    with store.transaction() as database:
        known = {} if labels else database.stamps()  # a mask may have changed, though its scan has not
    waiting = [source for source, now in stamps.items() if not now or known.get(source.place) != now]
    report = Report(unchanged=len(stamps) - len(waiting))

    displaced: set[int | None] = set()
    for source, reading in _in_turn(waiting, _read_source, report, progress, cancelled):
        with listing_failure(report.failures, source.title):
            scan, content = reading.result()
            mask_stamp = _mask_stamp(labels, scan)
            with store.transaction() as database:
                held = database.case_with(content)
                current = held if held and mask_stamp in (None, database.mask_stamp(held)) else None
            if not current:
                case = encode_scan(scan, _model_for(store, scan, given), labels)
                encoding = _describe(case)
                if labels and case.scan:  # on how the mask was read
                    report.notes += [f"{source.title}: {note}" for note in case.scan.notes]
            with store.transaction(write=True) as database:
                # Another run may have added it meanwhile, and only a mask may replace what that stored.
                number = current or (None if labels else database.case_with(content))
                number = number or _put_case(store, database, content, case, encoding)
                before = database.set_place(number, source.place, Place(source.path, source.series), stamps[source])
                database.set_patient(number, scan.visit.patient)
                if mask_stamp:
                    database.set_mask_stamp(number, mask_stamp)
            report.added += not current
            report.unchanged += bool(current) and before == current
            report.duplicates += bool(current) and before != current
            displaced.add(before)
            if not current:
                del case  # with its scan, or three would be held at once

    with store.transaction() as database:
        report.notes += [
            f"Another scan now lies where that of case #{number} did. The case stays in the library, without a file."
            for number in database.numbers()
            if number in displaced and not database.places(number)
        ]
    store.tidy()
    return report


def add_case(library: str | Path, case: Case, path: str | Path | None = None, patient: str | None = None) -> int:
    """Store a case that is open, with the user's corrections, and return its number. It must have its scan.

    If the library holds that scan, its tokens are replaced, and its number and note stay. ``path`` is the scan's file
    or DICOM folder, and is recorded only if that very scan lies there. ``patient`` is as for ``Library.answer``.
    """
    if (scan := case.scan) is None:
        raise InputError("A library knows a case by its scan, and this one has only tokens. Give the scan itself.")
    given = _scan_model(case.model)
    store = Store(library, create=True)
    if (model := _model_for(store, scan, given)).description.hash != case.tokens.model:
        case = encode_again(scan, model, case)
    content = fingerprint(scan)
    encoding = _describe(case)
    found = _locate(Path(path), content) if path else None
    with store.transaction(write=True) as database:
        number = _put_case(store, database, content, case, encoding)
        database.set_patient(number, patient or scan.visit.patient)
        if found:
            source, read, source_stamp = found
            database.set_place(number, source.place, Place(source.path, source.series), source_stamp)
            database.set_patient(number, read.visit.patient)
    store.tidy()
    return number


def rebuild(
    library: str | Path, model: ModelLike = None, progress: Progress | None = None, cancelled: Cancelled | None = None
) -> Report:
    """Encode the cases again with ``model``, or with today's bundled models. Notes, numbers and corrections stay.

    The library answers with its old model until every case of the modality is done, and a second run carries on.
    If it has that model already, only what is damaged or was stored by version 0.1.0 is made anew.
    """
    store = Store(library)
    report = Report()
    held = store.models()
    for name in [modality.lower() for modality in held] if model is None else [model]:
        new = _scan_model(name)
        modality = new.description.modality
        if held and modality not in held:
            raise InputError(f"The library {library} holds no {modality} scans. Give a model for {' or '.join(held)}.")
        own = model is None and not find_by_hash(held[modality])
        kept = store.files.set_aside(held[modality]) if own else None  # the library's copy may be the only one
        _move_to(new, store, report, progress, cancelled)
        if kept and store.models()[modality] != held[modality]:
            report.notes.append(f"The bundled model has replaced your own. To go back: --rebuild --model {kept}")
    store.tidy()
    return report


def _move_to(new: Model, store: Store, report: Report, progress: Progress | None, cancelled: Cancelled | None) -> None:
    modality = new.description.modality
    model = new.description.hash
    with store.transaction(write=True) as database:
        store.files.copy_model(new.description)
        fingerprints = database.fingerprints(modality)
        encodings = database.encodings() - {(number, model) for number in database.of_version_1(model)}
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
            scan = reading.result()
            case = encode_again(scan, new, _corrected(store, number, modality))
            encoding = _describe(case)
            with store.transaction(write=True) as database:
                if database.case_with(fingerprints[number]) == number:  # unless it was removed meanwhile
                    _store_encoding(store, database, number, case, encoding)
                    database.set_patient(number, scan.visit.patient)
            report.added += 1

    with store.transaction(write=True) as database:
        if {(number, model) for number in database.fingerprints(modality)} <= database.encodings():
            store.files.copy_model(new.description)
            database.use_model(modality, model)
        elif not (report.failures or report.cancelled):
            raise InputError("Scans were added to the library while it was being rebuilt. Run --rebuild again.")


def _corrected(store: Store, number: int, modality: str) -> Case | None:
    """The case as the library holds it now, if the user has edited it."""
    model = store.models()[modality]
    if store.files.has_tokens(number, model) and (tokens := store.files.tokens(number, model)).edited:
        return Case(store.files.model(model), tokens)
    return None


def _describe(case: Case) -> Encoding:
    description = case.model.description
    signatures = each_in_threads(partial(signature_of, case), description.organs)
    organs = [
        StoredOrgan(organ.name, signature, traits_of(case, organ), thumbnail(case, organ))
        for organ, signature in signatures.items()
    ]
    shown = {BACKGROUND, *(organ.name for organ in organs)} if has_plain_tokens(description) else set()
    return Encoding(organs, {group.name: token_vector(case, group) for group in case.groups if group.name in shown})


def _put_case(store: Store, database: Database, content: str, case: Case, encoding: Encoding) -> int:
    """Add or replace the case with the fingerprint ``content``, within a write transaction. Returns its number."""
    modality = case.model.description.modality
    if modality not in database.models():
        database.use_model(modality, case.tokens.model)
    if database.models()[modality] != case.tokens.model:
        raise InputError("The library moved to another model while scans were being added. Run `index` again.")
    number = database.case_with(content) or database.add_case(content, modality)
    database.forget_encodings(number)  # or a rebuild that is under way would keep its earlier outlines
    _store_encoding(store, database, number, case, encoding)
    return number


def _store_encoding(store: Store, database: Database, number: int, case: Case, encoding: Encoding) -> None:
    store.files.copy_model(case.model.description)
    store.files.save_tokens(number, case.tokens)
    database.set_encoding(number, case.tokens.model, encoding)


def _check_labels(labels: Path, scans: int) -> None:
    from OWTEngine.studies.folder import is_batch

    if not labels.exists():
        raise InputError(f"There is no {labels}. Give a mask or a batch folder as --labels.")
    if scans > 1 and not is_batch(labels):
        raise InputError(f"{labels} is one scan's mask, but there are {scans} scans. Give one, or a batch folder.")


def _mask_stamp(labels: str | Path | None, scan: Scan) -> str | None:
    if labels is None:
        return None
    from OWTEngine.studies.labels import labels_stamp

    return labels_stamp(labels, content_digest(scan))


def _locate(path: Path, content: str) -> tuple[Source, Scan, str] | None:
    """The source at ``path`` that has this fingerprint, its scan, and its stamp."""
    for source in find_scans([path]):
        before = stamp(source)
        with suppress(InputError):
            scan, found = _read_source(source)
            if found == content:
                return source, scan, before
    return None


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
