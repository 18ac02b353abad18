"""Compare two scans of one patient."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from OWTEngine.inference.case import Case, ModelLike, ScanLike, open_case

if TYPE_CHECKING:
    from OWTEngine.studies.follow_up.comparison import Comparison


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

    def opened(source: ScanLike | Case, series: str | None, frame: int | None) -> Case:
        return source if isinstance(source, Case) else open_case(source, model, series, frame, False)

    with ThreadPoolExecutor(2) as pool:
        cases = pool.map(opened, (before, after), series, frame)
        # SimpleITK and scipy are slow to load, so they do so meanwhile.
        from OWTEngine.studies.follow_up.comparison import Comparison
        from OWTEngine.studies.follow_up.timepoint import Timepoint

        earlier, later = pool.map(Timepoint, cases)
        comparison = Comparison(earlier, later)
        list(pool.map(partial(getattr, comparison), ("lesions", "organs", "same_person")))  # each is kept once found
    return comparison
