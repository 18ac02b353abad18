"""Spread work over the cores that this process may use."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

_MOST = 8


def thread_count() -> int:
    """What ``OMP_NUM_THREADS`` asks for, or the usable cores; 0 where the system does not say which those are."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(asked)
    return min(len(os.sched_getaffinity(0)), _MOST) if hasattr(os, "sched_getaffinity") else 0


def in_threads[T, R](work: Callable[[T], R], parts: Sequence[T]) -> list[R]:
    """For work in numpy, which lets other threads run."""
    threads = min(thread_count() or os.cpu_count() or 1, len(parts), _MOST)
    if threads < 2:
        return list(map(work, parts))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, parts))


def each_in_threads[T, R](work: Callable[[T], R | None], keys: Iterable[T]) -> dict[T, R]:
    """What ``work`` gives for each key, in their order, where that is not None."""
    keys = list(keys)
    return {key: result for key, result in zip(keys, in_threads(work, keys), strict=True) if result is not None}
