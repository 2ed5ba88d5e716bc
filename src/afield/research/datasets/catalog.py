"""What is known of each named benchmark, and the check of a download against it."""

import tomllib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import polars as pl

from afield.errors import AfieldError, listing

Modality = Literal["text", "images"]


@dataclass(frozen=True)
class Official:
    """The publisher's files."""

    files: Mapping[str, str]  # the name to save under, and the address
    prepare: str  # the function that converts them
    root: str = ""  # the folder in the archive that it reads
    members: str = "*"  # which files of an archive are needed


@dataclass(frozen=True)
class HubCopy:
    """A Hugging Face dataset with the same rows."""

    repository: str
    files: Sequence[str]  # patterns of paths in it
    prepare: str


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """A published set."""

    name: str
    modality: Modality  # its folder in AFIELD_DATA
    home: str
    domains: Mapping[str, int]  # the rows of each
    classes: Mapping[str, int] | Sequence[str] | int  # the rows of each, the names, or how many
    official: Official
    hub: HubCopy | None = None
    split: str | None = None  # what the name stands for, and what the counts describe
    is_sampled: bool = False  # that split is a sample of the publisher's, of these sizes
    other_rows: int = 0  # in the other splits
    tolerance: int = 0  # by how many rows the published counts disagree, at most
    max_gigabytes: float = 4  # that one file may have, packed or unpacked
    download_note: str | None = None  # how a download differs from the paper's data
    has_truncated_jpegs: bool = False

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
        labels = Counter(main["label"])
        self._check_counts("domains", Counter(main["domain"]), self.domains)
        if not isinstance(self.classes, int):
            self._check_counts("classes", labels, self.classes)
        elif len(labels) != self.classes:
            raise AfieldError(f"it has {len(labels):,} classes, not {self.classes:,}")
        if (others := frame.height - main.height) != self.other_rows:
            raise AfieldError(f"its other splits have {others:,} rows, not {self.other_rows:,}")

    def _check_counts(self, what: str, found: Counter[str], wanted: Collection[str]) -> None:
        if set(found) != set(wanted):
            names = listing(sorted(found, key=str)) or "none"
            raise AfieldError(f"its {what} are {names}, not {listing(wanted)}")
        if isinstance(wanted, Mapping):
            gaps = {name: abs(found[name] - rows) for name, rows in wanted.items()}
            if sum(gaps.values()) > self.tolerance:
                worst = max(gaps, key=gaps.__getitem__)
                raise AfieldError(f"{worst!r} has {found[worst]:,} rows, not {wanted[worst]:,}")


def _benchmark(name: str, official: Any, hub: Any = None, **facts: Any) -> Benchmark:
    return Benchmark(name=name, official=Official(**official), hub=hub and HubCopy(**hub), **facts)


_CATALOG = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
BENCHMARKS = [_benchmark(name, **facts) for name, facts in _CATALOG.items()]
