"""What is known of a benchmark, and the check of a download against it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import polars as pl

from afield.errors import AfieldError, listing

Shelf = Literal["text", "images"]
# From the folder of unpacked downloads, write the set at the path.
Prepare = Callable[[Path, Path, "Benchmark"], None]


@dataclass(frozen=True)
class Official:
    """The publisher's files."""

    files: Mapping[str, str]  # the name to save under, and the address
    prepare: Prepare
    members: str = "*"  # which files of an archive are needed


@dataclass(frozen=True)
class HubCopy:
    """A Hugging Face dataset with the same rows."""

    repository: str
    files: tuple[str, ...]  # patterns of paths in it
    prepare: Prepare


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """A published set."""

    name: str
    shelf: Shelf  # its folder in AFIELD_DATA
    home: str
    domains: Mapping[str, int]  # the rows of each
    classes: Mapping[str, int] | tuple[str, ...] | int  # the rows of each, the names, or how many
    official: Official
    hub: HubCopy | None = None
    split: str | None = None  # what the name stands for, and what the counts describe
    is_sampled: bool = False  # that split is a sample of the publisher's, of these sizes
    other_rows: int = 0  # in the other splits
    slack: int = 0  # by how many rows the published counts disagree, at most
    most_gigabytes: float = 4  # that one file may have, packed or unpacked
    download_note: str | None = None  # how a download differs from the paper's data
    has_cut_jpegs: bool = False

    @property
    def rows(self) -> int:
        """How many rows the whole set has."""
        return sum(self.domains.values())

    def main_split(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Keep the rows that the name stands for; all, in a copy that has no such split."""
        if self.split is None or "split" not in frame.columns:
            return frame
        chosen = frame.filter(pl.col("split").cast(pl.String) == self.split)
        return chosen if chosen.height else frame

    def check(self, frame: pl.DataFrame) -> None:
        """Refuse a download whose domains, classes or counts are not the published ones."""
        main = self.main_split(frame)
        _check_counts("domains", Counter(main["domain"]), self.domains, self.slack)
        labels = Counter(main["label"])
        if isinstance(self.classes, Mapping):
            _check_counts("classes", labels, self.classes, self.slack)
        elif isinstance(self.classes, tuple):
            _check_names("classes", labels, self.classes)
        elif len(labels) != self.classes:
            raise AfieldError(f"it has {len(labels):,} classes, not {self.classes:,}")
        if (others := frame.height - main.height) != self.other_rows:
            raise AfieldError(f"its other splits have {others:,} rows, not {self.other_rows:,}")


def _check_names(
    what: str, found: Counter[str], wanted: Mapping[str, int] | tuple[str, ...]
) -> None:
    if set(found) != set(wanted):
        names = listing(sorted(found, key=str)) or "none"
        raise AfieldError(f"its {what} are {names}, not {listing(wanted)}")


def _check_counts(what: str, found: Counter[str], wanted: Mapping[str, int], slack: int) -> None:
    _check_names(what, found, wanted)
    gaps = {name: abs(found[name] - rows) for name, rows in wanted.items()}
    if sum(gaps.values()) > slack:
        worst = max(gaps, key=gaps.__getitem__)
        raise AfieldError(f"{worst!r} has {found[worst]:,} rows, not {wanted[worst]:,}")
