"""What the commands say about a model."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from afield.classifier import Classifier
    from afield.evaluation.tally import Tally

_SHARES_SHOWN = 12


def describe_fit(model: "Classifier") -> str:
    """What was chosen, and what score to expect."""
    summary, stages = model.predictor_.summary, model.predictor_.stages
    domains = f"{len(summary.domains):,} domain{'s' * (len(summary.domains) > 1)}"
    chosen = [f"encoder {model.encoder_}"]
    if model.predictor_.encoder.spec.kind != "features":
        chosen.append(f"readout {model.readout_}")
    if summary.shrinkage is not None:
        chosen.append(f"shrinkage {summary.shrinkage:.2g}")
    if tuned := model.predictor_.encoder.tuned:
        chosen.append(f"{sum(array.size for array in tuned.weights.values()):,} tuned weights")
    if len(stages) > 1:
        chosen.append(f"early exits from layer {stages[0].readout[-1].layer}")
    lines = [
        f"Fitted {summary.method} on {summary.rows:,} rows: "
        f"{len(model.classes_):,} classes, {domains}.",
        f"Chose {', '.join(chosen)}.",
    ]
    if (expected := model.expected_score_) is not None:
        low, high = min(summary.fold_scores), max(summary.fold_scores)
        lines.append(
            f"Expect a macro-F1 near {expected:.0%} on a new domain like these "
            f"(held-out domains scored {low:.0%} to {high:.0%})."
            if summary.held_out_domains
            else f"Held-out rows scored a macro-F1 of {expected:.0%}. They come from the source "
            "domains, so expect less on a new one."
        )
    return "\n".join(lines)


def describe_score(tally: "Tally") -> str:
    """Both scores."""
    return f"macro-F1 {tally.macro_f1:.1%}, accuracy {tally.accuracy:.1%}"


def describe_shares(shares: dict[Any, float], domain: str | None = None) -> str:
    """The estimated class shares, largest first."""
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    parts = [f"{label} {share:.0%}" for label, share in ranked[:_SHARES_SHOWN]]
    if len(ranked) > _SHARES_SHOWN:
        parts.append(f"and {len(ranked) - _SHARES_SHOWN:,} more")
    return f"Estimated class shares{f' in {domain}' if domain else ''}: {', '.join(parts)}."
