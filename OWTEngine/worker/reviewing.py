"""The panel's review of a batch folder. Every request names the folder, so a new process can carry on."""

from concurrent.futures import Future, ThreadPoolExecutor

from OWTEngine.datasets.masks import Mask
from OWTEngine.organs import ORGANS, Organ
from OWTEngine.scans.scan import Scan
from OWTEngine.studies.review import Entry, Review
from OWTEngine.worker.corrections import Corrections
from OWTEngine.worker.mailbox import Mailbox, Reply
from OWTEngine.worker.outlines import Drawing
from OWTEngine.worker.replies import Row, mask_reply


class Reviewing:
    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._reviews: dict[str, Review] = {}  # the open one alone
        self._reader = ThreadPoolExecutor(1)
        # The next case, with the time at which its mask was last changed.
        self._readings: dict[str, tuple[int, Future[tuple[Scan, Mask]]]] = {}
        self._shown: tuple[str, Scan, Mask] | None = None

    def open(self, folder: str) -> Reply:
        self._reviews = {}
        review = self._review(folder)
        return {"cases": list(map(_case, review.entries())), "failures": review.failures(), "notes": review.notes}

    def load(self, folder: str, name: str) -> Reply:
        """Leave the case's scan in the mailbox, and reply with its segments."""
        self._shown = None
        review = self._review(folder)
        entry = review.entry(name)
        self.read_ahead(folder, name)
        scan, mask = self._readings.pop(name)[1].result()
        self._shown = name, scan, mask
        with self._mailbox.write_voxels() as file:
            scan.voxels.tofile(file)
        return mask_reply(scan, mask, list(map(_row, entry.rows))) | {
            "case": _case(entry),
            "dtype": scan.voxels.dtype.name,
            "modality": scan.modality,
            "file": str(scan.sources[0]) if scan.sources else "",
        }

    def read_ahead(self, folder: str, name: str) -> None:
        review = self._review(folder)
        mask = review.record(name).path
        changed = mask.stat().st_mtime_ns if mask.exists() else 0
        if name not in self._readings or self._readings[name][0] != changed:
            self._readings = {name: (changed, self._reader.submit(review.read, name))}

    def save(self, folder: str, name: str, drawing: Drawing) -> Reply:
        review = self._review(folder)
        if not self._shown or self._shown[0] != name:
            self._shown = name, *review.read(name)
        _, scan, earlier = self._shown
        organs = _with_labels(list(drawing.parts), [*review.entry(name).organs, *earlier.organs])
        segments = {organs[group]: mask for group, mask in Corrections(drawing, scan.grid).masks.items()}
        mask = Mask(scan, tuple(dict.fromkeys([*earlier.organs, *organs.values()])), segments)
        return {"case": _case(review.save_mask(name, mask.labels, scan, mask.organs)), "notes": review.notes}

    def judge(self, folder: str, name: str, verdict: str) -> Reply:
        review = self._review(folder)
        return {"case": _case(review.judge(name, verdict)), "notes": review.notes}

    def _review(self, folder: str) -> Review:
        if folder not in self._reviews:
            self._readings = {}
            self._shown = None
            self._reviews = {folder: Review(folder)}
        return self._reviews[folder]


def _case(entry: Entry) -> Reply:
    return {"name": entry.name, "verdict": entry.verdict, "edited": entry.edited, "concerns": entry.concerns}


def _row(row: Row) -> Row:
    """Without what the review changes."""
    kept = {key: value for key, value in row.items() if key not in ("verdict", "mask_edited")}
    return kept | {"notes": [row["notes"]] if row.get("notes") else []}


def _with_labels(groups: list[Organ], known: list[Organ]) -> dict[Organ, Organ]:
    """Each group with its label in the mask. One that is new there gets the table's label if that is free."""
    named = {organ.name: organ for organ in known}
    for group in groups:
        taken = {organ.label for organ in named.values()}
        usual = group.facts.label
        label = usual if usual and usual not in taken else max(len(ORGANS), *taken) + 1
        named.setdefault(group.name, Organ(group.name, label))
    return {group: named[group.name] for group in groups}
