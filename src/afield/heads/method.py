"""What a method declares, is given and returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from afield.encoders.checkpoint import TunedWeights
from afield.encoders.choice import PUBLISHED, ReadingStyle
from afield.encoders.readout import Features, Floats, Readout
from afield.heads.head import Logits, Stage
from afield.heads.metrics import macro_f1, soft_f1
from afield.io.classes import Codes

if TYPE_CHECKING:
    from afield.training.backbones.backbone import Backbone
    from afield.training.backbones.masked_lm import MaskedLMHead


@dataclass(frozen=True)
class Needs:
    """What a method asks of the rest of the pipeline. The user's own settings come first."""

    reading: ReadingStyle = PUBLISHED
    correction: str = "none"  # what the correction `auto` stands for
    sources: int = 1  # the fewest source domains that it works with
    adapter: bool = False  # something to train below the head
    views: bool = False  # a second view of each input
    reads_target: bool = False  # whether `adapt` shows it the new domain's inputs


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The source rows, encoded. Every class and domain number from 0 up occurs.

    Where the encoder is tuned there are no features, but a `backbone`.
    """

    features: Features
    readouts: tuple[Readout, ...]  # those to choose from, shallowest first
    default_readout: Readout  # the one to take when the data cannot tell
    labels: Codes
    domains: Codes
    groups: Codes  # of duplicates, which no split may separate
    exact: bool
    class_names: tuple[str, ...] = ()
    backbone: "Backbone | None" = None
    views: Floats | None = None  # the default readout of each row's second view
    masked_words: "MaskedLMHead | None" = None

    @property
    def classes(self) -> int:
        """How many classes there are."""
        return int(self.labels.max()) + 1


@dataclass(frozen=True, eq=False)
class Validation:
    """Calibrated logits of source rows, each from a head that was trained without its fold."""

    logits: Logits
    labels: Codes
    folds: Codes
    by_domain: bool
    rows: Codes | None = None  # their numbers in the training data

    def fold_scores(self) -> list[float]:
        """The macro-F1 of each fold."""
        folds = (self.folds == fold for fold in np.unique(self.folds))
        return [macro_f1(self.labels[rows], self.logits[rows].argmax(axis=1)) for rows in folds]


@dataclass(frozen=True, eq=False)
class Trained:
    """A method's result. The last stage is the model; any before it are early exits."""

    stages: tuple[Stage, ...]
    validation: Validation | None = None
    shrinkage: float | None = None
    selection_score: float | None = None  # by which to choose between settings, on source rows
    tuned: TunedWeights | None = None
    features: Floats | None = None  # what the last stage reads of each row, if tuning changed it
    parameters: int | None = None  # how many were trained


@runtime_checkable
class Method(Protocol):
    """A frozen dataclass whose fields are its settings."""

    @property
    def name(self) -> str:
        """What tables and saved models call it."""

    @property
    def needs(self) -> Needs:
        """What it asks for."""

    def train(self, data: TrainingData, seed: int) -> Trained:
        """Fit a head."""


_ERROR_DRAWS = 4


def quantization_cost(validation: Validation, errors: Logits) -> float:
    """The macro-F1 that is lost to such errors in the logits.

    A few rows show how large the errors are; every held-out row then shows how much that matters.
    The held-out logits already hold one such error, and a second costs about as much as the first.
    """
    labels, logits = validation.labels, validation.logits
    errors = errors - errors.mean(axis=0)  # a constant error is learnt with the bias
    draws = np.random.default_rng(0).choice(errors, (_ERROR_DRAWS, len(labels)))
    noisy = [soft_f1(labels, logits + sign * draw) for draw in draws for sign in (1, -1)]
    return soft_f1(labels, logits) - float(np.mean(noisy))
