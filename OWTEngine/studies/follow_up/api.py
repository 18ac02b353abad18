"""Compare two scans of one patient."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case, ModelLike, ScanLike, open_case
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.write import check_not_input
from OWTEngine.tokens.file import is_token_file

if TYPE_CHECKING:
    from OWTEngine.studies.follow_up.comparison import Comparison

PAGE, TABLE, JSON = FILES = ("compare.html", "compare.csv", "compare.json")


def check_folder(folder: Path) -> None:
    """Refuse before the work, not after."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the page and the table.")
    for name in FILES:
        check_not_input(folder / name, [])


def compare(
    before: ScanLike | Case,
    after: ScanLike | Case,
    model: ModelLike = None,
    series: Sequence[str | None] = (None, None),
    frame: Sequence[int | None] = (None, None),
) -> "Comparison":
    """What changed from one scan, or token file, to the other.

    ``series`` and ``frame`` are as for ``read_scan``, one for each scan.
    """

    def read(source: ScanLike | Case, series: str | None, frame: int | None) -> ScanLike | Case:
        if isinstance(source, str | Path) and not is_token_file(source):
            return read_scan(source, series, frame)
        return source

    def opened(source: ScanLike | Case) -> Case:
        return source if isinstance(source, Case) else open_case(source, model, background=False)

    with ThreadPoolExecutor(2) as pool:
        sources = list(pool.map(read, (before, after), series, frame))
        in_turn = any(isinstance(source, Scan) and source.is_long for source in sources)
        cases = list(map(opened, sources)) if in_turn else pool.map(opened, sources)
        # SimpleITK and scipy are slow to load, so they do so meanwhile, unless their 0.4 GB cannot be spared yet.
        from OWTEngine.studies.follow_up.comparison import Comparison
        from OWTEngine.studies.follow_up.timepoint import Timepoint

        earlier, later = map(Timepoint, cases) if in_turn else pool.map(Timepoint, cases)
        comparison = Comparison(earlier, later)
        list(pool.map(partial(getattr, comparison), ("lesions", "organs", "same_person")))  # each is kept once found
    return comparison
