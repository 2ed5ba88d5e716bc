"""Adapt to each domain of a source and label its rows, in flat memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from afield.adaptation.registry import balance_shares
from afield.assessment import label_free_shares
from afield.classifier import Classifier
from afield.deploy.batch.job import Job
from afield.deploy.batch.reading import LabelTable, assess_domain
from afield.deploy.batch.sampling import Sample, by_domain, inputs_of, sample_domains
from afield.encoders.encoder import RunOptions
from afield.io.classes import has_label
from afield.io.inputs import Hashes
from afield.io.label_format import LabelFormat
from afield.io.output.tables import with_columns
from afield.io.reading import Chunk
from afield.labels import LabelSpace
from afield.model import Adaptation, Model, NoInputError
from afield.predictions import Predictions
from afield.scoring import ScoreCounts
from afield.uncertainty.intervals import Estimate
from afield.uncertainty.thresholds import Threshold, check_goal

_ROWS_ASSESSED = 10_000  # of each domain
_MAX_PROBABILITIES_KEPT = 2_000_000  # for the class shares of all domains


@dataclass(frozen=True)
class PredictSettings:
    """What the user asks of a job."""

    labels: LabelTable | None = None
    balance: Mapping[Any, Any] | None = None
    min_accuracy: float | None = None
    keep: bool = False  # use an adapted model as it is, unless labels teach it
    probabilities: bool = False
    expert_weights: bool = False


@dataclass(frozen=True)
class DomainResult:
    """What can be said of one domain's predictions."""

    shares: dict[Any, Estimate]
    unknown: Estimate
    taught: int = 0  # how many labels taught the model
    checks: int = 0  # and how many measured it
    accuracy: Estimate | None = None  # by the checks, if there are enough
    threshold: Threshold | None = None


class JobResult(NamedTuple):
    """The score against the data's own labels, each domain's result, and the rows to review."""

    scores: ScoreCounts
    domains: dict[str, DomainResult]
    to_review: int
    multi_label: bool


class _Domain(NamedTuple):
    """Only what adapting adds, so that a worker sends back no copy of the source model."""

    adaptation: Adaptation | None
    result: DomainResult | None = None


@dataclass
class _Counts:
    scores: ScoreCounts = field(default_factory=ScoreCounts)
    rows: dict[str, int] = field(default_factory=dict)
    samples: dict[str, list[Predictions]] = field(default_factory=dict)
    to_review: int = 0

    def __iadd__(self, other: "_Counts") -> "_Counts":
        self.scores += other.scores
        self.to_review += other.to_review
        for domain, rows in other.rows.items():
            self.rows[domain] = self.rows.get(domain, 0) + rows
            self.samples.setdefault(domain, []).extend(other.samples[domain])
        return self


def predict_job(classifier: Classifier, job: Job, settings: PredictSettings) -> JobResult:
    """Write every row with its prediction, by the model that is adapted to its domain."""
    model = classifier.model_
    model.check_source(job.source.kind, job.source.features_by)
    domains = _adapt_to_domains(classifier, job, settings)
    stride = math.ceil(job.source.rows * len(model.classes) / _MAX_PROBABILITIES_KEPT)
    predict = partial(_predict_chunk, model, domains, settings, stride)
    counts = job.write("Predicting", predict, _Counts(), model.encoder)
    job.check_usable(counts.scores.empty, "prediction")
    results = {}
    for name, rows in counts.rows.items():
        adaptation, result = domains.get(name) or _Domain(model.adaptation)
        if result is None:
            local, sample = model.with_adaptation(adaptation), counts.samples[name]
            result = DomainResult(*label_free_shares(local, Predictions.concatenate(sample), rows))
        results[name] = result
    return JobResult(counts.scores, results, counts.to_review, model.label_space.multi_label)


def _adapt_to_domains(
    classifier: Classifier, job: Job, settings: PredictSettings
) -> dict[str, _Domain]:
    """For each domain, what `adapt` or `diagnose` would give on all of its rows."""
    model, table, informed = classifier.model_, settings.labels, settings.balance is not None
    if settings.balance is not None:
        space = model.label_space.including(table.labels) if table else model.label_space
        balance_shares(settings.balance, space)
    if settings.min_accuracy is not None:
        check_goal(settings.min_accuracy)
    assessing = informed or table is not None or settings.min_accuracy is not None
    if settings.keep and not assessing:
        return {}
    correction = (
        "safe" if table or model.examples else classifier.applied_correction(informed=informed)
    )
    size = model.sample_size(correction)
    size = max(size, _ROWS_ASSESSED * assessing) + 1  # The next row sets the weights.
    labelled = table.inputs.content_hashes() if table else None
    samples = sample_domains(job, size, labelled)
    hashes = np.concatenate([sample.inputs.content_hashes() for sample in samples])
    in_data = hashes[:0] if labelled is None else np.intersect1d(hashes, labelled)
    work = partial(_adapt, classifier, settings, assessing, in_data)
    adapted = job.each("Adapting", work, samples, model.encoder)
    return {sample.domain: each for sample, each in zip(samples, adapted, strict=True)}


def _adapt(
    classifier: Classifier,
    settings: PredictSettings,
    assessing: bool,
    in_data: Hashes,
    options: RunOptions,
    sample: Sample,
) -> _Domain:
    classifier = classifier.with_model(classifier.model_.using(**options))
    try:
        if not assessing:
            return _Domain(classifier.adapt(sample.inputs).model_.adaptation)
        found = assess_domain(
            classifier,
            sample,
            settings.labels,
            in_data,
            balance=settings.balance,
            keep=settings.keep,
        )
        result = DomainResult(
            found.shares,
            found.unknown_share,
            found.model.model_.labels_learnt,
            int(found.checks.sum()),
            found.accuracy if found.checked else None,
            None if settings.min_accuracy is None else found.threshold(settings.min_accuracy),
        )
    except NoInputError:
        return _Domain(classifier.model_.adaptation)
    return _Domain(found.model.model_.adaptation, result)


def _predict_chunk(
    model: Model,
    domains: Mapping[str, _Domain],
    settings: PredictSettings,
    stride: int,
    options: RunOptions,
    chunk: Chunk,
) -> tuple[pl.DataFrame, _Counts]:
    inputs, truth = model.inputs(inputs_of(chunk.dataset, model.kind)), chunk.dataset.labels
    table, counts, frames = settings.labels, _Counts(), []
    space = model.label_space.including(table.labels) if table else model.label_space
    groups = by_domain(chunk.dataset)
    for name, rows in groups.items():
        adaptation, result = domains.get(name) or _Domain(model.adaptation)
        local = model.with_adaptation(adaptation).using(**options)
        answers = local.predict(inputs[rows])
        if present := int(answers.present.sum()):
            counts.rows[name], counts.samples[name] = present, [answers[answers.present][::stride]]
        if table:
            answers = _with_own_labels(answers, space, table.labels_for(inputs[rows], name))
        counts.scores.add(None if truth is None else truth[rows], answers)
        frame = answers.to_frame(probabilities=settings.probabilities)
        if settings.min_accuracy is not None:
            review = ~answers.accepted(result.threshold.value if result and result.threshold else 1)
            frame.insert_column(3, pl.Series("review", review))
            counts.to_review += int(review.sum())
        if settings.expert_weights:
            names = [f"weight_{source}" for source in model.summary.domains]
            weights = local.expert_weights(inputs[rows])
            frame = frame.hstack(pl.DataFrame(weights, names, orient="row").fill_nan(None))
        frames.append(frame.with_columns(pl.selectors.float().exclude("prediction").round(6)))
    columns = pl.concat(frames)[np.argsort(np.concatenate(list(groups.values())))].to_dict()
    if space.multi_label:
        form, lists = model.summary.label_format or LabelFormat(), columns.pop("prediction")
        columns = form.to_columns("prediction", lists.to_list()) | columns
    return with_columns(chunk.table, columns), counts


def _with_own_labels(answers: Predictions, space: LabelSpace, labels: Any) -> Predictions:
    """A check teaches the model nothing, but its row gets its label too."""
    rows = np.flatnonzero(has_label(labels))
    return answers.in_space(space).with_labels(rows, space.indicators(labels[rows])[0])
