"""A fitted model: adapt and predict, on light imports alone."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.examples import Examples, merge_examples, read_labels
from afield.adaptation.registry import (
    CachedCorrection,
    CorrectionSpec,
    adapt_head,
    balance_shares,
    correction_name,
    resolve_correction,
)
from afield.adaptation.source import SourceStatistics
from afield.adaptation.target import Target, priority_sample
from afield.adaptation.teaching import POOL_SIZE, choose_rows
from afield.encoders.encoder import GIVEN, PRECOMPUTED, Encoder, EncoderSpec, RunOptions
from afield.encoders.readout import Features, Floats, Readout, readable, taps_of
from afield.encoders.runtime import Reading
from afield.errors import AfieldError
from afield.heads.distillation import NgramExit, distil_exits, distil_ngram_exit
from afield.heads.exits import should_exit
from afield.heads.head import Logits, Probabilities, Stage
from afield.heads.ngrams import NGRAM_LOGITS, NgramHead, hash_ngrams
from afield.io.classes import Codes
from afield.io.inputs import Inputs, Kind, as_inputs, check_kind, feature_names
from afield.io.label_format import LabelFormat
from afield.io.languages import languages_of
from afield.labels import LabelSpace
from afield.predictions import Predictions
from afield.uncertainty.detector import Detector, Refinement, find_detector, stage_key
from afield.uncertainty.refinement import refine_detector

log = logging.getLogger(__name__)
_ROWS_OF_CONTEXT = 2048
_NGRAM_BATCH_ROWS = 1024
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
    refinement: Refinement | None = None  # of the final stage's detector
    examples: Examples | None = None  # every label so far
    label_free: CachedCorrection | None = None  # which a further round of labels starts from
    ngram_exit: NgramExit | None = None  # comes before the stages


@dataclass(frozen=True, eq=False)
class Model:
    """The source model, and perhaps its adaptation to one domain."""

    encoder: Encoder
    label_space: LabelSpace
    stages: tuple[Stage, ...]
    source: SourceStatistics
    summary: FitSummary
    adaptation: Adaptation | None = None
    ngrams: NgramHead | None = None  # whose logits the stages read
    detectors: dict[str, Detector] = field(default_factory=dict)  # of unknown rows, by stage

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
        return self.with_adaptation(None)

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
        if inputs.kind == "features" and inputs.items.ndim == 1:  # no row has an input
            return Inputs("features", np.full((len(inputs), width), _NAN))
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

    def predict(self, inputs: Inputs, reading: Reading | None = None) -> Predictions:
        """Each row's answer, from the first stage that is sure of it.

        A `reading` of these very inputs spares encoding again what it holds.
        """
        logits = np.full((len(inputs), len(self.classes)), np.nan)
        unknown = np.full(len(inputs), np.nan)
        stages = (self.adaptation or self).stages
        rows, ngrams = self._answer_from_ngrams(inputs, logits, unknown)

        def answer(place: slice, batch: Reading) -> None:
            waiting, numbers = np.arange(len(batch)), rows[place]
            for stage in stages:
                read = batch.read(stage.readout, waiting)
                if not read[stage.readout[0]].size:
                    break
                features = stage.join(read | {NGRAM_LOGITS: ngrams[numbers[waiting]]})
                done, *found = self._answer(stage, features)
                logits[numbers[waiting[done]]], unknown[numbers[waiting[done]]] = found
                waiting = np.delete(waiting, done)

        if reading is None:
            taps = taps_of(stage.readout for stage in stages)
            rest = inputs if len(rows) == len(inputs) else inputs[rows]
            list(self.encoder.map_batches(rest, taps, answer))
        else:
            answer(slice(None), reading[rows])
        answers = Predictions.from_logits(self.label_space, logits, unknown)
        return answers.with_labels(*self.examples.find(inputs)) if self.examples else answers

    def _answer_from_ngrams(
        self, inputs: Inputs, logits: Logits, unknown: Probabilities
    ) -> tuple[Codes, Floats]:
        """Fill in the rows that need no encoder. Return the others, and all n-gram logits."""
        first = self.adaptation.ngram_exit if self.adaptation else None
        waiting = np.ones(len(inputs), dtype=bool)
        if not (self.ngrams and (first or self.final.ngram_columns)):
            return np.flatnonzero(waiting), np.empty((len(inputs), 0), np.float32)
        ngrams = np.empty((len(inputs), self.ngrams.weight.shape[1]), np.float32)
        for start in range(0, len(inputs), _NGRAM_BATCH_ROWS):
            place = slice(start, start + _NGRAM_BATCH_ROWS)
            hashes = hash_ngrams(self.encoder, inputs[place])
            ngrams[place] = self.ngrams.logits(hashes)
            if first:
                done, *found = first.answer(hashes, ngrams[place])
                logits[start + done], unknown[start + done] = found
                waiting[start + done] = False
        if progress := self.encoder.options.get("progress"):
            progress(len(inputs) - int(waiting.sum()))
        return np.flatnonzero(waiting), ngrams

    def _answer(self, stage: Stage, features: Floats) -> tuple[Codes, Logits, Probabilities]:
        """The rows that exit at this stage, their logits, and their chance of being unknown."""
        # One-row products do not depend on the batch, and leave the cores to the encoder.
        logits = stage.logits(features[:, None])[:, 0]
        if stage is self.final:
            return np.arange(len(logits)), logits, self.unknown(stage.embed(features))
        sure = np.flatnonzero(should_exit(stage, logits))
        detector = self.detector(stage)
        unknown = detector.unknown(stage.embed(features[sure]), logits[sure])
        known = unknown <= detector.exit_limit
        return sure[known], logits[sure[known]], unknown[known]

    def unknown(self, head_inputs: Floats) -> Probabilities:
        """The chance that no class fits each row, from what the final head reads."""
        # The source's head, since a correction blurs what tells unknown rows.
        logits = self.stages[-1].head.logits(head_inputs[:, None])[:, 0]
        return self.detector(self.final).unknown(head_inputs, logits)

    def detector(self, stage: Stage) -> Detector:
        """What tells the rows that fit no class, at this stage."""
        refinement = self.adaptation.refinement if self.adaptation and stage is self.final else None
        return find_detector(stage, self.detectors, refinement)

    def expert_weights(self, inputs: Inputs) -> Probabilities:
        """DDN's weight on each source domain's expert, for each row."""
        if (experts := self.final.head.experts) is None:
            raise AfieldError("This model has no experts. Fit one with the method ddn.")
        return experts.shares(self.head_inputs(inputs))

    def with_summary(self, **changes: Any) -> "Model":
        """The model, remembering more of its source, such as the columns that it was read from."""
        return replace(self, summary=replace(self.summary, **changes))

    def sample_size(self, correction: CorrectionSpec) -> int:
        """How many distinct inputs of a domain a correction looks at."""
        least = _ROWS_OF_CONTEXT if self.stages[-1].context else 0
        return max(resolve_correction(correction).rows_wanted(self.source), least)

    def adapt(
        self,
        inputs: Inputs,
        correction: CorrectionSpec,
        labels: Any = None,
        balance: Mapping[Any, Any] | None = None,
    ) -> "Model":
        """Correct the source model on a sample of a domain's rows, then learn from every label.

        `labels` are a caller's, with gaps. They add to those that the model was taught before.
        """
        space, labelled, indicators = read_labels(self.label_space, inputs, labels)
        if balance is not None:
            balance_shares(balance, space)
        sample, weights = priority_sample(inputs, self.sample_size(correction))
        features, usable = self._readable_features(sample)
        if not usable.any():
            raise NoInputError("There is no row with an input to adapt to.")
        self._check_languages(sample)
        *exits, final = self.stages
        matrix = final.join(features)
        final = final.with_context(matrix)
        examples = self.examples
        if len(labelled):
            rows = replace(self.unadapted, stages=(*exits, final)).head_inputs(labelled)
            new_classes = space.values[len(self.source.class_sizes) :]
            later = Examples(labelled.content_hashes(), rows, indicators, new_classes)
            examples = merge_examples(examples, later)
        shares = None if balance is None else balance_shares(balance, self._space_of(examples))
        target = Target(final.embed(matrix), self.summary.seed, shares, weights[usable])

        cached = self.adaptation.label_free if self.adaptation else None
        head, label_free = adapt_head(correction, final.head, self.source, target, examples, cached)
        if head is not final.head:
            final = replace(final, head=head)
            same_classes = len(head.bias) == len(self.source.class_sizes)
            exits = distil_exits(
                exits if same_classes else [], features, head.logits(target.features)
            )
        refinement = None
        if not self.label_space.multi_label:
            detector = find_detector(final, self.detectors)
            known = (examples.features, examples.codes) if examples else (None, None)
            refinement = refine_detector(detector, self.stages[-1].head, target.features, *known)
        adaptation = Adaptation(
            correction_name(correction),
            int(usable.sum()),
            target.shares(head, self.source).tolist(),
            (*exits, final),
            refinement,
            examples,
            label_free,
        )
        first = self.with_adaptation(adaptation)._distil_ngram_exit(sample[usable], features)
        return self.with_adaptation(replace(adaptation, ngram_exit=first))

    def _distil_ngram_exit(self, sample: Inputs, features: Features) -> NgramExit | None:
        """The first exit, from the final stage's answers for rows that were read in full."""
        if self.ngrams is None or self.encoder.spec.exact or self.label_space.multi_label:
            return None
        if self.final is self.stages[-1] or len(self.classes) > len(self.source.class_sizes):
            return None  # nothing was corrected, or labels added a class
        rows, hashes = self.final.join(features), hash_ngrams(self.encoder, sample)
        logits = self.final.logits(rows)
        return distil_ngram_exit(hashes, features[NGRAM_LOGITS], logits, self.unknown(rows))

    def with_adaptation(self, adaptation: Adaptation | None) -> "Model":
        """The source model with this adaptation, and with any classes that it adds."""
        space = self._space_of(adaptation.examples if adaptation else None)
        return replace(self, label_space=space, adaptation=adaptation)

    def _space_of(self, examples: Examples | None) -> LabelSpace:
        known, space = len(self.source.class_sizes), self.label_space
        space = replace(space, values=space.values[:known], thresholds=space.thresholds[:known])
        return space.extended(list(examples.new_classes if examples else ()))

    @property
    def examples(self) -> Examples | None:
        """The labelled rows that it was taught."""
        return self.adaptation.examples if self.adaptation else None

    @property
    def labels_learnt(self) -> int:
        """How many those are."""
        return len(self.examples.hashes) if self.examples else 0

    def was_taught(self, inputs: Inputs) -> NDArray[np.bool_]:
        """Which rows it has a label for."""
        return np.isin(inputs.content_hashes(), self.examples.hashes if self.examples else [])

    def suggest(self, inputs: Inputs, count: int, exclude: Any = None) -> Codes:
        """The rows whose labels would teach most, but for those in the mask `exclude`."""
        hashes = inputs.content_hashes()
        left_out = self.was_taught(inputs)
        if exclude is not None:
            left_out |= np.isin(hashes, hashes[exclude])
        rows = np.flatnonzero(inputs.present & ~left_out)
        rows = rows[np.unique(hashes[rows], return_index=True)[1][-max(POOL_SIZE, count) :]]
        pool = self.head_inputs(inputs[rows])
        if not (usable := np.isfinite(pool[:, 0])).all():
            rows, pool = rows[usable], pool[usable]
        return rows[choose_rows(self.final.head, self.source, pool, self.examples, count)]

    def in_memory(self, inputs: Inputs) -> tuple["Model", Inputs]:
        """The final stage as a model of features, and these rows' features, for many quick rounds.

        The rows keep their content hashes, so labels and checks match the same rows.
        """
        final = self.stages[-1]

        def on_features(stage: Stage) -> tuple[Stage, ...]:
            return (replace(stage, readout=GIVEN, ngram_columns=0),)

        twin = replace(
            self,
            encoder=Encoder(EncoderSpec(PRECOMPUTED, "features")),
            stages=on_features(final),
            summary=replace(self.summary, languages=[], feature_names=None),
            adaptation=self.adaptation and replace(self.adaptation, stages=on_features(self.final)),
            ngrams=None,
            detectors={stage_key(on_features(final)[0]): find_detector(final, self.detectors)},
        )
        return twin, inputs.with_features(self._stage_inputs(inputs))

    def features(self, inputs: Inputs, taps: Readout, *, quiet: bool = False) -> Features:
        """Encode inputs as the source was encoded."""
        inputs = self.inputs(inputs)
        return self.encoder.encode(inputs, taps, quiet=quiet) | self.ngram_logits(inputs)

    def ngram_logits(self, inputs: Inputs) -> Features:
        """The n-gram head's logits, as features of the stages; none without such a head."""
        if self.ngrams is None:
            return {}
        return {NGRAM_LOGITS: self.ngrams.logits(hash_ngrams(self.encoder, inputs))}

    @property
    def final(self) -> Stage:
        """The deepest stage of those that predict."""
        return (self.adaptation or self).stages[-1]

    def head_inputs(self, inputs: Inputs) -> Floats:
        """What the final head reads of each row, as `source` describes it; NaN for no input."""
        return self.final.embed(self._stage_inputs(inputs))

    def _stage_inputs(self, inputs: Inputs) -> Floats:
        final = self.final
        matrix = final.join(self.features(inputs, self.taps))
        if matrix.shape[1] == final.ngram_columns:  # no row could be read
            return np.full((len(inputs), final.width), _NAN)
        return matrix

    @property
    def taps(self) -> Readout:
        """Those of every stage. One pass gives them all, and `predict` finds them in the cache."""
        return taps_of(stage.readout for stage in self.stages)

    def _readable_features(self, inputs: Inputs) -> tuple[Features, NDArray[np.bool_]]:
        """What the stages read of the rows that are not empty or broken, and which those are."""
        features = self.features(inputs, self.taps, quiet=True)
        usable = readable(features)
        return {tap: matrix[usable] for tap, matrix in features.items()}, usable

    def _check_languages(self, inputs: Inputs) -> None:
        known = self.summary.languages
        if known and (new := [code for code in languages_of(inputs) if code not in known]):
            log.warning(
                "These texts are in another language (%s) than the model was fitted on (%s), so "
                "its predictions may be poor. Fit with labelled texts in that language as well.",
                ", ".join(new),
                ", ".join(known),
            )
