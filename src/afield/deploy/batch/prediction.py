"""Adapt to each domain of a source and label its rows, in flat memory."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from afield.adaptation.registry import balance_shares
from afield.classifier import Classifier
from afield.deploy.batch.job import Job
from afield.deploy.batch.sampling import by_domain, inputs_of, sample_domains
from afield.heads.head import Logits
from afield.io.inputs import Inputs
from afield.io.labels import label_text
from afield.io.output.tables import with_columns
from afield.io.reading import Chunk
from afield.model import Adaptation, NoInputError
from afield.predictions import Predictions
from afield.scoring import ScoreCounts

log = logging.getLogger(__name__)


class Extras(NamedTuple):
    """Which further columns to write."""

    probabilities: bool = False
    expert_weights: bool = False


@dataclass
class Outcome:
    """The score against any labels, and how often each domain's rows got each class."""

    tally: ScoreCounts
    predicted: dict[str, Counter[Any]] = field(default_factory=dict)

    def __iadd__(self, other: "Outcome") -> "Outcome":
        self.tally += other.tally
        for domain, counts in other.predicted.items():
            self.predicted.setdefault(domain, Counter()).update(counts)
        return self


def adapt_to_domains(
    model: Classifier, job: Job, balance: Mapping[Any, Any] | None
) -> dict[str, Classifier]:
    """For each domain, the model that `adapt` would give on all of its rows."""
    predictor = model.model_
    if balance is not None:
        balance_shares(balance, model.classes_)
    correction = model.applied_correction(informed=balance is not None)
    samples = sample_domains(job, partial(predictor.rows_to_read, correction=correction))
    adapt = partial(_adaptation, model, balance)
    adaptations = job.each("Adapting", adapt, list(samples.values()), predictor.encoder)
    return {
        domain: model.with_model(replace(predictor, adaptation=adaptation))
        for domain, adaptation in zip(samples, adaptations, strict=True)
        if adaptation is not None
    }


def _adaptation(
    model: Classifier, balance: Mapping[Any, Any] | None, sample: Inputs
) -> Adaptation | None:
    """Only what `adapt` adds, so that a worker sends back no copy of the source model."""
    try:
        return model.adapt(sample, balance=balance).model_.adaptation
    except NoInputError:
        return None


def write_predictions(
    model: Classifier, adapted: Mapping[str, Classifier], job: Job, extras: Extras
) -> Outcome:
    """Write every row with its prediction, by `model` where its domain has no adapted one."""
    predict = partial(_predicted, model, adapted, extras)
    nothing = Outcome(ScoreCounts())
    outcome = job.write("Predicting", predict, nothing, model.model_.encoder)
    if empty := outcome.tally.empty:
        log.warning("%d of %d rows have no input, and so no prediction.", empty, job.source.rows)
    return outcome


def _predicted(
    model: Classifier, adapted: Mapping[str, Classifier], extras: Extras, chunk: Chunk
) -> tuple[pl.DataFrame, Outcome]:
    inputs = inputs_of(chunk.dataset, model.model_.encoder.spec.kind)
    probabilities = np.empty((len(inputs), len(model.classes_)))
    sources = model.domains_ if extras.expert_weights else []
    weights = np.empty((len(inputs), len(sources)))
    predicted = {}
    for domain, rows in by_domain(chunk.dataset).items():
        local = adapted.get(domain, model)
        probabilities[rows] = local.predict_proba(inputs[rows])
        labels = Predictions(model.model_.label_space, probabilities[rows]).labels.tolist()
        predicted[domain] = Counter(label for label in labels if label is not None)
        if sources:
            weights[rows] = local.expert_weights(inputs[rows])
    columns = _columns(probabilities, model.classes_.tolist(), extras.probabilities)
    for source, values in zip(sources, weights.T, strict=True):
        columns[f"weight_{source}"] = _column(values)
    tally = ScoreCounts().add(
        chunk.dataset.labels, Predictions(model.model_.label_space, probabilities)
    )
    return with_columns(chunk.table, columns), Outcome(tally, predicted)


def _column(values: Logits) -> pl.Series:
    return pl.Series(values.round(6), nan_to_null=True)


def _columns(probabilities: Logits, classes: list[Any], every: bool) -> dict[str, pl.Series]:
    confidence = _column(probabilities.max(axis=1))
    best = pl.Series(probabilities.argmax(axis=1)).set(confidence.is_null(), None)
    columns = {
        "prediction": pl.Series(classes, strict=False).gather(best),
        "confidence": confidence,
    }
    for label, values in zip(classes if every else [], probabilities.T, strict=False):
        columns[f"probability_{label_text(label)}"] = _column(values)
    return columns
