"""A fitted model: adapt and predict, on light imports alone."""

import logging
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.registry import CORRECTIONS
from afield.adaptation.source import SourceStatistics
from afield.adaptation.target import Labelled, Target, priority_sample
from afield.encoders.encoder import Encoder, RunOptions
from afield.encoders.readout import Features, Floats, Readout, joined, readable, taps_of
from afield.errors import AfieldError
from afield.heads.exits import MIN_ALIGNMENT_ROWS, align_exit, should_exit
from afield.heads.head import Probabilities, Stage, softmax
from afield.io.classes import UNLABELLED, Codes
from afield.io.inputs import Inputs, Kind, as_inputs, check_kind, feature_names
from afield.io.label_format import LabelFormat
from afield.io.languages import languages_of
from afield.labels import LabelSpace
from afield.predictions import Predictions

log = logging.getLogger(__name__)
_ROWS_OF_CONTEXT = 2048
_SPARE_ROWS = 4096  # so that an input which later chunks repeat keeps its count
_NAN = np.float32(np.nan)


class NoInputError(AfieldError):
    """Every row of a domain is empty or broken."""


@dataclass(frozen=True)
class FitSummary:
    """What a model was fitted on, and how it scored on source rows that were held out."""

    method: str
    correction: str  # what `auto` stands for with this method
    seed: int
    rows: int
    domains: list[str]
    languages: list[str]
    shrinkage: float | None
    fold_scores: list[float]
    held_out_domains: bool
    selection_score: float | None = None  # what the selection rule saw of it, on source rows
    parameters: int | None = None  # how many the trainer trained
    tuning: str | None = None  # which encoder `tune="auto"` kept, and why
    label_format: LabelFormat | None = None  # how a file gave several labels a row
    feature_names: list[str] | None = None  # if precomputed features came in a frame
    columns: dict[str, Any] = field(default_factory=dict)  # fit's options, as {"label": "stars"}


@dataclass(frozen=True, eq=False)
class Adaptation:
    """The stages that serve one new domain, and its estimated class shares."""

    correction: str
    rows: int
    shares: list[float]
    stages: tuple[Stage, ...]


@dataclass(frozen=True, eq=False)
class Model:
    """The source model, and perhaps its adaptation to one domain."""

    encoder: Encoder
    label_space: LabelSpace
    stages: tuple[Stage, ...]
    source: SourceStatistics
    summary: FitSummary
    adaptation: Adaptation | None = None

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of the logits."""
        return self.label_space.classes

    @property
    def kind(self) -> Kind:
        """The kind of input that it takes."""
        return self.encoder.spec.kind

    @property
    def unadapted(self) -> "Model":
        """The source model."""
        return replace(self, adaptation=None)

    def using(self, **options: Unpack[RunOptions]) -> "Model":
        """The same model, whose encoder runs with other options."""
        return replace(self, encoder=self.encoder.using(**options))

    def inputs(self, given: Any) -> Inputs:
        """What a caller gave, as inputs of the model's kind."""
        known, names = self.summary.feature_names, feature_names(given)
        if known and names and names != known:
            found, wanted = next(pair for pair in zip_longest(names, known) if len(set(pair)) > 1)
            raise AfieldError(
                f"The frame has the column {found!r} where fit had {wanted!r}. Give the columns "
                "of feature_names_in_, in that order."
            )
        inputs, width = as_inputs(given, self.encoder.spec.kind), self.stages[-1].width
        if inputs.kind == "features" and len(inputs) and inputs.items.shape[1] != width:
            raise AfieldError(
                f"X has {inputs.items.shape[1]} features, but Classifier is expecting {width} "
                "features as input. Compute them as the training features were computed."
            )
        self.check_source(inputs.kind, inputs.origin)
        return inputs

    def check_source(self, kind: Kind, origin: str | None) -> None:
        """Refuse another kind of input, or features that were made another way."""
        check_kind(kind, self.kind)
        if origin and (own := self.encoder.spec.revision) not in (None, origin):
            raise AfieldError(
                f"These features were made with {origin}, but the model's with {own}. "
                "Run embed again with the model's options."
            )

    def predict(self, inputs: Inputs) -> Predictions:
        """Each row's answer, from the first stage that is sure of it."""
        stages = (self.adaptation or self).stages
        probabilities = np.full((len(inputs), len(self.classes)), np.nan)
        taps = taps_of(stage.readout for stage in stages)
        for place, reading in self.encoder.readings(inputs, taps):
            waiting = np.arange(len(reading))
            for stage in stages:
                features = joined(reading.read(stage.readout, waiting), stage.readout)
                if not features.size:
                    break
                # One-row products stay on one BLAS thread, out of the way of the encoder's.
                rows = features if inputs.kind == "features" else features[:, None]
                scores = stage.logits(rows).reshape(len(features), -1)
                done = should_exit(stage, scores) | (stage is stages[-1])
                probabilities[place][waiting[done]] = softmax(scores[done])
                waiting = waiting[~done]
        return Predictions(self.label_space, probabilities)

    def expert_weights(self, inputs: Inputs) -> Probabilities:
        """DDN's weight on each source domain's expert, for each row."""
        if (experts := self.final.head.experts) is None:
            raise AfieldError("This model has no experts. Fit one with the method ddn.")
        return experts.shares(self.head_inputs(inputs))

    def with_summary(self, **changes: Any) -> "Model":
        """The model, remembering more of its source, such as the columns that it was read from."""
        return replace(self, summary=replace(self.summary, **changes))

    def sample_size(self, correction: str) -> int:
        """How many distinct inputs of a domain a correction looks at."""
        least = _ROWS_OF_CONTEXT if self.stages[-1].context else 0
        return max(CORRECTIONS[correction].rows_wanted(self.source), least)

    def sample_to_merge(self, inputs: Inputs, correction: str) -> Inputs:
        """What `adapt` needs of these rows, also once they are joined with others of the domain."""
        return priority_sample(inputs, self.sample_size(correction) + _SPARE_ROWS)[0]

    def rows_to_read(self, inputs: Inputs, correction: str) -> NDArray[np.intp]:
        """The rows on which `adapt` gives what it gives on all of them."""
        sample, _ = priority_sample(inputs, self.sample_size(correction) + 1)
        return np.flatnonzero(np.isin(inputs.content_hashes(), sample.content_hashes()))

    def adapt(
        self,
        inputs: Inputs,
        correction: str,
        labels: Codes | None = None,
        balance: NDArray[np.float64] | None = None,
    ) -> "Model":
        """Correct the source model on a sample of a domain's rows, and all its labelled ones."""
        sample, weights = priority_sample(inputs, self.sample_size(correction))
        features, whole = self._readable_features(sample)
        if not whole.any():
            raise NoInputError("There is no row with an input to adapt to.")
        self._check_languages(sample)
        *exits, final = self.stages
        matrix = joined(features, final.readout)
        final = final.with_context(matrix)
        labelled = None if labels is None else self._labelled(inputs, labels, final)
        target = Target(final.embed(matrix), self.summary.seed, labelled, balance, weights[whole])
        head = CORRECTIONS[correction].correct(final.head, self.source, target)
        if head is not final.head:
            final = replace(final, head=head)
            exits = _realigned(exits, final, features) if exits else []
        shares = target.shares(head).tolist()
        adaptation = Adaptation(correction, int(whole.sum()), shares, (*exits, final))
        return replace(self, adaptation=adaptation)

    def features(self, inputs: Inputs, taps: Readout, *, quiet: bool = False) -> Features:
        """Encode inputs as the source was encoded."""
        return self.encoder.encode(self.inputs(inputs), taps, quiet=quiet)

    @property
    def final(self) -> Stage:
        """The deepest stage of those that predict."""
        return (self.adaptation or self).stages[-1]

    def head_inputs(self, inputs: Inputs) -> Floats:
        """What the final head reads of each row, as `source` describes it; NaN for no input."""
        final = self.final
        matrix = joined(self.features(inputs, self._taps), final.readout)
        return final.embed(matrix if matrix.size else np.full((len(inputs), final.width), _NAN))

    @property
    def _taps(self) -> Readout:
        """Those of every stage. One pass gives them all, and `predict` finds them in the cache."""
        return taps_of(stage.readout for stage in self.stages)

    def _readable_features(self, inputs: Inputs) -> tuple[Features, NDArray[np.bool_]]:
        """What the stages read of the rows that are not empty or broken, and which those are."""
        features = self.features(inputs, self._taps, quiet=True)
        whole = readable(features)
        return {tap: matrix[whole] for tap, matrix in features.items()}, whole

    def _labelled(self, inputs: Inputs, labels: Codes, final: Stage) -> Labelled | None:
        rows = np.flatnonzero(labels != UNLABELLED)
        features, whole = self._readable_features(inputs[rows])
        if not whole.any():
            return None
        return Labelled(final.embed(joined(features, final.readout)), labels[rows][whole])

    def _check_languages(self, inputs: Inputs) -> None:
        known = self.summary.languages
        if known and (new := [code for code in languages_of(inputs) if code not in known]):
            log.warning(
                "These texts are in another language (%s) than the model was fitted on (%s), so "
                "its predictions may be poor. Fit with labelled texts in that language as well.",
                ", ".join(new),
                ", ".join(known),
            )


def _realigned(exits: list[Stage], final: Stage, features: Features) -> list[Stage]:
    """Exits that are aligned with a corrected final stage on the new domain."""
    scores = final.logits(joined(features, final.readout))
    return [
        align_exit(stage, stage.logits(joined(features, stage.readout)), scores)[0]
        for stage in (exits if len(scores) >= MIN_ALIGNMENT_ROWS else [])
    ]
