"""The outcome of `evaluate` or a sweep, in every format."""

import json
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import polars as pl

from afield.errors import AfieldError
from afield.io.output.overwrite import replacing_output
from afield.io.output.tables import csv_text
from afield.research.evaluation.results import Failure, Result, Scores
from afield.research.evaluation.tables import ResultTable, long_table, paper_table, wide_table

FORMATS = {"table": ".txt", "json": ".json", "csv": ".csv", "markdown": ".md", "latex": ".tex"}


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Each experiment's scores by its title, and the settings behind them. It prints as tables."""

    experiments: dict[str, Scores]
    settings: dict[str, Any]

    @property
    def results(self) -> list[Result]:
        """Those that the selection rule chose."""
        return [result for scores in self.experiments.values() for result in scores.results]

    @property
    def failures(self) -> list[Failure]:
        """The runs that gave no result."""
        return [failure for scores in self.experiments.values() for failure in scores.failures]

    def to_json(self) -> str:
        """Scores run from 0 to 1."""
        notes = {title: scores.notes for title, scores in self.experiments.items()}
        found = {part: self._records(part) for part in ("results", "failures")}
        found["differences"] = [
            {"experiment": title, "label": label, "correction": correction}
            | {"baseline": scores.baseline, "difference": difference, "interval": interval}
            for title, scores in self.experiments.items()
            for (label, correction), (difference, *interval) in scores.differences.items()
        ]
        return json.dumps(
            found | {"settings": self.settings, "notes": notes}, indent=2, default=str
        )

    def to_csv(self) -> str:
        """A row for each result, and for each target of a run that failed."""
        failed = [
            r | {"target": t} for r in self._records("failures") for t in r["targets"] or [""]
        ]
        records = self._records("results") + failed
        names = ["experiment", *(each.name for each in fields(Result) if each.compare), "cause"]
        columns = {name: [_csv_cell(record.get(name)) for record in records] for name in names}
        return csv_text(pl.DataFrame(columns, strict=False)).rstrip("\n")

    def to_markdown(self) -> str:
        """A table for each experiment, with a column for each target."""
        return "\n\n".join(table.markdown() for table in self.tables())

    def to_latex(self) -> str:
        """The same tables, set for a paper."""
        return "\n\n".join(paper_table(*each).latex() for each in self.experiments.items())

    def to_table(self) -> str:
        """For a terminal. A lone experiment without a title shows both metrics."""
        if "" in self.experiments:
            return long_table("", self.experiments[""]).text()
        return "\n\n".join(table.text() for table in self.tables())

    __str__ = __repr__ = to_table

    def tables(self) -> list[ResultTable]:
        """The tables as papers print them."""
        return [wide_table(title, scores) for title, scores in self.experiments.items()]

    def formatted(self, name: str) -> str:
        """In the format of this name."""
        return str(getattr(self, f"to_{find_format(name)}")())

    def save(
        self, path: str | os.PathLike[str], format: str | None = None, *, force: bool = False
    ) -> None:
        """By default in the format of its extension. `force` replaces a file that may hold work."""
        text = self.formatted(format or Path(path).suffix)
        with replacing_output(path, force=force) as new:
            new.write_text(f"{text}\n", encoding="utf-8", errors="replace")

    def _records(self, part: str) -> list[dict[str, Any]]:
        return [
            each.record() | {"experiment": title, "selection": scores.rule}
            for title, scores in self.experiments.items()
            for each in getattr(scores, part)
        ]


def find_format(name: str) -> str:
    """The format with this name or extension."""
    for known, suffix in FORMATS.items():
        if name.lower() in (known, suffix, suffix[1:]):
            return known
    choices = ", ".join(f"{known} ({suffix})" for known, suffix in FORMATS.items())
    raise AfieldError(f"There is no format {name!r}. Choose from {choices}.")


def _csv_cell(value: Any) -> Any:
    return json.dumps(value, default=str) if isinstance(value, list | dict) else value
