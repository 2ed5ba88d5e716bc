"""The benchmark sets, read from AFIELD_DATA, and how results are printed."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import afield
from afield.io.inputs import Inputs, as_inputs

DATA = Path(os.environ.get("AFIELD_DATA", "."))
E5 = "intfloat/e5-small-v2"
ROBERTA = "FacebookAI/roberta-base"
DINO = "facebook/dinov2-small"


@dataclass(frozen=True)
class Rows:
    """Labelled rows."""

    inputs: Inputs
    labels: np.ndarray
    domains: np.ndarray

    def __getitem__(self, rows: Any) -> "Rows":
        return Rows(self.inputs[rows], self.labels[rows], self.domains[rows])

    def __len__(self) -> int:
        return len(self.labels)

    def at_most(self, count: int | None, by: np.ndarray) -> "Rows":
        """A fixed random sample of each group."""
        if count is None:
            return self
        order = np.random.default_rng(0).permutation(len(self))
        return self[np.concatenate([order[by[order] == name][:count] for name in np.unique(by)])]


def read(name: str) -> Rows:
    """A text set or an image set. `NAME/500` is 500 rows of each domain."""
    name, _, count = name.partition("/")
    if name == "banking77":  # one domain, dealt into two
        data = afield.read(DATA / "as_published" / "banking77_test.csv")
        data = afield.Dataset(data.inputs, data.labels, np.arange(len(data)) % 2)
    elif (DATA / "images" / name).is_dir():
        data = afield.read(DATA / "images" / name)
    else:
        split = "train" if name == "mnli" else None
        data = afield.read(DATA / "text" / f"{name}.parquet", split=split)
    rows = Rows(as_inputs(data.inputs), data.labels, data.domains)
    return rows.at_most(int(count) if count else None, rows.domains)


def splits(task: str) -> Iterator[tuple[Rows, Rows]]:
    """Source and target: of `A:B`, or each domain of `A` left out in turn."""
    source, _, target = task.partition(":")
    rows = read(source)
    if target:
        yield rows, read(target)
    else:
        for domain in np.unique(rows.domains):
            yield rows[rows.domains != domain], rows[rows.domains == domain]


def score(labels: np.ndarray, predictions: np.ndarray, *, accuracy: bool = False) -> float:
    """Macro-F1 or accuracy, in percent."""
    from sklearn.metrics import f1_score

    if accuracy:
        return 100 * float(np.mean(labels == predictions))
    return 100 * f1_score(labels, predictions, labels=np.unique(labels), average="macro")


def print_row(cells: Iterable[Any]) -> None:
    """A row of a Markdown table."""
    texts = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
