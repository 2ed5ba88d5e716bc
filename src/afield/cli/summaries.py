"""What the commands say about a model."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from afield.errors import listing

if TYPE_CHECKING:
    from afield.classifier import Classifier
    from afield.deploy.batch.prediction import DomainResult, JobResult
    from afield.scoring import ScoreCounts
    from afield.uncertainty.intervals import Estimate

_CLASSES_SHOWN = 12
_DOMAINS_SHOWN = 20
_ROWS_TO_TUNE = {"pair": 2_000, "text": 5_000}


def describe_fit(model: "Classifier") -> str:
    """What was chosen, and what score to expect."""
    fitted = model.model_
    summary, tuned = fitted.summary, fitted.encoder.tuned
    multi_label = fitted.label_space.multi_label
    classes = "labels, any number a row" if multi_label else "classes"
    lines = [
        f"Fitted on {summary.rows:,} rows: "
        f"{len(model.classes_):,} {classes}, {counted(len(summary.domains), 'domain')}."
    ]
    if not (summary.tuning and tuned):  # whose head saw only a part of the rows
        sizes = dict(zip(model.classes_, fitted.source.class_sizes, strict=True))
        lines.append(f"Rows a class: {_largest_first(sizes, lambda label: f'({sizes[label]:,})')}.")
    lines.append(f"Chose {', '.join(_choices(model))}.")
    if (expected := model.expected_score_) is not None:
        low, high = min(summary.fold_scores), max(summary.fold_scores)
        lines.append(
            f"Expect a macro-F1 near {expected:.0%} on a domain like these (held-out ones scored "
            f"{low:.0%} to {high:.0%}), and less on an unlike one."
            if summary.held_out_domains
            else f"Held-out rows scored a macro-F1 of {expected:.0%}. They come from the source "
            "domains, so expect less on a new one."
        )
    elif summary.method == "auto" and not tuned:
        lines.append("There are too few rows to hold any out, so there is no score to expect.")
    large = summary.rows >= _ROWS_TO_TUNE.get(fitted.kind, math.inf)
    if summary.tuning:
        lines.append(summary.tuning)
    elif (
        large and summary.method == "auto" and not (tuned or multi_label or (expected or 0) > 0.97)
    ):
        lines.append(
            "Fine-tuning is likely to pay on this source. --tune auto takes minutes, and keeps "
            "this model if it does not."
        )
    return "\n".join(lines)


def _choices(model: "Classifier") -> Iterator[str]:
    fitted = model.model_
    yield f"method {fitted.summary.method}"
    yield f"encoder {model.encoder_}"
    if fitted.kind != "features":
        yield f"readout {model.readout_}"
    if fitted.summary.shrinkage is not None:
        yield f"shrinkage {fitted.summary.shrinkage:.2g}"
    if fitted.final.ngram_columns:
        yield "n-grams"
    if tuned := fitted.encoder.tuned:
        yield f"{sum(array.size for array in tuned.weights.values()):,} tuned weights"
    if len(fitted.stages) > 1:
        yield f"early exits from layer {fitted.stages[0].readout[-1].layer}"


def describe_job(result: "JobResult") -> str:
    """Each domain's shares and promises, and the score against the data's own labels."""
    shown = list(result.domains.items())[:_DOMAINS_SHOWN]
    lines = [
        line
        for name, domain in shown
        for line in _describe_domain(name, domain, result.multi_label)
    ]
    if more := len(result.domains) - len(shown):
        lines.append(f"And {more:,} more domains.")
    scores = result.scores
    if scored := scores.is_scored:
        lines.append(f"On {scores.rows:,} labelled rows: {describe_score(scores)}.")
    if scores.unknown:
        effect = "they count as errors" if scored else "there is no score"
        lines.append(
            f"The labels {listing(scores.unknown, 5)} are not classes of the model, so {effect}."
        )
    return "\n".join(lines)


def _describe_domain(name: str, domain: "DomainResult", multi_label: bool) -> Iterator[str]:
    expected = {label: share.expected for label, share in domain.shares.items()}
    shares = _largest_first(expected, lambda label: _interval(domain.shares[label]))
    yield f"Estimated class shares{f' in {name}' if name else ''}: {shares}."
    if not multi_label:  # where labels are not independent, the chance of none is overstated
        yield f"  No class seems to fit {_interval(domain.unknown)} of the rows."
    if domain.taught:
        yield f"  Learnt from {counted(domain.taught, 'labelled row')}."
    if domain.accuracy:
        yield f"  By {domain.checks:,} checks, the accuracy is {_interval(domain.accuracy)}."
    if domain.threshold:
        yield f"  {domain.threshold.summary}"


def _interval(estimate: "Estimate") -> str:
    return f"{estimate.expected:.0%} ({estimate.low:.0%} to {estimate.high:.0%})"


def describe_score(scores: "ScoreCounts") -> str:
    """Both scores."""
    return f"macro-F1 {scores.macro_f1:.1%}, accuracy {scores.accuracy:.1%}"


def describe_shares(shares: Mapping[Any, float]) -> str:
    """The classes' shares."""
    return (
        f"Estimated class shares: {_largest_first(shares, lambda label: f'{shares[label]:.0%}')}."
    )


def counted(number: int, thing: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{number:,} {thing}{'s' * (number != 1)}"


def _largest_first(amounts: Mapping[Any, float], shown: Callable[[Any], str]) -> str:
    ranked = sorted((item for item in amounts.items() if item[1]), key=lambda item: -item[1])
    parts = [f"{label} {shown(label)}" for label, _ in ranked[:_CLASSES_SHOWN]]
    more = len(ranked) - len(parts)
    return ", ".join(parts) + f", and {more:,} more" * bool(more)
