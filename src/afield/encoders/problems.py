"""Images that could not be read, named in one note however the job was divided."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

log = logging.getLogger(__name__)

_NAMED = 10
_gathering: ContextVar["Problems | None"] = ContextVar("gathering", default=None)


@dataclass
class Problems:
    """How many of some rows were broken, and the first few reasons in alphabetical order."""

    rows: int = 0
    broken: int = 0
    reasons: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, rows: int, reasons: list[str]) -> "Problems":
        """From the reason of each broken row."""
        return cls(rows, len(reasons), sorted(reasons)[:_NAMED])

    def add(self, other: "Problems") -> None:
        """Count some more rows."""
        self.rows += other.rows
        self.broken += other.broken
        self.reasons = sorted(self.reasons + other.reasons)[:_NAMED]

    def report(self) -> None:
        """Warn of them, or leave that to the job that is gathering them."""
        if (whole_job := _gathering.get()) is not None:
            whole_job.add(self)
        elif self.broken:
            named = "\n".join(self.reasons)
            log.warning("%d of %d images could not be read:\n%s", self.broken, self.rows, named)


@contextmanager
def gathered_problems() -> Iterator[Problems]:
    """Hold back what is reported in the block, for the caller to report as one."""
    token = _gathering.set(problems := Problems())
    try:
        yield problems
    finally:
        _gathering.reset(token)
