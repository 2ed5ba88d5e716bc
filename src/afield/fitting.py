"""Supply a method with what it needs, and wrap its result as a predictor."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.corrections.source import describe_source
from afield.data.classes import check_classes, has_label, number_domains, number_values
from afield.data.inputs import Inputs
from afield.data.languages import languages_of
from afield.encoders.choice import EncoderOptions, open_encoder, readouts_of
from afield.encoders.encoder import Encoder
from afield.encoders.readout import joined, readable, taps_of
from afield.methods.method import Method, Trained, TrainingData
from afield.methods.metrics import fold_scores
from afield.methods.precision import cost_of_error
from afield.predictor import FitSummary, Predictor

log = logging.getLogger(__name__)

_ROWS_CHECKED = 32
_MOST_ROUNDING_COST = 0.003  # in macro-F1


def fit_predictor(
    inputs: Inputs,
    labels: NDArray[Any],
    domains: NDArray[Any],
    method: Method,
    options: EncoderOptions,
    seed: int,
) -> Predictor:
    """Fit on the rows that have an input and a label. Mistakes are refused before encoding."""
    labelled, has_input = has_label(labels), inputs.present
    for lacking, what in ((~has_input, "input"), (has_input & ~labelled, "label")):
        if lacking.any():
            log.warning("Left out %d of %d rows that have no %s.", lacking.sum(), len(inputs), what)
    rows = np.flatnonzero(labelled & has_input)
    check_classes(*number_values(labels[rows]))

    kept = inputs if len(rows) == len(inputs) else inputs[rows]
    languages = languages_of(kept)
    needs = method.needs
    encoder = open_encoder(inputs.kind, languages, options, needs.reading)
    readouts, usual = readouts_of(encoder, options, needs.reading)
    features = encoder.encode(kept, taps_of(readouts))
    if not (whole := readable(features)).all():
        features = {tap: matrix[whole] for tap, matrix in features.items()}
        rows, kept = rows[whole], kept[whole]
    classes, codes = number_values(labels[rows])
    check_classes(classes, codes)
    names, groups = number_domains(domains[rows])

    data = TrainingData(features, readouts, usual, codes, groups, encoder.spec.exact)
    trained = method.train(data, seed)
    if _rounding_cost(encoder, kept, trained) > _MOST_ROUNDING_COST:
        log.info("The fast path would cost accuracy on this data, so the model is exact.")
        return fit_predictor(
            kept, labels[rows], domains[rows], method, replace(options, exact=True), seed
        )

    validation, final = trained.validation, trained.stages[-1]
    summary = FitSummary(
        method=method.name,
        correction=needs.correction,
        seed=seed,
        rows=len(rows),
        domains=names,
        languages=languages,
        shrinkage=trained.shrinkage,
        fold_scores=fold_scores(validation) if validation else [],
        held_out_domains=bool(validation and validation.by_domain),
    )
    source = describe_source(joined(features, final.readout), codes, groups, trained)
    return Predictor(encoder, classes, trained.stages, source, summary)


def _rounding_cost(encoder: Encoder, inputs: Inputs, trained: Trained) -> float:
    """What int8 or float16 costs, judged by encoding a few source rows both ways."""
    if trained.validation is None or not encoder.rounds:
        return 0.0
    final, sample = trained.stages[-1], inputs[inputs.sample(_ROWS_CHECKED)]
    exact = Encoder(replace(encoder.spec, exact=True), encoder.device)
    fast_scores, exact_scores = (
        final.head.scores(joined(either.encode(sample, final.readout), final.readout))
        for either in (encoder, exact)
    )
    return cost_of_error(trained.validation, fast_scores - exact_scores)
