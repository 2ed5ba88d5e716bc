"""Adapt to each domain of a source and label its rows, in flat memory."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from afield.adaptation.registry import balance_shares
from afield.classifier import Classifier
from afield.deploy.batch.job import Job
from afield.deploy.batch.sampling import by_domain, inputs_of, sample_domains
from afield.encoders.encoder import RunOptions
from afield.io.inputs import Inputs
from afield.io.output.tables import with_columns
from afield.io.reading import Chunk
from afield.model import Adaptation, Model, NoInputError
from afield.scoring import ScoreCounts


class ExtraColumns(NamedTuple):
    """Which further columns to write."""

    probabilities: bool = False
    expert_weights: bool = False


@dataclass
class PredictionCounts:
    """The score against any labels, and how often each domain's rows got each class."""

    scores: ScoreCounts = field(default_factory=ScoreCounts)
    predicted: dict[str, Counter[Any]] = field(default_factory=dict)

    def __iadd__(self, other: "PredictionCounts") -> "PredictionCounts":
        self.scores += other.scores
        for domain, counts in other.predicted.items():
            self.predicted.setdefault(domain, Counter()).update(counts)
        return self


def adapt_to_domains(
    classifier: Classifier, job: Job, balance: Mapping[Any, Any] | None
) -> dict[str, Model]:
    """For each domain, the model that `adapt` would give on all of its rows."""
    model = classifier.model_
    if balance is not None:
        balance_shares(balance, model.label_space)
    correction = classifier.applied_correction(informed=balance is not None)
    samples = sample_domains(job, partial(model.sample_to_merge, correction=correction))
    adapt = partial(_adaptation, model, correction, balance)
    adaptations = job.each("Adapting", adapt, list(samples.values()), model.encoder)
    return {
        domain: model.with_adaptation(adaptation)
        for domain, adaptation in zip(samples, adaptations, strict=True)
        if adaptation is not None
    }


def _adaptation(
    model: Model, correction: str, balance: Any, options: RunOptions, sample: Inputs
) -> Adaptation | None:
    """Only what `adapt` adds, so that a worker sends back no copy of the source model."""
    try:
        return model.using(**options).adapt(sample, correction, balance=balance).adaptation
    except NoInputError:
        return None


def write_predictions(
    model: Model, adapted: Mapping[str, Model], job: Job, extras: ExtraColumns
) -> PredictionCounts:
    """Write every row with its prediction, by `model` where its domain has no adapted one."""
    predict = partial(_predict_chunk, model, adapted, extras)
    counts = job.write("Predicting", predict, PredictionCounts(), model.encoder)
    job.check_usable(counts.scores.empty, "prediction")
    return counts


def _predict_chunk(
    model: Model,
    adapted: Mapping[str, Model],
    extras: ExtraColumns,
    options: RunOptions,
    chunk: Chunk,
) -> tuple[pl.DataFrame, PredictionCounts]:
    inputs, labels = model.inputs(inputs_of(chunk.dataset, model.kind)), chunk.dataset.labels
    counts, frames, domains = PredictionCounts(), [], by_domain(chunk.dataset)
    for domain, rows in domains.items():
        local = adapted.get(domain, model).using(**options)
        answers = local.predict(inputs[rows])
        counts.scores.add(None if labels is None else labels[rows], answers)
        predicted = zip(answers.label_space.values, answers.counts.tolist(), strict=True)
        counts.predicted[domain] = +Counter(dict(predicted))
        frame = answers.to_frame(probabilities=extras.probabilities)
        if extras.expert_weights:
            names = [f"weight_{source}" for source in model.summary.domains]
            weights = local.expert_weights(inputs[rows])
            frame = frame.hstack(pl.DataFrame(weights, names, orient="row").fill_nan(None))
        frames.append(frame.with_columns(pl.exclude("prediction").round(6)))
    in_order = pl.concat(frames)[np.argsort(np.concatenate(list(domains.values())))]
    return with_columns(chunk.table, in_order.to_dict()), counts
