"""The plain answer to whether a model can be trusted on some data."""

from dataclasses import dataclass
from typing import Literal

from afield.report.estimate import Basis, Estimate
from afield.report.ood import OodSigns

Level = Literal["good", "caution", "bad"]

_FAR, _NOTHING_IN_COMMON = 0.5, 0.8  # in MMD
_OTHER_DIRECTIONS, _FLAT = 0.6, 0.55  # of what is usual
_OVER_THE_DISTANCE = 0.19  # far data must keep more of the directions
_AS_SURE, _SURE = 0.85, 0.8  # over the source's confidence, and by itself
_ROWS_TO_COMPARE = 8
_ROWS_TO_TRUST = 30
_GOOD_ENOUGH = 0.75  # at the low end of the range
_LEAST_SKILL = 0.3  # of the way from a guess to no errors
_FIT_THE_LANGUAGE = "Fit again, with labelled texts in that language as well."
_HEADLINES = {
    "good": "The model should work on this data",
    "caution": "Check the model before you rely on it here",
    "bad": "Do not trust the model on this data",
}


@dataclass(frozen=True)
class Verdict:
    """A level, and why. It never depends on the new domain's labels."""

    level: Level
    reasons: tuple[str, ...]
    advice: str
    unrelated: bool = False  # whether the data seems to be of another kind altogether

    @property
    def headline(self) -> str:
        """The level in a sentence."""
        return _HEADLINES[self.level]


def judge_unrelated(likeness: OodSigns, rows: int) -> Verdict | None:
    """A bad verdict for data of another kind, on which confidence means nothing."""
    if rows < _ROWS_TO_COMPARE:
        return None
    if likeness.unreadable:
        language = likeness.new_languages[0]
        reason = f"These texts are in a language that its encoder does not know ({language})."
        return Verdict("bad", (reason,), _FIT_THE_LANGUAGE, unrelated=True)
    if likeness.distance >= _NOTHING_IN_COMMON:
        reason = "These rows have almost nothing in common with those the model was trained on."
    elif _featureless(likeness) and (likeness.sureness < _AS_SURE or likeness.confidence < _SURE):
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
    accuracy: Estimate,
    likeness: OodSigns,
    *,
    rows: int,
    classes: int,
    basis: Basis,
) -> Verdict:
    """The verdict on data that seems to be of the model's kind."""
    guess, new_languages = 1 / classes, likeness.new_languages
    if rows >= _ROWS_TO_TRUST and accuracy.expected < guess + _LEAST_SKILL * (1 - guess):
        reason = f"It is expected to do little better than guessing, which scores {guess:.0%}."
        return Verdict("bad", (reason,), "Label some of these rows, and fit again with them.")
    doubts = {
        f"With so few rows ({rows}), little can be said of the domain.": rows < _ROWS_TO_TRUST,
        f"Its accuracy here may be below {_GOOD_ENOUGH:.0%}.": (accuracy.low < _GOOD_ENOUGH),
        f"These texts are in a language that it was not trained on ({', '.join(new_languages)}).": (
            bool(new_languages)
        ),
        "The rows are unlike the training rows, and the model finds them all alike. Either they "
        "hold few of the classes, or they are another kind of data.": (
            rows >= _ROWS_TO_COMPARE and _featureless(likeness)
        ),
        "This data is far from the training data, and the model was never tested on another "
        "domain, so it may be sure of wrong answers.": _far_and_untested(likeness, rows, basis),
        "No rows were held out when it was fitted, so its confidence is untested.": (
            basis == "training"
        ),
    }
    if reasons := tuple(reason for reason, holds in doubts.items() if holds):
        advice = "Check some predictions yourself. The model can also learn from a few labels."
        return Verdict("caution", reasons, _FIT_THE_LANGUAGE if new_languages else advice)
    reason = "It tells the classes apart clearly here, and nothing suggests another kind of data."
    return Verdict("good", (reason,), "Look through the least certain rows before you rely on it.")


def lowest_accuracy(likeness: OodSigns, *, rows: int, classes: int, basis: Basis) -> float | None:
    """How low the range must reach where the model's confidence cannot be believed."""
    if judge_unrelated(likeness, rows):
        return 0.0
    return 1 / classes if _far_and_untested(likeness, rows, basis) else None


def _far_and_untested(likeness: OodSigns, rows: int, basis: Basis) -> bool:
    return basis != "domains" and rows >= _ROWS_TO_COMPARE and likeness.distance >= _FAR


def _featureless(likeness: OodSigns) -> bool:
    """A domain with few of the classes looks so too, but there the model is sure."""
    least = max(_OTHER_DIRECTIONS, likeness.distance + _OVER_THE_DISTANCE)
    return likeness.directions < least and likeness.spread < _FLAT
