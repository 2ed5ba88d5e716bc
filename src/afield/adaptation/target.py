"""What a correction is shown of a new domain."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.source import MAX_ROWS, Shares, SourceStatistics
from afield.encoders.readout import Floats
from afield.heads.head import Head, sigmoid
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


def priority_sample(inputs: Inputs, size: int) -> tuple[Inputs, NDArray[np.float64]]:
    """Distinct inputs with their counts, and how many rows each stands for (Duffield et al. 2007).

    An input's priority is its count over a uniform number that its content decides. So the order
    of the rows has no say, an input that fills much of a domain is always drawn, and the samples
    of a file's chunks can be joined and sampled again.
    """
    rows = np.flatnonzero(inputs.present)
    hashes, first, copy_of = np.unique(
        inputs.content_hashes()[rows], return_index=True, return_inverse=True
    )
    counts = np.bincount(copy_of, None if inputs.counts is None else inputs.counts[rows])
    priorities = counts / ((hashes + 1.0) / 2**64)
    order = np.argsort(-priorities, kind="stable")
    drawn, threshold = order[:size], priorities[order[size]] if len(order) > size else 1.0
    sample = inputs[rows[first[drawn]]].with_counts(counts[drawn].astype(np.intp))
    return sample, np.maximum(counts[drawn], threshold)
