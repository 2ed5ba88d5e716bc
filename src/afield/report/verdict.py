"""The plain answer to whether a model can be trusted on some data."""

from dataclasses import dataclass, replace
from typing import Literal

from afield.report.labelled import Measured
from afield.report.ood import OodScores
from afield.uncertainty.accuracy import Basis
from afield.uncertainty.intervals import Estimate

Level = Literal["good", "caution", "bad"]

_FAR, _NOTHING_IN_COMMON = 0.5, 0.8  # in MMD
_LEAST_SUBSPACE_RATIO, _LEAST_VARIANCE_RATIO = 0.6, 0.55
_SUBSPACE_OVER_MMD = 0.19  # far data must keep more of its variance in the source's subspace
_LEAST_CONFIDENCE_RATIO, _LEAST_CONFIDENCE = 0.85, 0.8
_ROWS_TO_COMPARE = 8
_ROWS_TO_TRUST = 30
_GOOD_ENOUGH = 0.75  # at the low end of the range
_MOST_OVERCONFIDENCE = 0.25  # from the top of the accuracy's interval to the mean confidence
_LEAST_SKILL = 0.3  # of the way from a guess to no errors
_FIT_THE_LANGUAGE = "Fit again, with labelled texts in that language as well."
_CHECK = "Label some rows. That improves the model, and measures it."
_LOOK = "Look through the least certain rows before you rely on it."
_SAME_MEANING = "Check that the labels mean what they did in training."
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
    voids_estimate: bool = False  # whether the accuracy cannot be estimated without labels

    @property
    def headline(self) -> str:
        """The level in a sentence."""
        return _HEADLINES[self.level]


@dataclass(frozen=True)
class Context:
    """What a verdict goes by, besides the accuracy."""

    ood: OodScores
    rows: int
    chance: float  # the accuracy of guessing
    basis: Basis

    def judge(self, accuracy: Estimate, measured: Measured | None, *, overruled: bool) -> Verdict:
        """Labels come first. `overruled` says that the accuracy was measured with them."""
        if measured and overruled:
            return self._judge_measured(accuracy, measured.rows)
        foreign = bool(measured and not measured.classes and not measured.before_teaching)
        void = self._judge_taught(measured) or self._judge_unrelated()
        return void or self._judge_expected(accuracy, foreign)

    def widened(self, estimate: Estimate, measured: Measured | None) -> Estimate:
        """The range reaches far down where the model's confidence cannot be believed."""
        void = self._judge_taught(measured) or self._judge_unrelated()
        floor = 0.0 if void else self.chance if self._far_and_untested else 1.0
        return replace(estimate, low=min(estimate.low, floor))

    def _judge_measured(self, accuracy: Estimate, rows: int) -> Verdict:
        shown = f"By {rows:,} labelled rows, {accuracy.expected:.0%} of its answers are right"
        if accuracy.expected < self._least_useful:
            reason = f"{shown}, where guessing scores {self.chance:.0%}."
            return Verdict("bad", (reason,), f"{_SAME_MEANING} If so, teach it with more of them.")
        if accuracy.low < _GOOD_ENOUGH:
            reason = f"{shown}, so its accuracy here may be below {_GOOD_ENOUGH:.0%}."
            return Verdict("caution", (reason,), _CHECK)
        return Verdict("good", (f"{shown}.",), _LOOK)

    def _judge_taught(self, measured: Measured | None) -> Verdict | None:
        """Rows that were picked to teach are hard ones, so only confident errors on them count."""
        if measured is None or not measured.before_teaching or measured.unknown:
            return None
        if measured.mean_confidence - measured.interval.high < _MOST_OVERCONFIDENCE:
            return None
        reason = (
            "Before it learnt from your labels, it was sure of answers that they contradict: "
            f"{measured.accuracy:.0%} were right. Nothing shows yet that it has learnt enough."
        )
        level: Level = "bad" if measured.accuracy < self._least_useful else "caution"
        advice = f"{_SAME_MEANING} If so, check some random rows."
        return Verdict(level, (reason,), advice, voids_estimate=True)

    def _judge_unrelated(self) -> Verdict | None:
        """A bad verdict for data of another kind, on which confidence means nothing."""
        ood = self.ood
        if self.rows < _ROWS_TO_COMPARE:
            return None
        unsure = (
            ood.confidence_ratio < _LEAST_CONFIDENCE_RATIO
            or ood.mean_confidence < _LEAST_CONFIDENCE
        )
        advice = (
            "Check that this is the right model, file and column. If so, fit a model on labelled "
            "rows of this kind."
        )
        if ood.unreadable:
            reason = (
                f"These texts are in a language that it does not know ({ood.new_languages[0]})."
            )
            advice = _FIT_THE_LANGUAGE
        elif ood.distance >= _NOTHING_IN_COMMON:
            reason = "These rows have almost nothing in common with those the model was trained on."
        elif self._varies_otherwise and unsure:
            reason = (
                "These rows look like another kind of data: they differ from one another in ways "
                "that the training rows did not, and hardly in what the classes are about."
            )
        else:
            return None
        return Verdict("bad", (reason,), advice, unrelated=True, voids_estimate=True)

    def _judge_expected(self, accuracy: Estimate, foreign: bool) -> Verdict:
        rows, languages = self.rows, ", ".join(self.ood.new_languages)
        if rows >= _ROWS_TO_TRUST and accuracy.expected < self._least_useful:
            reason = f"It is expected to do little better than guessing ({self.chance:.0%})."
            return Verdict("bad", (reason,), _CHECK)
        cautions = {
            "None of the labels in this data is a class of the model.": foreign,
            f"With so few rows ({rows}), little can be said of the domain.": rows < _ROWS_TO_TRUST,
            f"Its accuracy here may be below {_GOOD_ENOUGH:.0%}.": accuracy.low < _GOOD_ENOUGH,
            f"These texts are in a language that it was not trained on ({languages}).": languages,
            "The rows are unlike the training rows, and the model finds them all alike. Either "
            "they hold few of the classes, or they are another kind of data.": (
                rows >= _ROWS_TO_COMPARE and self._varies_otherwise
            ),
            "This data is far from the training data, and the model was never tested on another "
            "domain, so it may be sure of wrong answers.": self._far_and_untested,
            "It was never tested on new rows, so its confidence is untried.": (
                self.basis == "training"
            ),
        }
        if reasons := tuple(reason for reason, holds in cautions.items() if holds):
            return Verdict("caution", reasons, _FIT_THE_LANGUAGE if languages else _CHECK)
        reason = "It tells the classes apart here, and nothing suggests another kind of data."
        return Verdict("good", (reason,), _LOOK)

    @property
    def _least_useful(self) -> float:
        return self.chance + _LEAST_SKILL * (1 - self.chance)

    @property
    def _far_and_untested(self) -> bool:
        far = self.rows >= _ROWS_TO_COMPARE and self.ood.distance >= _FAR
        return far and self.basis != "domains"

    @property
    def _varies_otherwise(self) -> bool:
        """A domain with few of the classes looks so too, but there the model is sure."""
        ood = self.ood
        least = max(_LEAST_SUBSPACE_RATIO, ood.distance + _SUBSPACE_OVER_MMD)
        return ood.subspace_ratio < least and ood.logit_variance_ratio < _LEAST_VARIANCE_RATIO
