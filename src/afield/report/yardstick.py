"""How the model scores source rows: the yardstick for a new domain."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal

import numpy as np

from afield.adaptation.source import SourceStatistics
from afield.heads.head import Logits, softmax
from afield.io.classes import Codes
from afield.model import Model

Basis = Literal["domains", "rows", "training"]


@dataclass(frozen=True, eq=False)
class Yardstick:
    """Scores of source rows, and how often such scores are right."""

    scores: Logits
    accuracy: float
    basis: Basis  # what was held out to measure that; with "training", nothing

    @classmethod
    def of(cls, predictor: Model) -> "Yardstick":
        """The best yardstick that a model holds."""
        source, summary = predictor.source, predictor.summary
        basis: Basis = "domains" if summary.held_out_domains else "rows"
        if source.held_out_scores is not None and source.held_out_labels is not None:
            scores = source.held_out_scores.astype(np.float64)
            return cls(scores, _accuracy(scores, source.held_out_labels), basis)
        scores = predictor.stages[-1].head.logits(source.sample)
        if summary.fold_scores:
            return cls(scores, min(fmean(summary.fold_scores), 1 - 1 / len(scores)), basis)
        if source.sample_labels is None:
            return cls(scores, float(softmax(scores).max(axis=1).mean()), "training")
        # A head is too good on its own rows, the more so the fewer they are. One that is refitted
        # on the sample is too poor, the more so the more rows the sample leaves out.
        own = _accuracy(scores, source.sample_labels)
        refitted = _accuracy(_left_out(source, source.sample_labels), source.sample_labels)
        say = (len(scores) / summary.rows) ** 0.5
        return cls(scores, own + say * min(refitted - own, 0), "training")

    @cached_property
    def scale(self) -> float:
        """The factor on the scores with which their mean confidence is their accuracy."""
        from scipy.optimize import minimize_scalar

        def gap(log_scale: float) -> float:
            confidence = softmax(self.scores * np.exp(log_scale)).max(axis=1).mean()
            # The second term decides only where no factor matters.
            return float(abs(confidence - self.accuracy) + 1e-6 * abs(log_scale))

        return float(np.exp(minimize_scalar(gap, bounds=(-8, 4), method="bounded").x))


def _accuracy(scores: Logits, labels: Codes) -> float:
    """Half a row's doubt is added, so that a few faultless rows claim no certainty."""
    return float((scores.argmax(axis=1) == labels).sum() + 0.5) / (len(labels) + 1)


def _left_out(source: SourceStatistics, labels: Codes) -> Logits:
    """Each sampled row's scores from a ridge classifier that was fitted on the others."""
    points = source.standardised(source.sample).astype(np.float64)
    gram = points @ points.T + 1
    inverse = np.linalg.inv(gram + np.trace(gram) / len(gram) * np.eye(len(gram)))
    truth = labels[:, None] == np.arange(len(source.class_sizes))
    return np.asarray(truth - inverse @ truth / np.diagonal(inverse)[:, None])
