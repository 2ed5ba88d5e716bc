"""The confidence from which answers meet a goal of accuracy: an estimate, or a promise."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.errors import AfieldError
from afield.io.classes import Codes

Numbers = NDArray[np.float64]

RISK = 0.1  # that a promise breaks
_MARGIN = 1.15  # with no checks, the expected errors are taken this many times
_CONFIDENT_ERRORS = 0.15  # this share of the domain's error rate is expected of every row besides
_MAX_CANDIDATES = 400
_SIMULATIONS = 64
_PRIOR_CHECKS = 20  # what the model's own expectation counts for, in guessing at more checks


@dataclass(frozen=True)
class Threshold:
    """Accept the rows whose confidence is at least `value`, and leave the rest to a person.

    Attributes:
        value: Infinite if no row can be accepted.
        share: Of the domain's rows, those that are accepted.
        checked: Whether checks make it a promise at 90% confidence, rather than an estimate.
        goal: The accuracy that was asked for; with several labels a row, their precision.
        more_checks: If there is no promise, about how many more checks would make one. None if
            there is one, or if the model seems to fall short of the goal at any confidence.

    """

    value: float
    share: float
    checked: bool
    goal: float
    more_checks: int | None = None

    @property
    def summary(self) -> str:
        """All this, in a sentence or two."""
        goal, accepted = f"{100 * self.goal:g}%", f"{self.share:.0%} of the rows can be accepted"
        more = f"About {self.more_checks:,} more checks should" if self.more_checks else ""
        if math.isinf(self.value):
            how = "be promised" if self.checked else "be expected"
            remedy = f"{more} allow a promise." if more else "Teach it more, or lower the goal."
            return f"An accuracy of {goal} cannot {how} for any of the model's answers. {remedy}"
        if self.checked:
            return (
                f"{accepted}. The checks promise, at 90% confidence, that {goal} of them are right."
            )
        estimate = f"{accepted}, and {goal} of them should be right. That is an estimate"
        return f"{estimate}, not a promise. {more and f'{more} make it one.'}".strip()


@dataclass(frozen=True, eq=False)
class RiskTable:
    """For each row, its confidence and its errors: all that a threshold depends on."""

    confidence: Numbers
    weights: Numbers  # how many rows each stands for
    labels: Numbers  # how many the model gives the row
    errors: Numbers  # how many of them are wrong, or are expected to be

    def totals(self, values: Numbers, thresholds: Numbers) -> Numbers:
        """For each threshold, the sum of these values over the rows that it accepts."""
        order = np.argsort(-self.confidence, kind="stable")
        sums = np.append(0, np.cumsum((self.weights * values)[order]))
        return np.asarray(sums[np.searchsorted(-self.confidence[order], -thresholds, "right")])


def check_goal(goal: Any) -> float:
    """Refuse a goal that is no accuracy."""
    if not isinstance(goal, Real) or not 0 < float(goal) < 1:
        raise AfieldError(
            f"The accuracy to reach must lie between 0 and 1, not at {goal!r:.40}. "
            "For 95%, give 0.95."
        )
    return float(goal)


def estimated_threshold(domain: RiskTable, goal: float) -> float:
    """The lowest at which the expected errors, with a margin, are few enough."""
    thresholds = np.unique(domain.confidence)
    errors, labels = (domain.totals(each, thresholds) for each in (domain.errors, domain.labels))
    errors = _MARGIN * errors + _CONFIDENT_ERRORS * errors[0] * labels / max(labels[0], 1)
    met = (errors <= (1 - goal) * labels) & (labels > 0)
    return float(thresholds[met].min(initial=np.inf))


def promised_threshold(domain: RiskTable, checks: RiskTable, goal: float) -> float:
    """The lowest for which the checks refute, at the level `RISK`, that the goal is missed.

    It is learn-then-test (Angelopoulos et al. 2021) with a fixed sequence of exact tests, so the
    risk is not divided among them. The sequence ends at its first failure, so we lay it out, before
    any check's label is read, where the model's own probabilities expect it to get furthest.
    """
    thresholds = _candidates(domain.confidence, checks.confidence)
    labels = domain.totals(domain.labels, thresholds)
    trials, errors = (checks.totals(each, thresholds) for each in (checks.labels, checks.errors))
    if trials[-1] >= labels[-1]:  # Every row was checked.
        met = (errors <= (1 - goal) * trials + 1e-9) & (trials > 0)
        return float(thresholds[met].min(initial=np.inf))
    # The labels of one row may fail together, so they count for less than as many rows' would.
    cluster = domain.weights @ domain.labels**2 / (domain.weights @ domain.labels)
    labels, trials = np.round(labels / cluster), np.floor(trials / cluster + 1e-9)
    allowed = _allowed_errors(labels, trials, 1 - goal)
    rates = domain.totals(domain.errors, thresholds) / cluster / np.maximum(labels, 1)
    expected = (rates + _CONFIDENT_ERRORS * rates[-1]) * trials
    sequence = _sequence(allowed, expected)
    passed = np.logical_and.accumulate(errors[sequence] / cluster <= allowed[sequence] + 1e-9)
    return float(thresholds[sequence[passed]].min(initial=np.inf))


def more_checks(domain: RiskTable, checks: RiskTable, goal: float) -> int | None:
    """About how many more would allow a promise, if the error rate is what it now seems."""
    thresholds = np.quantile(domain.confidence, np.linspace(0, 0.95, 20), method="lower")
    labels, expected = (domain.totals(each, thresholds) for each in (domain.labels, domain.errors))
    trials, errors = (checks.totals(each, thresholds) for each in (checks.labels, checks.errors))
    rates = (errors + _PRIOR_CHECKS * expected / np.maximum(labels, 1)) / (trials + _PRIOR_CHECKS)
    room = 1 - goal - rates
    if not (possible := (room > 0) & (labels > 0)).any():
        return None
    # A normal approximation, well past the test's own 1.28, so that it would likely pass.
    needed = goal * (1 - goal) * (2.1 / room[possible]) ** 2
    share = needed / (needed + labels[possible])  # of the domain, which is finite
    rows, done = domain.weights.sum(), checks.weights.sum()
    return int(min(max(math.ceil((share.min() * rows - done) / 10) * 10, 20), rows - done)) or None


def _candidates(domain: Numbers, checks: Numbers) -> Numbers:
    """Falling thresholds, each as low as it can be before it takes in one more check."""
    values = np.unique(domain)
    above = np.searchsorted(values, np.unique(checks), "right")
    thresholds = values[np.append(0, above[above < len(values)])]
    return np.asarray(thresholds[:: math.ceil(len(thresholds) / _MAX_CANDIDATES)][::-1])


def _allowed_errors(labels: Numbers, trials: Numbers, error_rate: float) -> Numbers:
    """The most errors in the trials that refute a higher rate in all the labels; -1 if none do."""
    from scipy.special import gammaln

    def log_choose(count: Numbers, chosen: Numbers) -> Numbers:
        ways = gammaln(count + 1) - gammaln(chosen + 1) - gammaln(np.abs(count - chosen) + 1)
        return np.where((chosen >= 0) & (chosen <= count), ways, -np.inf)

    labels = np.maximum(labels, np.maximum(trials, 1))
    too_many = np.floor(error_rate * labels + 1e-9) + 1
    errors = np.arange(error_rate * trials.max() + 2)[:, None]
    ways = log_choose(too_many, errors) + log_choose(labels - too_many, trials - errors)
    hypergeometric = np.exp(ways - log_choose(labels, trials)).cumsum(axis=0)
    return np.asarray((hypergeometric <= RISK).sum(axis=0) - 1.0)


def _sequence(allowed: Numbers, expected: Numbers) -> Codes:
    """Which candidates to test, in order, from the errors that each allows and expects.

    A test has most power just where one more error is allowed, so we test there and a little after.
    With few trials it may fail by chance, so the start is the one that does best in simulation.
    """
    lasting = np.minimum.accumulate(allowed[::-1])[::-1]
    steps = np.flatnonzero(np.diff(lasting, prepend=-1) > 0)
    if not len(steps):
        return steps
    sequence = np.unique([*steps, *((2 * steps[:-1] + steps[1:]) // 3), len(allowed) - 1])
    rates = np.maximum(np.diff(expected[sequence], prepend=0), 0)
    errors = np.random.default_rng(0).poisson(rates, (_SIMULATIONS, len(rates))).cumsum(axis=1)
    reached, means = np.zeros(_SIMULATIONS), np.zeros(len(sequence))
    for place in reversed(range(len(sequence))):
        passes = errors[:, place] <= allowed[sequence[place]]
        reached = np.where(passes, np.maximum(reached, sequence[place] + 1), 0)
        means[place] = reached.mean()
    return np.asarray(sequence[means.argmax() :])
