"""Class shares and their intervals: `python benchmarks/shares.py [TASK...] [--peers]`.

An error is the percentage of the rows that the shares misplace. `--checks N` draws so many checks
from each natural target, many times. `--peers` needs QuaPy, or with checks ppi-python.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
from estimates import TASKS, fitted, parser_of, skewed, truths_of
from scipy.special import softmax
from sets import Rows, print_row

import afield
from afield.assessment import Assessment
from afield.uncertainty.intervals import Z, prediction_powered

PEERS = ("EMQ", "PACC", "KDEyML")
PEER_DRAWS = 10
MAX_PEER_CLASSES = 10  # QuaPy's optimisers take minutes on more


def quapy_shares(model: afield.Classifier, target: Rows) -> list[np.ndarray]:
    """From the source model's probabilities, and those that it kept of held-out source rows."""
    from quapy.method import aggregative
    from sklearn.linear_model import LogisticRegression

    source, shares = model.model_.source, []
    held_out, labels = softmax(source.held_out_scores.astype(float), axis=1), source.held_out_labels
    probabilities = model.predict_proba(target.inputs)
    stand_in = LogisticRegression().fit(held_out, labels)  # QuaPy asks it for its classes alone
    for name in PEERS:
        peer = getattr(aggregative, name)(stand_in, fit_classifier=False)
        peer.aggregation_fit(held_out, labels)
        if name == "EMQ":  # The head weighs its classes alike.
            peer.train_prevalence = np.full(len(model.classes_), 1 / len(model.classes_))
        with warnings.catch_warnings(action="ignore"):
            shares.append(peer.aggregate(probabilities))
    return shares


def print_unchecked(given: argparse.Namespace) -> None:
    """Natural targets, and those with 70% and 90% of one class."""
    print_row(["Targets", "Covered", "Width", "Error", "Counting", *PEERS * given.peers])
    forms = defaultdict(list)
    for task in given.tasks:
        figures = []
        for number, (model, target) in enumerate(fitted(task, given)):
            if len(model.classes_) > MAX_PEER_CLASSES:
                break
            skews = [
                ("Skewed", skewed(target, share, number + (share > 0.8))) for share in (0.7, 0.9)
            ]
            for form, rows in [("Natural", target), *skews]:
                found = Assessment(model, rows.inputs)
                truth = np.mean(rows.labels[:, None] == model.classes_, axis=0)
                shares, low, high = np.transpose(
                    [[*vars(s).values()] for s in found.shares.values()]
                )
                estimates = [shares, found.predictions.counts / len(rows)]
                estimates += quapy_shares(model, rows) if given.peers else []
                errors = [np.abs(each - truth).sum() / 2 for each in estimates]
                covered = np.mean((low <= truth) & (truth <= high))
                figures.append([covered, np.mean(high - low), *errors])
                forms[form].append(figures[-1])
        if figures:
            print_row([task, *100 * np.mean(figures, axis=0)])
    for form, figures in (forms | {"All": forms["Natural"] + forms["Skewed"]}).items():
        print_row([form, *100 * np.mean(figures, axis=0)])


def ppi_intervals(truths: np.ndarray, chances: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The reference's, which are for the population that the domain is drawn from."""
    from ppi_py import ppi_mean_ci

    rest = np.delete(chances, rows, axis=0)
    columns = zip(truths[rows].T, chances[rows].T, rest.T, strict=True)
    return np.array([ppi_mean_ci(*each, alpha=0.1) for each in columns])[:, :, 0].T


def truths_and_chances(model: afield.Classifier, target: Rows) -> tuple[np.ndarray, np.ndarray]:
    """A column whose mean is the accuracy, or the precision of tags, then one for each class."""
    answers = model.adapt(target.inputs).predict_details(target.inputs)
    truths, chances = truths_of(model, target), answers.probabilities
    if not answers.label_space.multi_label:
        chances = chances * (1 - answers.unknown[:, None])
    given = answers.indicators / answers.indicators.sum(axis=1).mean()
    truths, chances = (np.column_stack([(given * m).sum(axis=1), m]) for m in (truths, chances))
    return truths, chances


def print_checked(given: argparse.Namespace) -> None:
    """The coverage, and the width as a percentage of that of the checks' own Wilson interval."""
    heading = ["Task", "Accuracy covered", "Shares covered", "Width", "Widest"]
    print_row([*heading, *("ppi-python: covered", "Width") * given.peers])
    random, means, count = np.random.default_rng(0), [], given.checks
    for task in given.tasks:
        figures = []
        for model, target in fitted(task, given):
            if len(target) <= count:
                continue
            truths, chances = truths_and_chances(model, target)
            truth, ones, ours, peers = truths.mean(axis=0), np.ones(len(target)), [], []
            for draw in range(given.draws):
                rows = random.permutation(len(target))[:count]
                found = prediction_powered(
                    truths[rows], chances[rows], ones[rows], chances, ones, rows_predicted=len(ones)
                )
                _, low, high = np.transpose([[*vars(each).values()] for each in found])
                seen = truths[rows, 1:].mean(axis=0)
                alone = 2 * Z * np.sqrt(seen * (1 - seen) * count + Z**2 / 4) / (count + Z**2)
                covered, widths = (low <= truth) & (truth <= high), (high - low)[1:] / alone
                ours.append([covered[0], covered[1:].mean(), widths.mean(), widths.max()])
                if given.peers and draw < PEER_DRAWS:
                    low, high = ppi_intervals(truths[:, 1:], chances[:, 1:], rows)
                    covered = (low <= truth[1:]) & (truth[1:] <= high)
                    peers.append([covered.mean(), np.mean((high - low) / alone)])
            theirs = np.mean(peers, axis=0) if peers else []
            figures.append([*np.mean(ours, axis=0)[:3], np.max(ours, axis=0)[3], *theirs])
        means.append(100 * np.mean(figures, axis=0))
        means[-1][3] = 100 * np.max(figures, axis=0)[3]
        print_row([task, *means[-1]])
    print_row(["Mean", *np.mean(means, axis=0)])


def main() -> None:
    """Print a table."""
    parser = parser_of(__doc__)
    parser.add_argument("--checks", type=int)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--peers", action="store_true")
    parser.set_defaults(tasks=[task for task in TASKS if task != "clinc150"])
    given = parser.parse_args()
    (print_checked if given.checks else print_unchecked)(given)


if __name__ == "__main__":
    main()
