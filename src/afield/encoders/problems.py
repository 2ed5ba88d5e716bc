"""Images that could not be read, named in one warning however the job was divided."""

import logging
import threading
from dataclasses import dataclass, field

log = logging.getLogger(__name__)

_NAMED = 10
_adding = threading.Lock()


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
        with _adding:
            self.rows += other.rows
            self.broken += other.broken
            self.reasons = sorted(self.reasons + other.reasons)[:_NAMED]

    def report(self, to: "Problems | None" = None) -> None:
        """Warn of them, or add them to those of a larger job, which will."""
        if to is not None:
            to.add(self)
        elif self.broken:
            named = "\n".join(self.reasons)
            log.warning("%d of %d images could not be read:\n%s", self.broken, self.rows, named)
