"""Read the next scan while the caller works on this one."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from OWTEngine.errors import InputError
from OWTEngine.scans.find import Source
from OWTEngine.scans.scan import Scan


def prefetch(sources: Iterable[Source]) -> Iterator[tuple[Source, Scan | InputError]]:
    """Each source with its scan, or with the reason that it cannot be read."""
    with ThreadPoolExecutor(1) as reader:
        pending = None
        for source in sources:
            ready, pending = pending, reader.submit(_read, source)
            if ready:
                yield ready.result()
        if pending:
            yield pending.result()


def _read(source: Source) -> tuple[Source, Scan | InputError]:
    try:
        return source, source.read()
    except InputError as error:
        return source, error
