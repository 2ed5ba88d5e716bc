"""How well rows of no known class are told: `python benchmarks/unknown.py [TASK...]`.

For a set with several domains, each is left out in turn, with a quarter of the classes.
`--new-domain` leaves out no class, and counts the rows that are called unknown all the same.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from estimates import clinc, fitted, model_of, parser_of
from sets import Rows, print_row, splits
from sklearn.metrics import roc_auc_score

import afield

TASKS = ("clinc150", "banking30", "PACS", "OfficeCaltech10", "airline_tweets/1500")
NEW_DOMAINS = ("airline_tweets/1500", "PACS", "amazon:imdb", "amazon:sst2", "OfficeCaltech10")
COST = 0.007  # in accuracy on the rows that have a class


def with_unknown(task: str, given: argparse.Namespace) -> Iterator[tuple[afield.Classifier, Rows]]:
    """Models, and targets that hold classes which the models never saw."""
    if task == "clinc150":
        source, target = clinc()
        yield model_of(source, "clinc150-0", given), target
    elif task == "banking30":
        source, target = clinc(("banking", "credit_cards"))
        yield model_of(source.at_most(20, source.labels), task, given), target
    else:
        for number, (source, target) in enumerate(splits(task)):
            classes = np.random.default_rng(0).permutation(np.unique(source.labels))
            count = int(len(classes) / 4 + 0.5)
            left_out = np.roll(classes, -number * count)[:count]
            source = source[~np.isin(source.labels, left_out)]
            yield (
                model_of(source, f"{task}-{number}-open", given),
                target[target.inputs.sample(given.rows)],
            )


def print_detection(given: argparse.Namespace) -> None:
    """The AUROC of the plain confidence, and of `unknown` before and after `adapt`."""
    heading = ["Task", "Plain confidence", "Unknown", "After adapt", "Rejected", "True share"]
    print_row([*heading, "Estimated share", "Each target"])
    for task in given.tasks:
        figures = []
        for model, target in with_unknown(task, given):
            unknown = ~np.isin(target.labels, model.classes_)
            before = model.predict_details(target.inputs)
            after = model.adapt(target.inputs).predict_details(target.inputs)
            plain = max(
                roc_auc_score(unknown, -a.probabilities.max(axis=1)) for a in (before, after)
            )
            right = after.labels == target.labels
            limit = np.sort(after.unknown[right])[::-1][int(COST * (~unknown).sum())]
            areas = [roc_auc_score(unknown, answers.unknown) for answers in (before, after)]
            rejected = np.mean(after.unknown[unknown] > limit)
            figures.append([plain, *areas, rejected, unknown.mean(), after.unknown.mean()])
        each = " ".join(f"{100 * row[2]:.1f}" for row in figures)
        print_row([task, *100 * np.mean(figures, axis=0), each])


def print_new_domain(given: argparse.Namespace) -> None:
    """The percentage of rows whose `unknown` is over 0.5."""
    print_row(["Task", "Mean", "Worst target", "After adapt", "Worst target"])
    for task in given.tasks:
        flagged = 100 * np.array(
            [
                [
                    np.mean(each.predict_details(target.inputs).unknown > 0.5)
                    for each in (model, model.adapt(target.inputs))
                ]
                for model, target in fitted(task, given)
            ]
        )
        print_row([task, *np.column_stack([flagged.mean(axis=0), flagged.max(axis=0)]).ravel()])


def main() -> None:
    """Print a table."""
    parser = parser_of(__doc__)
    parser.add_argument("--new-domain", action="store_true")
    given = parser.parse_args()
    if given.tasks is parser.get_default("tasks"):
        given.tasks = NEW_DOMAINS if given.new_domain else TASKS
    (print_new_domain if given.new_domain else print_detection)(given)


if __name__ == "__main__":
    main()
