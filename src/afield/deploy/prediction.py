"""Adapt to each domain of a source and label its rows, in flat memory."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from afield.classifier import Classifier
from afield.corrections.registry import balance_shares, find_correction
from afield.data.labels import label_text
from afield.data.source import Source
from afield.data.writing import Writer, with_columns
from afield.deploy.sampling import by_domain, inputs_of, sample_domains
from afield.evaluation.tally import Tally
from afield.methods.head import Scores
from afield.predictor import NoInputError
from afield.progress import one_bar

log = logging.getLogger(__name__)


def adapt_to_domains(
    model: Classifier, source: Source, balance: Mapping[Any, Any] | None
) -> dict[str, Classifier]:
    """For each domain, the model that `adapt` would give on all of its rows."""
    predictor = model.predictor_
    if balance is not None:
        balance_shares(balance, model.classes_)
    correction = find_correction(
        model.correction, predictor.summary.correction, balance is not None
    )
    samples = sample_domains(source, partial(predictor.rows_to_read, correction=correction))
    models = {}
    with one_bar("Adapting", sum(map(len, samples.values()))):
        for domain, sample in samples.items():
            with suppress(NoInputError):
                models[domain] = model.adapt(sample, balance=balance)
    return models


def write_predictions(
    model: Classifier,
    adapted: Mapping[str, Classifier],
    source: Source,
    writer: Writer,
    all_probabilities: bool,
) -> Tally:
    """Write every row with its prediction, by `model` where its domain has no adapted one."""
    tally, empty = Tally(model.classes_), 0
    with one_bar("Predicting", source.rows):
        for chunk in source.chunks():
            inputs = inputs_of(chunk.dataset, source.kind)
            probabilities = np.empty((len(inputs), len(model.classes_)))
            for domain, rows in by_domain(chunk.dataset).items():
                probabilities[rows] = adapted.get(domain, model).predict_proba(inputs[rows])
            columns = _columns(probabilities, model.classes_.tolist(), all_probabilities)
            writer.write(with_columns(chunk.table, columns))
            empty += int(np.isnan(probabilities[:, 0]).sum())
            if chunk.dataset.labels is not None:
                tally.add(chunk.dataset.labels, probabilities)
    if empty:
        log.warning("%d of %d rows have no input, and so no prediction.", empty, source.rows)
    return tally


def _columns(probabilities: Scores, classes: list[Any], every: bool) -> dict[str, pl.Series]:
    def column(values: Scores) -> pl.Series:
        return pl.Series(values.round(6), nan_to_null=True)

    confidence = column(probabilities.max(axis=1))
    best = pl.Series(probabilities.argmax(axis=1)).set(confidence.is_null(), None)
    columns = {
        "prediction": pl.Series(classes, strict=False).gather(best),
        "confidence": confidence,
    }
    for label, values in zip(classes if every else [], probabilities.T, strict=False):
        columns[f"probability_{label_text(label)}"] = column(values)
    return columns
