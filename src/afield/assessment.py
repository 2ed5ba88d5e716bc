"""How far a model can be trusted on one domain: its accuracy, thresholds and class shares."""

from collections.abc import Mapping
from dataclasses import astuple
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.target import DistinctInputs
from afield.classifier import Classifier
from afield.heads.head import sigmoid
from afield.io.classes import Codes, has_label
from afield.io.inputs import Inputs
from afield.model import Model, NoInputError
from afield.predictions import Predictions
from afield.uncertainty import accuracy, intervals, thresholds
from afield.uncertainty.accuracy import SourceBaseline
from afield.uncertainty.checks import Mask, checked_run, rows_to_check
from afield.uncertainty.detector import offset_for_mean
from afield.uncertainty.intervals import Estimate
from afield.uncertainty.thresholds import Numbers, RiskTable, Threshold

MIN_CHECKS = 10
_MAX_ROWS_IN_FULL = 384  # read with no early exit; `adapt` has read as many


def label_free_shares(
    model: Model, predictions: Predictions, rows: int
) -> tuple[dict[Any, Estimate], Estimate]:
    """Each class's share of a domain's rows, and the share that no class fits.

    `predictions` are a random sample of the model's answers, of which at least one is present.
    """
    predictions = predictions[predictions.present]
    *shares, unknown = _unchecked_shares(model, predictions, np.ones(len(predictions)), rows)
    return dict(zip(model.classes.tolist(), shares, strict=True)), unknown


class Assessment:
    """A model that is adapted to one domain, and what can be said of its answers there.

    Labels that are a random sample are checks: they measure the model and never teach it. All other
    labels teach it, and their rows are left out of its accuracy. Each figure is worked out when it
    is first asked for.

    Attributes:
        model: Adapted, and taught with the labels that are no checks.
        checks: Which rows are checks.
        taught: Which rows the model has learnt from, now or earlier.
        skipped: How many inputs among the checks have no label.

    """

    def __init__(
        self,
        model: Classifier,
        inputs: Inputs,
        labels: Any = None,
        *,
        rows: int | None = None,
        balance: Mapping[Any, float] | None = None,
        keep: bool = False,
    ) -> None:
        """`inputs` are the domain, or a priority sample of its `rows` and every labelled one.

        With `keep`, an adapted model is judged as it is, unless some of the labels teach it.
        """
        self._inputs, self._rows, self._balance = inputs, rows, balance
        none = np.full(len(inputs), None)
        self._labels = (
            none if labels is None else model.model_.label_space.column(labels, len(inputs))
        )
        self._labelled = inputs.present & has_label(self._labels)
        untaught = DistinctInputs.of(inputs, inputs.present & ~model.model_.was_taught(inputs))
        answered = untaught.last_row(self._labelled) >= 0
        run = checked_run(answered)
        self._asked = (untaught.places >= 0) & (untaught.places < run)
        self.checks = self._asked & self._labelled
        self.skipped = int(run - answered[:run].sum())
        teaching = self._labelled & ~self.checks
        if teaching.any():
            model = model.adapt(inputs, np.where(teaching, self._labels, none), balance=balance)
        elif not keep:
            model = model.adapt(inputs, balance=balance)
        self.model = model
        self.taught = model.model_.was_taught(inputs)

    @cached_property
    def predictions(self) -> Predictions:
        """For each of the inputs. A caller who has them already may set this."""
        return self.model.model_.predict(self._inputs)

    @property
    def checked(self) -> bool:
        """Whether there are enough checks for the figures to rest on them."""
        return bool(self._answered.sum() >= min(MIN_CHECKS, len(self._distinct.rows)) > 0)

    @cached_property
    def accuracy(self) -> Estimate:
        """Unknown rows count as errors. With several labels a row, it is their precision."""
        if not self.checked:
            return self.expected_accuracy
        domain, checks = self.expected_risks, self._checks
        per_row = max(float(np.average(domain.labels, weights=domain.weights)), 1e-9)
        right, expected = (((each.labels - each.errors) / per_row) for each in (checks, domain))
        return self._prediction_powered(right[:, None], expected[:, None])[0]

    @cached_property
    def expected_accuracy(self) -> Estimate:
        """The accuracy as it is estimated with no check."""
        answers, weights = self._answers, self._weights
        if self._multi_label:
            given = answers.indicators * weights[:, None]
            chance = float((given * answers.probabilities).sum() / max(given.sum(), 1e-9))
            return accuracy.expected_accuracy(chance, Estimate(0, 0, 0), max(len(answers), 1), None)
        if not len(answers):  # Every row has the user's own label.
            return Estimate(1.0, 1.0, 1.0)
        model, fitting = self.model.model_, weights * (1 - answers.unknown) + 1e-9
        if self.taught.any() or len(model.classes) > len(model.source.class_sizes):
            chances = answers.probabilities.max(axis=1)  # The labels overrule the source's classes.
        else:
            rows = model.head_inputs(self._inputs[self._distinct.rows[:_MAX_ROWS_IN_FULL]])
            logits = model.stages[-1].head.logits(rows), model.final.head.logits(rows)
            in_full = accuracy.chances_of_being_right(*logits, model.source, self.baseline)
            # The confidence of all the rows makes up for the chance in those few.
            chances = answers.probabilities.max(axis=1)
            few = slice(len(in_full))
            chances = chances + np.average(in_full - chances[few], weights=fitting[few])
        chance = float(np.clip(np.average(chances, weights=fitting), 0, 1))
        return accuracy.expected_accuracy(chance, self._unchecked[-1], len(answers), self.baseline)

    @cached_property
    def baseline(self) -> SourceBaseline:
        """How the model did on source rows. It is for one class a row."""
        model = self.model.model_
        scores, by_domain = model.summary.fold_scores, model.summary.held_out_domains
        return SourceBaseline.of(model.source, model.stages[-1].head, scores, by_domain=by_domain)

    @property
    def shares(self) -> dict[Any, Estimate]:
        """Each class's share of the rows. With one class a row, `unknown_share` is the rest."""
        return dict(zip(self.model.classes_.tolist(), self._shares, strict=False))

    @property
    def share_intervals(self) -> dict[Any, tuple[float, float]]:
        """The ends of each share's 90% interval."""
        return {label: (share.low, share.high) for label, share in self.shares.items()}

    @property
    def unknown_share(self) -> Estimate:
        """The share of the rows that no class fits."""
        return self._shares[-1]

    def threshold(self, goal: float) -> Threshold:
        """The confidence from which the answers reach this accuracy."""
        goal, domain, checks = thresholds.check_goal(goal), self.expected_risks, self._checks
        value, more = 1.0, None
        if len(domain.weights):
            if self.checked:
                value = thresholds.promised_threshold(domain, checks, goal)
            else:
                value = thresholds.estimated_threshold(domain, goal)
            if np.isinf(value) or not self.checked:
                more = thresholds.more_checks(domain, checks, goal) or self.skipped or None
        accepted = domain.weights[domain.confidence >= value].sum()
        accepted += self._taught_counts[self.predictions.confidence[self.taught] >= value].sum()
        return Threshold(value, float(accepted / self._size), self.checked, goal, more)

    def rows_to_check(self, count: int, exclude: Mask | None = None) -> Codes:
        """The next rows of the random sample. `exclude` marks rows that the user skipped."""
        return rows_to_check(self._inputs, self._labelled | self.taught, count, exclude)

    @property
    def _multi_label(self) -> bool:
        return self.model.model_.label_space.multi_label

    @cached_property
    def _distinct(self) -> DistinctInputs:
        """The inputs that the model answers by itself. Those asked for as checks come first."""
        if not self.predictions.present.any():
            raise NoInputError("There is no row with an input to judge the model on.")
        return DistinctInputs.of(self._inputs, self.predictions.present & ~self.taught)

    @cached_property
    def _answers(self) -> Predictions:
        return self.predictions[self._distinct.rows]

    @cached_property
    def _taught_counts(self) -> Numbers:
        counts = np.ones(len(self._inputs)) if self._inputs.counts is None else self._inputs.counts
        return np.asarray(counts[self.taught], np.float64)

    @cached_property
    def _size(self) -> float:
        """How many rows the domain has."""
        return max(self._rows or 0, float(self._distinct.counts.sum() + self._taught_counts.sum()))

    @cached_property
    def _weights(self) -> Numbers:
        return self._distinct.weights(self._size - self._taught_counts.sum())

    @cached_property
    def _label_rows(self) -> Codes:
        """For each input that was asked for as a check, the row that has its label, or -1."""
        return self._distinct.last_row(self.checks)[: self._asked[self._distinct.rows].sum()]

    @property
    def _answered(self) -> Mask:
        return self._label_rows >= 0

    @cached_property
    def _truths(self) -> Mask:
        """Whether each check has each class. A skipped one has none, so it counts as an error."""
        labels = self._labels[self._label_rows].astype(object)
        labels[~self._answered] = None
        return self.model.model_.label_space.indicators(labels)[0]

    @cached_property
    def expected_risks(self) -> RiskTable:
        """For each distinct input, the errors to expect: in all, as `expected_accuracy` says."""
        answers = self._answers
        given = answers.indicators
        chances = _joint_probabilities(answers)[:, :-1][given].clip(1e-6, 1 - 1e-6)
        rows, log_odds = np.nonzero(given)[0], np.log(chances / (1 - chances))
        if len(rows):
            log_odds += offset_for_mean(
                log_odds, self.expected_accuracy.expected, self._weights[rows]
            )
        errors = np.bincount(rows, sigmoid(-log_odds), len(answers)).astype(np.float64)
        return RiskTable(answers.confidence, self._weights, given.sum(axis=1, dtype=float), errors)

    @cached_property
    def _checks(self) -> RiskTable:
        asked = slice(len(self._truths))
        errors = (self._answers.indicators[asked] & ~self._truths).sum(axis=1, dtype=float)
        draws = self._distinct.draws(len(errors), self._weights.sum())
        return RiskTable(
            self.expected_risks.confidence[asked],
            draws,
            self.expected_risks.labels[asked],
            errors,
        )

    @cached_property
    def _shares(self) -> list[Estimate]:
        """Of each class and of none. Taught rows count by their labels."""
        taught = (
            self._taught_counts @ _joint_probabilities(self.predictions[self.taught]) / self._size
        )
        rest = self._weights.sum() / self._size
        if self.checked:
            truths = np.column_stack([self._truths, ~self._truths.any(axis=1)])
            shares = self._prediction_powered(truths, _joint_probabilities(self._answers))
        else:
            shares = self._unchecked if rest else [Estimate(0, 0, 0)] * len(taught)
        shares = [
            Estimate.of(*(own + rest * np.array(astuple(share))))
            for own, share in zip(taught, shares, strict=True)
        ]
        if self._balance is not None and not self.checked:
            known = (self.model.class_shares_ or {}).values()
            shares[:-1] = [Estimate(share, share, share) for share in known]
        return shares

    @cached_property
    def _unchecked(self) -> list[Estimate]:
        """The shares among the rows that were not taught, with no check."""
        return _unchecked_shares(self.model.model_, self._answers, self._weights, self._size)

    def _prediction_powered(self, truths: NDArray[Any], predictions: Numbers) -> list[Estimate]:
        """From the values of the rows that were asked for as checks, and predictions for all."""
        answered = np.flatnonzero(self._answered)
        estimates = intervals.prediction_powered(
            truths[answered].astype(np.float64),
            predictions[answered],
            self._checks.weights[answered],
            predictions,
            self._weights,
            rows_predicted=self._distinct.counts.sum(),
        )
        # Hard rows are the ones that get skipped, so the intervals allow any label for them.
        skipped = np.average(~self._answered, weights=self._checks.weights)
        return [
            Estimate.of(
                each.expected, each.low * (1 - skipped), each.high * (1 - skipped) + skipped
            )
            for each in estimates
        ]


def _joint_probabilities(answers: Predictions) -> Numbers:
    """Each row's chance of each class, and last of none."""
    fitting = 1 if answers.label_space.multi_label else 1 - answers.unknown[:, None]
    return np.column_stack([answers.probabilities * fitting, answers.unknown])


def _unchecked_shares(
    model: Model, answers: Predictions, weights: Numbers, rows: float
) -> list[Estimate]:
    chances = _joint_probabilities(answers)
    shares = np.average(chances, axis=0, weights=weights)
    if not model.label_space.multi_label and len(model.classes) == len(model.source.class_sizes):
        fitting = weights * (1 - answers.unknown) + 1e-9
        classes = intervals.class_shares(answers.probabilities, fitting, model.source.shares)
        shares[:-1] = classes * (1 - shares[-1])
    tested = model.summary.held_out_domains
    return intervals.unchecked_intervals(shares, chances, weights, rows, tested)
