"""The chance that no class fits a row: out-of-distribution detection, at prediction time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Floats, format_readout
from afield.heads.head import Logits, Probabilities, Stage, sigmoid, softmax
from afield.heads.network import unit

ERROR_FLOOR = 1e-4  # beyond this, a head's confidence means nothing
EXIT_LIMIT = 0.02


def _empty(dimensions: int) -> Floats:
    return np.zeros((0,) * dimensions, np.float32)


@dataclass(frozen=True, eq=False)
class ScoreDistributions:
    """Quantiles of the detector's log odds for held-out source rows."""

    known: Floats
    unknown: Floats  # of the same rows, with their class left out
    null: float  # the mean for rows that show no sign of any class
    null_deviation: float
    separation: float  # between the two, in their deviations
    domain_deviation: float  # of the log of the factor by which a domain scales `known - null`
    by_domain: bool = False  # whether whole domains were held out


@dataclass(frozen=True, eq=False)
class Refinement:
    """The fields of a `Detector` that `adapt` sets."""

    new_directions: Floats  # of the classes that labels added
    cosine_weight: float
    confidence_weight: float
    bias: float
    anchors: Floats
    anchor_offsets: Floats
    anchor_ceilings: Floats
    anchor_values: Floats


@dataclass(frozen=True, eq=False)
class Detector:
    """A logistic model of "no class fits", for one stage. docs/trust.md gives the idea.

    It reads a row's largest cosine with a class mean, after whitening, and the head's confidence.
    On a new domain, that score is then averaged with those of the anchor rows nearby.
    The defaults read the confidence alone, for a stage of which nothing else is known.
    """

    start: int = 0  # the columns of the head's input that it reads
    stop: int = 0
    centre: Floats = field(default_factory=lambda: _empty(1))
    projection: Floats = field(default_factory=lambda: _empty(2))  # whitens within the classes
    directions: Floats = field(default_factory=lambda: np.zeros((0, 1), np.float32))  # in columns
    cosine_weight: float = 0.0
    confidence_weight: float = 0.5
    bias: float = -4.0
    exit_limit: float = 1.0  # a row that is likelier than this to be unknown takes no early exit
    source_scores: ScoreDistributions | None = None  # None if no row could be held out
    anchors: Floats = field(default_factory=lambda: _empty(2))  # the domain's rows, in columns
    anchor_offsets: Floats = field(default_factory=lambda: _empty(1))
    anchor_ceilings: Floats = field(default_factory=lambda: _empty(1))  # of the log weights
    anchor_values: Floats = field(default_factory=lambda: _empty(1))  # log odds

    @property
    def power(self) -> float:
        """From 0, where an unknown row looks like any hard row, to 1, where it stands out.

        Two classes leave none to leave out, and so must lie much further apart to show that.
        """
        separation = self.source_scores.separation if self.source_scores else 0
        ramp = (1.1, 1.4) if self.directions.shape[1] > 2 else (2.0, 3.0)
        return float(np.interp(separation, ramp, (0, 1)))

    def unknown(self, head_inputs: NDArray[Any], logits: Logits) -> Probabilities:
        """From what the head reads, and its logits. The final head's are those before `adapt`."""
        if not len(logits):
            return np.zeros(0)
        points = self.embed(head_inputs)
        return sigmoid(self.smooth(points, self.log_odds(points, logits)))

    def embed(self, head_inputs: NDArray[Any]) -> Floats:
        """Whitened rows of length 1."""
        rows = (head_inputs[:, self.start : self.stop] - self.centre).astype(np.float32)
        return unit(_row_products(rows, self.projection))

    def log_odds(self, points: Floats, logits: Logits) -> Logits:
        """Of embedded rows, before the anchors are counted."""
        cosines = _row_products(points, self.directions).max(axis=1)
        errors = error_log_odds(logits)
        return np.asarray(
            self.confidence_weight * errors + self.cosine_weight * cosines + self.bias
        )

    def smooth(self, points: Floats, log_odds: Logits) -> Logits:
        """The weighted mean with the anchors' log odds, where a row's own have the weight 1."""
        if not self.anchor_values.size:
            return log_odds
        log_weights = _row_products(points, self.anchors) + self.anchor_offsets
        weights = np.exp(np.minimum(log_weights, self.anchor_ceilings))
        total = log_odds + (weights * self.anchor_values).sum(axis=1)
        return np.asarray(total / (1 + weights.sum(axis=1)))

    def refined(self, refinement: Refinement) -> "Detector":
        """The detector for the domain that this refinement was made on."""
        changes = dict(vars(refinement))
        if (added := changes.pop("new_directions")).size:
            changes["directions"] = np.hstack([self.directions, added])
        return replace(self, **changes)


def stage_key(stage: Stage) -> str:
    """What a stage's detector is stored under. `adapt` may drop stages and add others."""
    return format_readout(stage.readout)


def find_detector(
    stage: Stage, detectors: Mapping[str, Detector], refinement: Refinement | None = None
) -> Detector:
    """A stage's detector. Only the final stage has a refinement."""
    detector = detectors.get(stage_key(stage)) or Detector()
    return detector.refined(refinement) if refinement else detector


def error_log_odds(logits: Logits) -> Logits:
    """The log odds that the best class is wrong, given that one of the classes fits."""
    best = softmax(logits).max(axis=1)
    return np.asarray(np.log((1 - best + ERROR_FLOOR) / best))


def offset_for_mean(log_odds: NDArray[Any], mean: float, weights: Any = None) -> float:
    """What to add to these log odds for their probabilities to have this mean."""
    low, high = -60.0, 60.0
    for _ in range(24):
        middle = (low + high) / 2
        too_low = np.average(sigmoid(log_odds + middle), weights=weights) < mean
        low, high = (middle, high) if too_low else (low, middle)
    return middle


def _row_products(rows: Floats, matrix: Floats) -> Floats:
    """One product a row, since sums in float32 would otherwise vary with the batch."""
    return np.asarray((rows[:, None] @ matrix)[:, 0])
