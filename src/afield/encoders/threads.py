"""Work spread over the cores."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

_limiting = threading.Lock()


def thread_count() -> int:
    """The cores that this process may use, or `OMP_NUM_THREADS` if that is set."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdigit() and int(setting) > 0:
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Spread work that releases the GIL over the cores."""
    items = list(items)
    if len(items) < 2:  # a lone row would wait longer for a thread than for a small layer
        return [work(item) for item in items]
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(work, items))


def two_at_a_time(work: Callable[[Item], Result], items: Iterator[Item]) -> Iterator[Result]:
    """Results in order, with the next item's work under way. Items are taken only as needed."""
    first = list(islice(items, 2))
    if len(first) < 2 or thread_count() == 1:
        yield from map(work, chain(first, items))
        return
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(work, first[0])
        for item in chain(first[1:], items):
            earlier, running = running, pool.submit(work, item)
            yield earlier.result()
        yield running.result()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For small matrices. BLAS threads spin as they wait, which on a busy machine takes minutes."""
    # The limit is the whole process's, so whoever set it first is the one to lift it.
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        _limiting.release()
