"""Progress bars, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from tqdm import tqdm


@contextmanager
def progress_bar(
    description: str, total: int | None, unit: str = "row"
) -> Iterator["tqdm[NoReturn]"]:
    """A bar with a time estimate, which shows only once the work has proved long."""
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
