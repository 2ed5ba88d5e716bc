"""The report's estimates against the truth: `python benchmarks/estimates.py [TASK...]`.

A task is as in `sets.splits`, with `@ENCODER` if not the default. `--unrelated` judges data of
another kind instead, and `--labelling` measures what the rows to label teach.
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from sets import Rows, print_row, read, splits

import afield
from afield.report.estimate import REACH, Estimate, Evidence

TASKS = (
    *("amazon", "amazon:sst2", "amazon:imdb", "pheme", "airline_tweets", "news_languages"),
    *("banking77", "mnli", "mnli:sick", "mnli:snli/1500", "PACS", "OfficeCaltech10"),
    "PACS@timm/resnet50.a1_in1k",
)
ROWS = 2000
REACHES = np.arange(10, 101) / 100
COVERAGE = 0.9
SIGNS = ("distance", "directions", "spread", "sureness", "confidence")


@dataclass(frozen=True)
class Case:
    """What the report said of one target, and what was true."""

    task: str
    form: str
    evidence: Evidence
    verdict: str
    truth: float
    source: float  # the accuracy on held-out source rows
    share_error: float  # of `class_shares_`, in total variation

    @property
    def family(self) -> str:
        """Tasks that train on the same set are left out together."""
        return self.task.partition("@")[0].partition(":")[0]


def fitted(task: str, given: argparse.Namespace) -> Iterator[tuple[afield.Classifier, Rows]]:
    """Each split's model and target. A model is kept in `--models`, and fitted only once."""
    sets, _, encoder = task.partition("@")
    for number, (source, target) in enumerate(splits(sets)):
        if given.one_source:
            names = np.unique(source.domains)
            source = source[source.domains == names[number % len(names)]]
        source = source.at_most(given.shots, source.labels)
        name = f"{sets.partition(':')[0]}{encoder and '@' + encoder}".replace("/", "_")
        name += f"-{'all' if ':' in sets else number}"
        name += f"-{given.shots}" * bool(given.shots) + "-one" * given.one_source
        folder = given.models and given.models / name
        if folder and folder.exists():
            model = afield.load(folder)
        else:
            model = afield.Classifier(encoder or "auto")
            model.fit(source.inputs, source.labels, source.domains)
            if folder:
                model.save(folder)
        yield model, target[target.inputs.sample(given.rows, copies=True)]


def forms(target: Rows, number: int) -> dict[str, Rows]:
    """The target as it is, with 80% and with 100% of one of its largest classes, and 50 rows."""
    order = np.random.default_rng(0).permutation(len(target))
    large = target.labels[order] == Counter(target.labels).most_common(2)[number % 2][0]
    most = order[large][:400]
    skewed = np.concatenate([most, order[~large][: len(most) // 4]])
    return {
        "Natural": target,
        "80% one class": target[skewed],
        "One class": target[order[large][:200]],
        "50 rows": target[order[:50]],
    }


def cases_of(task: str, given: argparse.Namespace) -> Iterator[Case]:
    """Diagnose each form of each target."""
    for number, (model, target) in enumerate(fitted(task, given)):
        for form, rows in forms(target, number).items():
            found = afield.diagnose(model, rows.inputs, rows.labels)
            true = Counter(rows.labels.tolist())
            shares = found.class_shares.items()
            share_error = sum(abs(share - true[label] / len(rows)) for label, share in shares) / 2
            verdict = "unrelated" if found.verdict.unrelated else found.verdict.level
            truth, source = found.measured.accuracy, found.baseline.accuracy
            yield Case(task, form, found.evidence, verdict, truth, source, share_error)


def fit_reach(cases: list[Case]) -> float:
    """The narrowest range that holds enough truths."""

    def holds(reach: float) -> bool:
        return np.mean([covers(case.evidence.estimate(reach), case) for case in cases]) >= COVERAGE

    return next(filter(holds, REACHES), REACHES[-1])


def covers(estimate: Estimate, case: Case) -> bool:
    """Whether the range holds the truth."""
    return estimate.low <= case.truth <= estimate.high


def print_group(name: str, judged: list[tuple[Case, Estimate]]) -> None:
    """A row of means, in points."""
    figures = [
        (
            case.truth,
            estimate.expected,
            abs(estimate.expected - case.truth),
            (estimate.high - estimate.low) / 2,
            abs(case.source - case.truth),
            case.share_error,
        )
        for case, estimate in judged
    ]
    held = sum(covers(estimate, case) for case, estimate in judged)
    print_row([name, f"{held} of {len(judged)}", *100 * np.mean(figures, axis=0)])


def print_estimates(cases: list[Case], refit: bool) -> None:
    """With `refit`, each family is judged with the reach that the other families set."""
    families = {case.family for case in cases}
    reaches = {
        family: fit_reach([case for case in cases if case.family != family]) if refit else REACH
        for family in families
    }
    judged = [(case, case.evidence.estimate(reaches[case.family])) for case in cases]
    heading = ["Targets", "In range", "True", "Expected", "Error", "Half width"]
    print_row([*heading, "Source score's error", "Shares' error"])
    natural = [pair for pair in judged if pair[0].form == "Natural"]
    for task, group in itertools.groupby(natural, lambda pair: pair[0].task):
        print_group(task, list(group))
    for form in dict.fromkeys(case.form for case in cases):
        print_group(form, [pair for pair in judged if pair[0].form == form])
    print_row(["Verdict", "Targets", "Least true", "Mean true", "Most true"])
    for verdict in sorted({case.verdict for case in cases}):
        truths = 100 * np.array([case.truth for case in cases if case.verdict == verdict])
        print_row([verdict, len(truths), truths.min(), truths.mean(), truths.max()])
    if refit:
        print(f"The reach, fitted on every set: {fit_reach(cases)}")


def print_labelling(given: argparse.Namespace) -> None:
    """The accuracy that a few labels add to the correction, on the rows that got no label."""
    print_row(["Task", "Chosen rows", "Random rows"])
    by_task = []
    for task in given.tasks:
        gains = []
        for model, target in fitted(task, given):
            found, every = afield.diagnose(model, target.inputs), np.arange(len(target))
            chosen = np.isin(every, [row.index for row in found.to_label])
            drawn = np.random.default_rng(0).permutation(chosen)
            rest = target[~chosen & ~drawn]
            taught = [
                model.adapt(target.inputs, np.where(known, target.labels, None))
                for known in (chosen, drawn)
            ]
            unaided, *scores = (m.score(rest.inputs, rest.labels) for m in (found.model, *taught))
            gains.append(100 * (np.array(scores) - unaided))
        by_task.append(np.mean(gains, axis=0))
        print_row([task, *by_task[-1]])
    print_row(["Mean", *np.mean(by_task, axis=0)])


def print_unrelated(given: argparse.Namespace) -> None:
    """The verdicts on data that a model was not made for."""

    def some(rows: Rows, count: int = 200) -> list:
        return list(rows.inputs[rows.inputs.sample(count)].items)

    tweets, rumours, news = (
        some(read("airline_tweets")),
        some(read("pheme")),
        read("news_languages"),
    )
    pixels = np.random.default_rng(0).integers(0, 256, (40, 224, 224, 3), dtype=np.uint8)
    data = {
        "tweet pairs": list(zip(tweets[:100], tweets[100:], strict=True)),
        "rumour pairs": list(zip(rumours[:60], rumours[60:120], strict=True)),
        "tweets": tweets,
        "rumours": rumours,
        "bank questions": some(read("banking77")),
        "French news": list(news[news.domains == "fra"].inputs.items[:60]),
        "noise": [Image.fromarray(image) for image in pixels],
        "office photos": some(read("OfficeCaltech10")),
        "PACS": some(read("PACS")),
    }
    print_row(["Model", "Data", "Verdict", *SIGNS])
    for task, names in {
        "mnli:sick": ("tweet pairs", "rumour pairs"),
        "amazon:sst2": ("tweets", "rumours", "bank questions", "French news"),
        "banking77": ("tweets", "rumours"),
        "pheme": ("tweets", "bank questions"),
        "PACS": ("noise", "office photos"),
        "OfficeCaltech10": ("noise", "PACS"),
    }.items():
        model, _ = next(fitted(task, given))
        for name in names:
            found = afield.diagnose(model, data[name])
            signs = (f"{getattr(found.likeness, sign):.2f}" for sign in SIGNS)
            print_row([task.partition(":")[0], name, found.verdict.level, *signs])


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--models", type=Path, help="a folder that keeps the fitted models")
    parser.add_argument("--rows", type=int, default=ROWS, help="the most rows of a target")
    parser.add_argument("--shots", type=int, help="source examples a class")
    parser.add_argument("--one-source", action="store_true", help="train on a single domain")
    parser.add_argument("--refit", action="store_true", help="leave each set out of the reach")
    parser.add_argument("--unrelated", action="store_true")
    parser.add_argument("--labelling", action="store_true")
    given = parser.parse_args()
    if given.unrelated:
        print_unrelated(given)
    elif given.labelling:
        print_labelling(given)
    else:
        cases = [case for task in given.tasks for case in cases_of(task, given)]
        print_estimates(cases, given.refit)


if __name__ == "__main__":
    main()
