"""Work through many scans: read the next while the caller has this one, and let no scan end the run."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from OWTEngine.errors import InputError


def prefetch[Read](readers: Iterable[Callable[[], Read]]) -> Iterator[Future[Read]]:
    """Call each reader one turn ahead of its use. Its future's ``result`` returns or raises what it did."""
    with ThreadPoolExecutor(1) as thread:
        pending: list[Future[Read]] = []
        for read in readers:
            pending.append(thread.submit(read))
            if len(pending) > 1:
                yield pending.pop(0)
        yield from pending


@contextmanager
def listing_failure(failures: dict[str, str], title: str) -> Iterator[None]:
    """Whatever goes wrong in the block goes into ``failures`` under the scan's ``title``, and no further."""
    try:
        yield
    except InputError as error:
        failures[title] = str(error)
    except MemoryError:
        failures[title] = "There is not enough memory for this scan. Close other programs, or crop the scan."
    except Exception as error:  # its text is left out, since a library may quote the patient's header in it
        failures[title] = f"An unexpected {type(error).__name__}. Run `segment` on this scan alone to see its cause."
