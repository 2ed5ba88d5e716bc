"""What an experiment finds, and a paired bootstrap of the differences between its methods."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import mean
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from afield.io.labels import label_key

Row = tuple[str, str]
"""A table's row: a label and a correction."""

_RESAMPLES, _RESAMPLES_AT_ONCE = 2000, 100


@dataclass(frozen=True)
class Result:
    """One model on one target.

    Attributes:
        applied: What the correction `auto` stood for.
        label: Its row in a table: the method, with what sets it apart from others of its name.
        settings: The method's, where they are not its defaults.
        trial: Which of the row's rival settings these were.
        selection_score: What the selection rule saw of it.
        reads_target: Whether the method or the correction read the target's inputs.
        overlap: How many of the target's rows were not scored, as they copy a source row.
        selection: The rule that chose its checkpoint.
        run: In a sweep, the name of its files in `afield-runs`.
        predictions: Each scored row's number in the data, label, prediction and confidence.

    """

    method: str
    correction: str
    applied: str
    sources: list[str]
    target: str
    seed: int
    macro_f1: float
    accuracy: float
    encoder: str
    readout: str
    label: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    trial: int = 0
    selection_score: float | None = None
    reads_target: bool = False
    overlap: int = 0
    selection: str = ""
    run: str = ""
    predictions: pl.LazyFrame | None = field(default=None, repr=False, compare=False)

    def record(self) -> dict[str, Any]:
        """As JSON holds it."""
        return {name: value for name, value in vars(self).items() if name != "predictions"}


@dataclass(frozen=True)
class Failure:
    """A model that could not be trained or scored."""

    label: str
    sources: list[str]
    targets: list[str]
    seed: int | None
    cause: str

    def record(self) -> dict[str, Any]:
        """As JSON holds it."""
        return dict(vars(self))


@dataclass(frozen=True)
class Scores:
    """The results of one protocol on one data set, and how to show them.

    `published` has a paper's figures in percent, by a row's label and correction, then by target.
    `titles` has each label as a paper spells it.
    """

    results: list[Result]
    failures: list[Failure]
    notes: list[str]
    rule: str = ""  # of model selection
    metric: str = "macro_f1"
    standard_error: bool = False  # rather than the standard deviation between seeds
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
    baseline: Row | None = None

    @cached_property
    def differences(self) -> dict[Row, tuple[float, float, float]]:
        """Each row's lead over the baseline, with its 95% interval, if they have the same runs."""

        def runs(results: list[Result]) -> set[tuple[object, ...]]:
            return {(r.target, r.seed, *r.sources) for r in results if r.predictions is not None}

        rows = rows_of(self)
        if self.baseline is None or not (wanted := runs(rows.get(self.baseline, []))):
            return {}
        rows = {
            row: own for row, own in rows.items() if runs(own) == wanted and len(own) == len(wanted)
        }
        if self.baseline not in rows:
            return {}
        means = {row: mean(seed_means(own, self.metric)) / 100 for row, own in rows.items()}
        resampled = _bootstrap(rows, self.metric)
        base, found = resampled.pop(self.baseline), {}
        for row, own in resampled.items():
            low, high = np.quantile(own - base, [0.025, 0.975]).tolist()
            found[row] = means[row] - means[self.baseline], low, high
        return found


def rows_of(scores: Scores) -> dict[Row, list[Result]]:
    """The results of each row. A method that always failed has a row with none."""
    rows: dict[Row, dict[tuple[object, ...], Result]] = {}
    for r in scores.results:  # `auto` and the correction that it stands for are one row
        rows.setdefault((r.label, r.applied), {})[r.target, r.seed, *r.sources] = r
    failed = {failure.label for failure in scores.failures} - {label for label, _ in rows}
    return {row: list(found.values()) for row, found in rows.items()} | {
        (label, ""): [] for label in sorted(failed) if label
    }


def seed_means(results: Sequence[Result], metric: str) -> list[float]:
    """In percent, for each seed."""
    seeds = sorted({result.seed for result in results})
    return [100 * mean(getattr(r, metric) for r in results if r.seed == seed) for seed in seeds]


def _bootstrap(rows: dict[Row, list[Result]], metric: str) -> dict[Row, NDArray[np.float64]]:
    """Each row's mean score on the same resamples of the seeds and of each target's rows."""
    random, every = np.random.default_rng(0), [r for own in rows.values() for r in own]
    scores: dict[int, Any] = {}
    for target in sorted({result.target for result in every}):
        own = [result for result in every if result.target == target]
        frames = [r.predictions.drop_nulls().collect() for r in own if r.predictions is not None]
        numbers = np.unique(np.concatenate([frame["row"] for frame in frames]))
        matrices, parts = [_indicators(frame, numbers) for frame in frames], []
        for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
            weights = random.poisson(size=(_RESAMPLES_AT_ONCE, len(numbers))).astype(np.float32)
            parts.append([_weighted_score(weights, *each, metric) for each in matrices])
        scores |= dict(zip(map(id, own), np.hstack(parts), strict=True))
    seeds = sorted({result.seed for result in every})
    drawn = random.integers(len(seeds), size=(len(seeds), _RESAMPLES))
    by_seed = {
        row: np.array([np.mean([scores[id(r)] for r in own if r.seed == s], axis=0) for s in seeds])
        for row, own in rows.items()
    }
    return {row: np.take_along_axis(each, drawn, 0).mean(axis=0) for row, each in by_seed.items()}


def _indicators(frame: pl.DataFrame, numbers: NDArray[np.intp]) -> tuple[Any, Any, Any]:
    """Which of these rows were scored, and sparse matrices of their true and predicted labels."""
    from scipy.sparse import csr_array

    pairs = []
    for name in ("label", "prediction"):
        cells = frame.select("row", name)
        cells = cells.explode(name).drop_nulls() if cells[name].dtype == pl.List else cells
        pairs.append((np.searchsorted(numbers, cells["row"]), list(map(label_key, cells[name]))))
    classes = np.unique([key for _, keys in pairs for key in keys])
    shape = len(numbers), len(classes)
    true, predicted = (
        csr_array((np.ones(len(rows), np.float32), (rows, np.searchsorted(classes, keys))), shape)
        for rows, keys in pairs
    )
    return np.isin(numbers, frame["row"]), true, predicted


def _weighted_score(weights: Any, scored: Any, true: Any, predicted: Any, metric: str) -> Any:
    if metric == "accuracy":
        right = scored & ((true != predicted).sum(axis=1) == 0)
        return weights @ right / np.maximum(weights @ scored, 1)
    support = weights @ true
    f1 = 2 * (weights @ true.multiply(predicted)) / np.maximum(support + weights @ predicted, 1)
    return f1.sum(axis=1) / np.maximum((support > 0).sum(axis=1), 1)
