"""Progress bars, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

from tqdm import tqdm

_whole_job: ContextVar["tqdm[NoReturn] | None"] = ContextVar("whole_job", default=None)


@contextmanager
def progress_bar(
    description: str, total: int | None, unit: str = "row"
) -> Iterator["tqdm[NoReturn]"]:
    """A bar with a time estimate, which shows only once the work has proved long."""
    if (shared := _whole_job.get()) is not None:
        yield shared
        return
    interactive = sys.stderr is not None and sys.stderr.isatty()
    with tqdm(
        desc=description,
        total=total,
        unit=f" {unit}s",
        delay=2,
        mininterval=0.2 if interactive else 10,  # a log file keeps every refresh
        smoothing=0.05,
        leave=False,
    ) as bar:
        yield bar


@contextmanager
def one_bar(description: str, total: int) -> Iterator[None]:
    """One bar for a job that is done in pieces, each of which would show its own."""
    with progress_bar(description, total) as bar:
        token = _whole_job.set(bar)
        try:
            yield
        finally:
            _whole_job.reset(token)
