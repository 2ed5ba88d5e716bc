"""Supply a method with what it needs, and wrap its result as a model."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.source import describe_source
from afield.adaptation.strengths import with_strengths
from afield.encoders.choice import EncoderOptions, open_encoder, readouts_of
from afield.encoders.encoder import Delegate, Encoder
from afield.encoders.problems import Problems
from afield.encoders.readout import Floats, joined, readable, taps_of
from afield.encoders.threads import in_parallel
from afield.errors import AfieldError
from afield.heads.duplicates import duplicate_groups
from afield.heads.head import Stage
from afield.heads.method import Method, Trained, TrainingData, quantization_cost
from afield.heads.ngrams import NGRAM_LOGITS, hash_ngrams
from afield.io.classes import Codes, check_classes, has_label, number_domains, number_values
from afield.io.images import BrokenImage, open_image
from afield.io.inputs import Inputs, Kind
from afield.io.labels import label_text
from afield.io.languages import languages_of
from afield.labels import LabelSpace, flattened
from afield.methods.objective import Objective
from afield.model import FitSummary, Model
from afield.uncertainty.leave_out import fit_detectors

if TYPE_CHECKING:
    from afield.training.auto_tune import Tuning

log = logging.getLogger(__name__)

_ROWS_CHECKED = 32
_MAX_QUANTIZATION_COST = 0.003  # in macro-F1


@dataclass(frozen=True)
class FitPlan:
    """All that decides a fit, apart from the rows."""

    method: Method
    options: EncoderOptions
    seed: int
    delegate: Delegate | None = None
    callback: Callable[[dict[str, Any]], None] | None = None
    also_keep: tuple[str, ...] = ()  # further rules to select a trainer's checkpoint by
    class_order: tuple[Any, ...] = ()  # the columns of a frame of labels
    tuning: "Tuning | None" = None  # the encoder that `tune="auto"` has trained


@dataclass(frozen=True, eq=False)
class _Rows:
    """Source rows, with their classes and domains numbered."""

    inputs: Inputs
    label_space: LabelSpace
    labels: NDArray[Any]  # class numbers, or a 0/1 matrix
    domain_names: list[str]
    domains: Codes


def fit_models(
    inputs: Inputs, labels: NDArray[Any], domains: NDArray[Any], plan: FitPlan
) -> dict[str, Model]:
    """Fit on the rows that have an input and a label. Mistakes are refused before encoding.

    The model is under "", beside any others that the rules of `also_keep` select.
    """
    labelled, has_input = has_label(labels), inputs.present
    for lacking, what in ((~has_input, "input"), (has_input & ~labelled, "label")):
        if lacking.any():
            log.warning(
                "Left out %d of %d rows, as they have no %s.", lacking.sum(), len(inputs), what
            )
    if not (usable := labelled & has_input).all():
        inputs, labels, domains = inputs[usable], labels[usable], domains[usable]
    rows, languages = _numbered(inputs, labels, domains, plan), languages_of(inputs)
    options, style = plan.options, plan.method.needs.reading
    encoder = open_encoder(inputs.kind, languages, options, style).using(delegate=plan.delegate)
    readouts, default_readout = readouts_of(encoder, options, style, inputs)
    if plan.tuning:
        encoder, readouts = encoder.variant(plan.tuning.weights), plan.tuning.readouts
        default_readout = readouts[-1]
    masked_words = _masked_words(encoder) if style.prompt else None
    features = {} if options.tune else encoder.encode(inputs, taps_of(readouts))
    if not (usable := readable(features) if features else _decodable(inputs)).all():
        features = {tap: matrix[usable] for tap, matrix in features.items()}
        inputs, labels, domains = inputs[usable], labels[usable], domains[usable]
        rows = _numbered(inputs, labels, domains, plan)

    reads_ngrams = plan.method.needs.ngrams and inputs.kind in ("text", "pair")
    data = TrainingData(
        features=features,
        readouts=readouts,
        default_readout=default_readout,
        labels=rows.labels,
        domains=rows.domains,
        groups=duplicate_groups(inputs),
        exact=encoder.spec.exact,
        class_names=tuple(map(label_text, rows.label_space.values)),
        masked_words=masked_words,
        ngrams=hash_ngrams(encoder, inputs) if reads_ngrams else None,
        callback=plan.callback,
        also_keep=plan.also_keep,
        encoder_name=inputs.origin or encoder.spec.name,
    )
    trained = plan.method.train(_with_training_inputs(data, encoder, inputs, plan), plan.seed)
    if _quantization_cost(encoder, inputs, trained) > _MAX_QUANTIZATION_COST:
        log.info("int8 would lower F1 on this data, so the model runs in float32.")
        exact = replace(plan, options=replace(options, exact=True))
        return fit_models(inputs, labels, domains, exact)
    models = {
        rule: _model_of(each, data, rows, encoder, _summary(each, rows, languages, plan))
        for rule, each in {"": trained, **trained.checkpoints}.items()
    }
    if not options.auto_tune:
        return models
    from afield.training.auto_tune import tune_encoder

    tuning = tune_encoder(encoder, inputs, data, trained.validation, plan.seed)
    return {"": _tuned_or_frozen(models[""], tuning, (inputs, labels, domains), plan)}


def _tuned_or_frozen(
    frozen: Model, tuning: "Tuning", source: tuple[Any, ...], plan: FitPlan
) -> Model:
    """A tuned encoder that is kept gets the default head, fitted on rows that it did not see."""
    if tuning.rows is None:
        return replace(frozen, summary=replace(frozen.summary, tuning=tuning.reason))
    options = replace(plan.options, encoder=frozen.encoder.spec.name, auto_tune=False)
    inputs, labels, domains = (column[tuning.rows] for column in source)
    tuned = fit_models(inputs, labels, domains, replace(plan, options=options, tuning=tuning))[""]
    whole_source = {name: vars(frozen.summary)[name] for name in ("rows", "domains", "languages")}
    # Tuning saw every domain, so the held-out score is that of new rows, not of a new domain.
    summary = replace(tuned.summary, **whole_source, tuning=tuning.reason, held_out_domains=False)
    return replace(tuned, summary=summary)


def _numbered(inputs: Inputs, labels: NDArray[Any], domains: NDArray[Any], plan: FitPlan) -> _Rows:
    space = LabelSpace.of(labels, plan.class_order)
    check_classes(*number_values(flattened(labels)[0]))
    names, domain_codes = number_domains(domains)
    tuned = bool(plan.options.tune)
    check_sources(
        plan.method, space.classes, len(names), tuned=tuned, multi_label=space.multi_label
    )
    if space.multi_label and plan.options.auto_tune:
        raise AfieldError("Fine-tuning takes one label a row. Leave `tune=` at 0.")
    return _Rows(inputs, space, space.encode(labels, len(labels)), names, domain_codes)


def _with_training_inputs(
    data: TrainingData, encoder: Encoder, inputs: Inputs, plan: FitPlan
) -> TrainingData:
    """With the trainable encoder, or the second views, where the method needs them."""
    if tune := plan.options.tune:
        from afield.training.backbones.tuning import open_tuned

        layers = None if tune == "all" else tune
        return replace(data, backbone=open_tuned(encoder, inputs, data.default_readout, layers))
    if plan.method.needs.views and inputs.kind != "features":
        from afield.training.backbones.views import encode_views

        return replace(data, views=encode_views(encoder, inputs, data.default_readout))
    return data


def _summary(trained: Trained, rows: _Rows, languages: list[str], plan: FitPlan) -> FitSummary:
    validation = trained.validation
    return FitSummary(
        method=plan.method.name,
        correction=plan.method.needs.correction,
        seed=plan.seed,
        rows=len(rows.labels),
        domains=rows.domain_names,
        languages=languages,
        shrinkage=trained.shrinkage,
        fold_scores=validation.fold_scores() if validation else [],
        held_out_domains=bool(validation and validation.by_domain),
        selection_score=trained.selection_score,
        parameters=trained.parameters,
    )


def _model_of(
    trained: Trained, data: TrainingData, rows: _Rows, encoder: Encoder, summary: FitSummary
) -> Model:
    final = trained.stages[-1]
    matrix = joined(data.features, final.readout) if trained.features is None else trained.features
    matrix = final.embed(matrix)
    source = describe_source(matrix, rows.labels, rows.domains, trained)
    source = with_strengths(source, final.head, matrix, trained.validation)
    if trained.tuned:
        encoder = encoder.variant(trained.tuned)
    if rows.inputs.origin:
        encoder = encoder.variant(revision=rows.inputs.origin)

    def head_inputs(stage: Stage, some: Codes) -> Floats:
        if stage is final:
            return matrix[some]
        ngrams = matrix[some, final.width - final.ngram_columns :]
        features = {tap: data.features[tap][some] for tap in stage.readout}
        return stage.embed(stage.join(features | {NGRAM_LOGITS: ngrams}))

    space, detectors = rows.label_space, {}
    if trained.thresholds is None:
        detectors = fit_detectors(
            trained.stages, head_inputs, rows.labels, rows.domains, data.groups
        )
    else:
        space = replace(space, thresholds=tuple(trained.thresholds.tolist()))
    return Model(encoder, space, trained.stages, source, summary, None, trained.ngrams, detectors)


def check_sources(
    method: Method, classes: NDArray[Any], domains: int, *, tuned: bool, multi_label: bool = False
) -> None:
    """Refuse a method that cannot work with these classes and this many source domains."""
    if multi_label and not method.needs.multilabel:
        raise AfieldError(
            f"{method.name}{' with `tune=`' * tuned} takes one label a row, and these rows have "
            "several. Use `method=auto` on a frozen encoder."
        )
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
    exact = encoder.variant(exact=True)
    ngrams = {NGRAM_LOGITS: np.zeros((len(sample), final.ngram_columns), np.float32)}  # they cancel
    fast_logits, exact_logits = (
        final.logits(final.join(either.encode(sample, final.readout) | ngrams))
        for either in (encoder, exact)
    )
    return quantization_cost(trained.validation, fast_logits - exact_logits)
