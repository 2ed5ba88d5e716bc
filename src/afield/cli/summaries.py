"""What the commands say about a model."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from afield.classifier import Classifier
    from afield.scoring import ScoreCounts

_CLASSES_SHOWN = 12


def describe_fit(model: "Classifier") -> str:
    """What was chosen, and what score to expect."""
    summary, stages = model.model_.summary, model.model_.stages
    sizes = dict(zip(model.classes_, model.model_.source.class_sizes, strict=True))
    chosen = [f"method {summary.method}", f"encoder {model.encoder_}"]
    if model.model_.encoder.spec.kind != "features":
        chosen.append(f"readout {model.readout_}")
    if summary.shrinkage is not None:
        chosen.append(f"shrinkage {summary.shrinkage:.2g}")
    if tuned := model.model_.encoder.tuned:
        chosen.append(f"{sum(array.size for array in tuned.weights.values()):,} tuned weights")
    if len(stages) > 1:
        chosen.append(f"early exits from layer {stages[0].readout[-1].layer}")
    lines = [
        f"Fitted on {summary.rows:,} rows: "
        f"{len(sizes):,} classes, {counted(len(summary.domains), 'domain')}.",
        f"Rows a class: {_largest_first(sizes, '({:,})'.format)}.",
        f"Chose {', '.join(chosen)}.",
    ]
    if (expected := model.expected_score_) is not None:
        low, high = min(summary.fold_scores), max(summary.fold_scores)
        lines.append(
            f"Expect a macro-F1 near {expected:.0%} on a domain like these (held-out ones scored "
            f"{low:.0%} to {high:.0%}), and less on an unlike one."
            if summary.held_out_domains
            else f"Held-out rows scored a macro-F1 of {expected:.0%}. They come from the source "
            "domains, so expect less on a new one."
        )
    return "\n".join(lines)


def describe_score(scores: "ScoreCounts") -> str:
    """Both scores."""
    return f"macro-F1 {scores.macro_f1:.1%}, accuracy {scores.accuracy:.1%}"


def describe_shares(amounts: Mapping[Any, float], domain: str | None = None) -> str:
    """The classes' shares, from counts or shares."""
    total = sum(amounts.values())
    shares = _largest_first(amounts, lambda amount: f"{amount / total:.0%}")
    return f"Estimated class shares{f' in {domain}' if domain else ''}: {shares}."


def counted(number: int, thing: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{number:,} {thing}{'s' * (number != 1)}"


def _largest_first(amounts: Mapping[Any, float], shown: Callable[[float], str]) -> str:
    ranked = sorted((item for item in amounts.items() if item[1]), key=lambda item: -item[1])
    parts = [f"{label} {shown(amount)}" for label, amount in ranked[:_CLASSES_SHOWN]]
    more = len(ranked) - len(parts)
    return ", ".join(parts) + f", and {more:,} more" * bool(more)
