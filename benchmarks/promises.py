"""Thresholds for a goal of accuracy: `python benchmarks/promises.py [TASK...] [--peers]`.

The checks are drawn many times from each target. `--peers` needs MAPIE.
"""

import warnings
from dataclasses import replace

import numpy as np
from estimates import fitted, parser_of, truths_of
from sets import print_row

from afield.assessment import Assessment
from afield.uncertainty.thresholds import RiskTable, promised_threshold

PEER_DRAWS = 50


def mapie_threshold(checks: RiskTable, goal: float, method: str) -> float:
    """An accepted row is a positive, so the accuracy of the accepted rows is a precision."""
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(
        lambda rows: np.hstack([1 - rows, rows]), "precision", goal, 0.9, fwer_method=method
    )
    with warnings.catch_warnings(action="ignore"):
        controller.calibrate(checks.confidence[:, None], (checks.errors == 0).astype(int))
    return np.inf if controller.best_predict_param is None else controller.best_predict_param


def outcome(truth: RiskTable, threshold: float) -> tuple[float, float]:
    """The share that is accepted, and its accuracy; 1 if there is none."""
    accepted = truth.confidence >= threshold
    return accepted.mean(), 1 - truth.errors[accepted].sum() / max(truth.labels[accepted].sum(), 1)


def main() -> None:
    """Print a row for each task, in percent."""
    parser = parser_of(__doc__)
    parser.add_argument("--goal", type=float, default=0.95)
    parser.add_argument("--checks", type=int, default=300)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--peers", action="store_true")
    given = parser.parse_args()
    goal, methods = given.goal, ("bonferroni_holm", "fixed_sequence") * given.peers
    heading = ["Task", "Hindsight", "Estimate: accepted", "With checks: accepted", *methods]
    print_row([*heading, "Estimate: met", "Worst", "Broken", "Worst target"])
    random, means, delivered = np.random.default_rng(0), [], []
    for task in given.tasks:
        accepted, accuracies, broken = [], [], []
        for model, target in fitted(task, given):
            found = Assessment(model, target.inputs)
            domain = found.expected_risks  # in the order of the target, which is the checks'
            wrong = found.predictions.indicators & ~truths_of(model, target)
            truth = replace(domain, errors=wrong.sum(axis=1, dtype=float))
            estimate = outcome(truth, found.threshold(goal).value)
            ours, peers = [], []
            for draw in range(given.draws):
                rows = random.permutation(len(target))[: given.checks]
                checks = RiskTable(*(column[rows] for column in vars(truth).values()))
                ours.append(outcome(truth, promised_threshold(domain, checks, goal)))
                if draw < PEER_DRAWS:
                    peers.append(
                        [outcome(truth, mapie_threshold(checks, goal, m))[0] for m in methods]
                    )
            ranked = np.sort(truth.confidence)
            rates = truth.totals(truth.errors, ranked) / truth.totals(truth.labels, ranked).clip(1)
            hindsight = outcome(truth, ranked[rates <= 1 - goal].min(initial=np.inf))[0]
            shares, kept = np.transpose(ours)
            accepted.append([hindsight, estimate[0], shares.mean(), *np.mean(peers, axis=0)])
            accuracies.append(estimate[1])
            broken.append(100 * np.mean(kept < goal - 1e-9))
        means.append(100 * np.mean(accepted, axis=0))
        delivered += accuracies
        met = f"{np.sum(np.array(accuracies) >= goal)} of {len(accuracies)}"
        print_row([task, *means[-1], met, 100 * min(accuracies), np.mean(broken), max(broken)])
    met = f"{np.sum(np.array(delivered) >= goal)} of {len(delivered)}"
    print_row(["Mean", *np.mean(means, axis=0), met, 100 * min(delivered)])


if __name__ == "__main__":
    main()
