"""What a correction is shown of a new domain."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.source import MAX_ROWS, Shares, SourceStatistics
from afield.encoders.readout import Floats
from afield.heads.head import Head, sigmoid
from afield.io.classes import Codes
from afield.io.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Target:
    """The features of a sample of the domain's distinct inputs, and what the user knows."""

    features: Floats
    seed: int
    balance: Shares | None = None  # each class's share of the domain's rows
    weights: NDArray[Any] | None = None  # how many of those rows each input stands for

    @property
    def rows(self) -> Floats:
        """The features with their copies, thinned evenly to a bounded number."""
        if self.weights is None:
            return self.features
        weights = self.weights / self.weights.min()
        ends = np.cumsum(weights * min(1, MAX_ROWS / weights.sum())).round().astype(np.intp)
        return np.repeat(self.features, np.diff(ends, prepend=0), axis=0)

    def shares(self, corrected: Head, source: SourceStatistics | None = None) -> Shares:
        """The known balance, or else each class's share of the corrected predictions."""
        if self.balance is not None:
            return self.balance
        logits = corrected.logits(self.features)
        if source and source.thresholds is not None:
            added = (0, logits.shape[1] - len(source.thresholds))
            thresholds = np.pad(source.thresholds, added, constant_values=0.5)
            return np.asarray(np.average(sigmoid(logits) >= thresholds, 0, self.weights))
        counts = np.bincount(logits.argmax(axis=1), self.weights, minlength=logits.shape[1])
        return np.asarray(counts / counts.sum())


@dataclass(frozen=True, eq=False)
class DistinctInputs:
    """A domain's inputs, each once, in the order of a priority sample.

    A repeated input comes as early as the first of its copies would in a shuffle of the rows.
    """

    rows: Codes  # where each first occurs
    counts: NDArray[np.float64]
    keys: NDArray[np.float64]  # rising; about this share of the rows comes before it
    places: Codes  # each row's input, or -1 if it is not among them

    @classmethod
    def of(cls, inputs: Inputs, included: NDArray[np.bool_]) -> "DistinctInputs":
        """Of the included rows."""
        rows = np.flatnonzero(included)
        hashes, first, copy_of = np.unique(
            inputs.content_hashes()[rows], return_index=True, return_inverse=True
        )
        counts = np.bincount(copy_of, None if inputs.counts is None else inputs.counts[rows])
        keys = (hashes + 1.0) / 2**64 / counts
        order = np.argsort(keys, kind="stable")
        places = np.full(len(inputs), -1)
        places[rows] = np.argsort(order)[copy_of]
        return cls(rows[first[order]], counts[order].astype(np.float64), keys[order], places)

    def last_row(self, chosen: NDArray[np.bool_]) -> Codes:
        """For each input, the last of the chosen rows that hold it, or -1."""
        rows, last = np.flatnonzero(chosen & (self.places >= 0)), np.full(len(self.rows), -1)
        np.maximum.at(last, self.places[rows], rows)
        return last

    def weights(self, rows: float) -> NDArray[np.float64]:
        """How many rows each stands for, if they are a priority sample of a domain of `rows`."""
        floors = np.unique(np.append(self.counts, [1, max(rows, 1)]))
        totals = [np.maximum(self.counts, floor).sum() for floor in floors]
        return np.asarray(np.maximum(self.counts, np.interp(rows, totals, floors)))

    def draws(self, run: int, rows: float) -> NDArray[np.float64]:
        """How often each of the first inputs counts, in a random sample of the domain's rows."""
        reached = self.keys[run] if run < len(self.keys) else self.counts.sum() / max(rows, 1)
        return np.asarray(np.maximum(np.round(self.counts[:run] * min(reached, 1)), 1))


def priority_sample(inputs: Inputs, size: int) -> tuple[Inputs, NDArray[np.float64]]:
    """Distinct inputs with their counts, and how many rows each stands for (Duffield et al. 2007).

    An input's priority is its count over a uniform number that its content decides. So the order
    of the rows has no say, an input that fills much of a domain is always drawn, and the samples
    of a file's chunks can be joined and sampled again.
    """
    distinct = DistinctInputs.of(inputs, inputs.present)
    counts = distinct.counts[:size]
    threshold = 1 / distinct.keys[size] if len(distinct.keys) > size else 1.0
    sample = inputs[distinct.rows[:size]].with_counts(counts.astype(np.intp))
    return sample, np.maximum(counts, threshold)
