"""The plain answer to whether a model can be trusted on some data."""

from dataclasses import dataclass
from typing import Literal

from afield.report.estimate import Basis, Estimate
from afield.report.ood import OodSigns

Level = Literal["good", "caution", "bad"]

_FAR, _NOTHING_IN_COMMON = 0.5, 0.8  # in MMD
_LEAST_SUBSPACE_RATIO, _LEAST_VARIANCE_RATIO = 0.6, 0.55
_SUBSPACE_OVER_MMD = 0.19  # far data must keep more of its variance in the source's subspace
_LEAST_CONFIDENCE_RATIO, _LEAST_CONFIDENCE = 0.85, 0.8
_ROWS_TO_COMPARE = 8
_ROWS_TO_TRUST = 30
_GOOD_ENOUGH = 0.75  # at the low end of the range
_LEAST_SKILL = 0.3  # of the way from a guess to no errors
_FIT_THE_LANGUAGE = "Fit again, with labelled texts in that language as well."
_FIT_AGAIN = "Label some of these rows, and fit again with them."
_CHECK = "Check some predictions yourself. The model can also learn from a few labels."
_LOOK = "Look through the least certain rows before you rely on it."
_HEADLINES = {
    "good": "The model should work on this data",
    "caution": "Check the model before you rely on it here",
    "bad": "Do not trust the model on this data",
}


@dataclass(frozen=True)
class Verdict:
    """A level, and why."""

    level: Level
    reasons: tuple[str, ...]
    advice: str
    unrelated: bool = False  # whether the data seems to be of another kind altogether

    @property
    def headline(self) -> str:
        """The level in a sentence."""
        return _HEADLINES[self.level]


def judge_unrelated(ood: OodSigns, rows: int) -> Verdict | None:
    """A bad verdict for data of another kind, on which confidence means nothing."""
    if rows < _ROWS_TO_COMPARE:
        return None
    if ood.unreadable:
        language = ood.new_languages[0]
        reason = f"These texts are in a language that its encoder does not know ({language})."
        return Verdict("bad", (reason,), _FIT_THE_LANGUAGE, unrelated=True)
    unsure = (
        ood.confidence_ratio < _LEAST_CONFIDENCE_RATIO or ood.mean_confidence < _LEAST_CONFIDENCE
    )
    if ood.distance >= _NOTHING_IN_COMMON:
        reason = "These rows have almost nothing in common with those the model was trained on."
    elif _varies_otherwise(ood) and unsure:
        reason = (
            "These rows look like another kind of data: they differ from one another in ways "
            "that the training rows did not, and hardly in what the classes are about."
        )
    else:
        return None
    advice = (
        "Check that this is the right model, file and column. If so, fit a model on labelled "
        "rows of this kind."
    )
    return Verdict("bad", (reason,), advice, unrelated=True)


def judge(
    accuracy: Estimate, ood: OodSigns, *, rows: int, classes: int, basis: Basis, foreign: bool
) -> Verdict:
    """The verdict on data of the model's kind. `foreign`: it has labels, but none is a class."""
    guess, new_languages = 1 / classes, ood.new_languages
    if rows >= _ROWS_TO_TRUST and accuracy.expected < _least_useful(classes):
        reason = f"It is expected to do little better than guessing, which scores {guess:.0%}."
        return Verdict("bad", (reason,), _FIT_AGAIN)
    cautions = {
        "None of the labels in this data is a class of the model.": foreign,
        f"With so few rows ({rows}), little can be said of the domain.": rows < _ROWS_TO_TRUST,
        f"Its accuracy here may be below {_GOOD_ENOUGH:.0%}.": (accuracy.low < _GOOD_ENOUGH),
        f"These texts are in a language that it was not trained on ({', '.join(new_languages)}).": (
            bool(new_languages)
        ),
        "The rows are unlike the training rows, and the model finds them all alike. Either they "
        "hold few of the classes, or they are another kind of data.": (
            rows >= _ROWS_TO_COMPARE and _varies_otherwise(ood)
        ),
        "This data is far from the training data, and the model was never tested on another "
        "domain, so it may be sure of wrong answers.": _far_and_untested(ood, rows, basis),
        "No rows were held out when it was fitted, so its confidence is untested.": (
            basis == "training"
        ),
    }
    if reasons := tuple(reason for reason, holds in cautions.items() if holds):
        return Verdict("caution", reasons, _FIT_THE_LANGUAGE if new_languages else _CHECK)
    reason = "It tells the classes apart clearly here, and nothing suggests another kind of data."
    return Verdict("good", (reason,), _LOOK)


def judge_measured(accuracy: Estimate, *, rows: int, classes: int) -> Verdict:
    """The verdict from labelled rows, which overrule every sign that needs no labels."""
    shown = f"It is right on {accuracy.expected:.0%} of {rows:,} labelled rows"
    if accuracy.expected < _least_useful(classes):
        advice = "Check that the labels mean what they did in training. If so, fit again with them."
        return Verdict("bad", (f"{shown}, where guessing scores {1 / classes:.0%}.",), advice)
    if accuracy.low < _GOOD_ENOUGH:
        reason = f"{shown}, so its accuracy here may be below {_GOOD_ENOUGH:.0%}."
        return Verdict("caution", (reason,), _CHECK)
    return Verdict("good", (f"{shown}.",), _LOOK)


def lowest_accuracy(ood: OodSigns, *, rows: int, classes: int, basis: Basis) -> float | None:
    """How low the range must reach where the model's confidence cannot be believed."""
    if judge_unrelated(ood, rows):
        return 0.0
    return 1 / classes if _far_and_untested(ood, rows, basis) else None


def _least_useful(classes: int) -> float:
    return 1 / classes + _LEAST_SKILL * (1 - 1 / classes)


def _far_and_untested(ood: OodSigns, rows: int, basis: Basis) -> bool:
    return basis != "domains" and rows >= _ROWS_TO_COMPARE and ood.distance >= _FAR


def _varies_otherwise(ood: OodSigns) -> bool:
    """A domain with few of the classes looks so too, but there the model is sure."""
    least = max(_LEAST_SUBSPACE_RATIO, ood.distance + _SUBSPACE_OVER_MMD)
    return ood.subspace_ratio < least and ood.logit_variance_ratio < _LEAST_VARIANCE_RATIO
