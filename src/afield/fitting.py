"""Supply a method with what it needs, and wrap its result as a model."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.source import describe_source
from afield.encoders.choice import EncoderOptions, open_encoder, readouts_of
from afield.encoders.encoder import Encoder
from afield.encoders.problems import Problems
from afield.encoders.readout import joined, readable, taps_of
from afield.encoders.threads import in_parallel
from afield.errors import AfieldError
from afield.heads.method import Method, Trained, TrainingData, quantization_cost
from afield.io.classes import Codes, check_classes, has_label, number_domains, number_values
from afield.io.images import BrokenImage, open_image
from afield.io.inputs import Inputs, Kind
from afield.io.labels import label_text
from afield.io.languages import languages_of
from afield.labels import LabelSpace
from afield.methods.objective import Objective
from afield.model import FitSummary, Model

log = logging.getLogger(__name__)

_ROWS_CHECKED = 32
_MAX_QUANTIZATION_COST = 0.003  # in macro-F1


def fit_model(
    inputs: Inputs,
    labels: NDArray[Any],
    domains: NDArray[Any],
    method: Method,
    options: EncoderOptions,
    seed: int,
) -> Model:
    """Fit on the rows that have an input and a label. Mistakes are refused before encoding."""
    labelled, has_input = has_label(labels), inputs.present
    for lacking, what in ((~has_input, "input"), (has_input & ~labelled, "label")):
        if lacking.any():
            log.warning(
                "Left out %d of %d rows, as they have no %s.", lacking.sum(), len(inputs), what
            )
    rows = np.flatnonzero(labelled & has_input)
    kept = inputs if len(rows) == len(inputs) else inputs[rows]
    classes, codes, names, groups = _numbered(method, labels[rows], domains[rows], options)
    languages = languages_of(kept)
    needs = method.needs
    encoder = open_encoder(inputs.kind, languages, options, needs.reading)
    words = _masked_words(encoder) if needs.reading.prompt else None
    readouts, usual = readouts_of(encoder, options, needs.reading)
    features = {} if options.tune else encoder.encode(kept, taps_of(readouts))
    whole = readable(features) if features else _decodable(kept)
    if not whole.all():
        features = {tap: matrix[whole] for tap, matrix in features.items()}
        rows, kept = rows[whole], kept[whole]
        classes, codes, names, groups = _numbered(method, labels[rows], domains[rows], options)

    data = TrainingData(
        features=features,
        readouts=readouts,
        default_readout=usual,
        labels=codes,
        domains=groups,
        exact=encoder.spec.exact,
        class_names=tuple(map(label_text, classes)),
        masked_words=words,
    )
    if options.tune:
        from afield.training.backbones.tuning import open_tuned

        layers = None if options.tune == "all" else options.tune
        data = replace(data, backbone=open_tuned(encoder, kept, usual, layers))
    elif needs.views and kept.kind != "features":
        from afield.training.backbones.views import encode_views

        data = replace(data, views=encode_views(encoder, kept, usual))
    trained = method.train(data, seed)
    if _quantization_cost(encoder, kept, trained) > _MAX_QUANTIZATION_COST:
        log.info("int8 would lower F1 on this data, so the model runs in float32.")
        return fit_model(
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
        fold_scores=validation.fold_scores() if validation else [],
        held_out_domains=bool(validation and validation.by_domain),
        selection_score=trained.selection_score,
        parameters=trained.parameters,
    )
    matrix = joined(features, final.readout) if trained.features is None else trained.features
    source = describe_source(final.embed(matrix), codes, groups, trained)
    if trained.tuned:
        encoder = Encoder(encoder.spec, encoder.device, trained.tuned)
    if inputs.origin:
        encoder = Encoder(replace(encoder.spec, revision=inputs.origin))
    return Model(encoder, LabelSpace(tuple(classes.tolist())), trained.stages, source, summary)


def _numbered(
    method: Method, labels: NDArray[Any], domains: NDArray[Any], options: EncoderOptions
) -> tuple[NDArray[Any], Codes, list[str], Codes]:
    """The classes and the domains, each with every row's number, if the method can use them."""
    classes, codes = number_values(labels)
    names, groups = number_domains(domains)
    check_classes(classes, codes)
    check_sources(method, classes, len(names), tuned=bool(options.tune))
    return classes, codes, names, groups


def check_sources(method: Method, classes: NDArray[Any], domains: int, *, tuned: bool) -> None:
    """Refuse a method that cannot work with these classes and this many source domains."""
    if domains < method.needs.sources:
        raise AfieldError(
            f"{method.name} compares source domains, so it needs {method.needs.sources} of them, "
            f"and would have {domains}. Give each row's domain with `domains=`, "
            "or use another method."
        )
    if isinstance(method, Objective):
        method.check(list(map(label_text, classes)), domains, tuned=tuned)


def check_encoder(method: Method, kind: Kind, options: EncoderOptions) -> None:
    """Refuse an encoder that cannot serve the method. For texts, `auto` picks one that can."""
    if options.encoder != "auto" or kind not in ("text", "pair"):
        encoder = open_encoder(kind, [], options, method.needs.reading)
        if method.needs.reading.prompt:
            _masked_words(encoder)


def _masked_words(encoder: Encoder) -> Any:
    from afield.training.backbones.masked_lm import masked_words

    return masked_words(encoder.checkpoint)


def _decodable(inputs: Inputs) -> NDArray[np.bool_]:
    """A tuned encoder meets its images step by step, too late to leave a broken one out."""

    def problem(image: Any) -> str | None:
        try:
            open_image(image, size=1)
        except BrokenImage as error:
            return str(error)
        return None

    if inputs.kind != "image":
        return inputs.present
    problems = in_parallel(problem, inputs.items)
    Problems.of(len(inputs), [found for found in problems if found]).report()
    return np.array([found is None for found in problems])


def _quantization_cost(encoder: Encoder, inputs: Inputs, trained: Trained) -> float:
    """What int8 or float16 costs, judged by encoding a few source rows both ways."""
    if trained.validation is None or not encoder.is_quantized:
        return 0.0
    final, sample = trained.stages[-1], inputs[inputs.sample(_ROWS_CHECKED)]
    exact = Encoder(replace(encoder.spec, exact=True), encoder.device)
    fast_logits, exact_logits = (
        final.logits(joined(either.encode(sample, final.readout), final.readout))
        for either in (encoder, exact)
    )
    return quantization_cost(trained.validation, fast_logits - exact_logits)
