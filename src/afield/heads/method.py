"""What a method declares, is given and returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from afield.encoders.checkpoint import TunedWeights
from afield.encoders.choice import PUBLISHED, ReadingStyle
from afield.encoders.readout import Features, Floats, Readout
from afield.heads.head import Logits, Probabilities, Stage, sigmoid
from afield.heads.metrics import macro_f1, soft_f1
from afield.heads.ngrams import NGRAM_LOGITS, NgramHead, Ngrams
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
    ngrams: bool = False  # the hashed n-grams of texts
    multilabel: bool = False  # whether it can learn several labels a row


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The source rows, encoded. Every class and domain number from 0 up occurs.

    Where the encoder is tuned there are no features, but a `backbone`.
    """

    features: Features
    readouts: tuple[Readout, ...]  # those to choose from, shallowest first
    default_readout: Readout  # the one to take when the data cannot tell
    labels: NDArray[Any]  # class numbers; or with several labels a row, rows x labels, boolean
    domains: Codes
    groups: Codes  # of duplicates, which no split may separate
    exact: bool
    class_names: tuple[str, ...] = ()
    backbone: "Backbone | None" = None
    views: Floats | None = None  # the default readout of each row's second view
    masked_words: "MaskedLMHead | None" = None
    ngrams: Ngrams | None = None  # of texts, if the method needs them
    callback: Callable[[dict[str, Any]], None] | None = None  # gets each training step's metrics
    also_keep: tuple[str, ...] = ()  # further rules, as `keep` names them, to keep checkpoints by
    encoder_name: str = ""  # or, for embedded features, their origin

    @property
    def multilabel(self) -> bool:
        """Whether a row may have several labels, or none."""
        return self.labels.ndim == 2

    @property
    def classes(self) -> int:
        """How many classes there are."""
        return int(self.labels.shape[1] if self.multilabel else self.labels.max() + 1)

    def subset(self, rows: Any) -> "TrainingData":
        """These rows, with domains and groups numbered anew. To train on, they need every class."""
        return replace(
            self,
            features={tap: matrix[rows] for tap, matrix in self.features.items()},
            labels=self.labels[rows],
            domains=np.unique(self.domains[rows], return_inverse=True)[1],
            groups=np.unique(self.groups[rows], return_inverse=True)[1],
            views=None if self.views is None else self.views[rows],
            ngrams=None if self.ngrams is None else self.ngrams[rows],
        )


@dataclass(frozen=True, eq=False)
class Validation:
    """Calibrated logits of source rows, each from a head that was trained without its fold."""

    logits: Logits
    labels: NDArray[Any]
    folds: Codes
    by_domain: bool
    rows: Codes | None = None  # their numbers in the training data
    thresholds: Probabilities | None = None  # with several labels a row, from which each is given

    def fold_scores(self) -> list[float]:
        """The macro-F1 of each fold."""
        predicted = self.predicted(self.logits)
        folds = (self.folds == fold for fold in np.unique(self.folds))
        return [macro_f1(self.labels[rows], predicted[rows]) for rows in folds]

    def predicted(self, logits: Logits) -> NDArray[Any]:
        """The answers that these logits give, in the form of `labels`."""
        if self.thresholds is None:
            return np.asarray(logits.argmax(axis=1))
        return sigmoid(logits) >= self.thresholds


@dataclass(frozen=True, eq=False)
class Trained:
    """A method's result. The last stage is the model; any before it are early exits."""

    stages: tuple[Stage, ...]
    validation: Validation | None = None
    shrinkage: float | None = None
    selection_score: float | None = None  # by which to choose between settings, on source rows
    tuned: TunedWeights | None = None
    features: Floats | None = None  # what the last stage reads of each row, if not the encoder's
    parameters: int | None = None  # how many were trained
    ngrams: NgramHead | None = None  # whose logits the stages and the first exit read
    checkpoints: Mapping[str, "Trained"] = field(default_factory=dict)  # for `also_keep`
    thresholds: Probabilities | None = None  # with several labels a row, from which each is given

    def logits(self, data: TrainingData) -> Logits:
        """The last stage's logits for other rows."""
        features, final = data.features, self.stages[-1]
        if self.ngrams and data.ngrams is not None:
            features = features | {NGRAM_LOGITS: self.ngrams.logits(data.ngrams)}
        return final.logits(final.join(features))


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
    if validation.thresholds is not None:
        logits = logits - np.log(validation.thresholds / (1 - validation.thresholds))
    noisy = [soft_f1(labels, logits + sign * draw) for draw in draws for sign in (1, -1)]
    return soft_f1(labels, logits) - float(np.mean(noisy))
