"""The expected accuracy against the truth: `python benchmarks/estimates.py [TASK...]`.

A task is as in `sets.splits`, `clinc150` or `goemotions`. `--unrelated` judges data of another
kind instead. The other benchmarks of docs/trust.md take their models and options from here.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image
from sets import DATA, Rows, print_row, read, splits

import afield
from afield.io.inputs import as_inputs

TASKS = (
    *("amazon", "amazon:sst2", "pheme", "airline_tweets/1500", "mnli/1000:sick", "PACS"),
    *("clinc150", "OfficeCaltech10", "amazon:imdb"),
)
SIGNS = (
    "distance",
    "subspace_ratio",
    "logit_variance_ratio",
    "confidence_ratio",
    "mean_confidence",
)


def parser_of(description: str) -> argparse.ArgumentParser:
    """With the options that these benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--models", type=Path, help="a folder that keeps the fitted models")
    parser.add_argument("--rows", type=int, default=2000, help="the most rows of a target")
    parser.add_argument("--shots", type=int, help="source examples a class")
    parser.add_argument("--one-source", action="store_true", help="train on a single domain")
    return parser


def clinc(topics: tuple[str, ...] = ()) -> tuple[Rows, Rows]:
    """CLINC150's training rows without those out of scope, and its test rows with them."""
    table = pl.read_parquet(DATA / "text" / "clinc150.parquet")
    table = table.filter(pl.col("topic").is_in([*topics, "oos"])) if topics else table
    rows = Rows(as_inputs(table["text"]), table["label"].to_numpy(), table["domain"].to_numpy())
    split = table["split"].to_numpy()
    return rows[(split == "train") & (rows.labels != "oos")], rows[split == "test"]


def emotions() -> tuple[Rows, Rows]:
    """10,000 of GoEmotions' training rows and its test rows, which have several labels each."""
    source, target = (
        afield.read(DATA / "text" / "goemotions.parquet", split=split)
        for split in ("train", "test")
    )
    source, target = (Rows(as_inputs(d.inputs), d.labels, d.domains) for d in (source, target))
    return source[:10_000], target


def truths_of(model: afield.Classifier, rows: Rows) -> np.ndarray:
    """Whether each row has each of the model's classes."""
    return model.model_.label_space.indicators(rows.labels)[0]


def model_of(source: Rows, name: str, given: argparse.Namespace) -> afield.Classifier:
    """It is kept in `--models`, and so fitted only once."""
    folder = given.models and given.models / name.replace("/", "_")
    if folder and folder.exists():
        return afield.load(folder)
    model = afield.Classifier().fit(source.inputs, source.labels, source.domains)
    if folder:
        model.save(folder)
    return model


def fitted(task: str, given: argparse.Namespace) -> Iterator[tuple[afield.Classifier, Rows]]:
    """Each split's model, and the distinct rows of its target in a random order."""
    own = {"clinc150": clinc, "goemotions": emotions}.get(task)
    for number, (source, target) in enumerate([own()] if own else splits(task)):
        if given.one_source:
            names = np.unique(source.domains)
            source = source[source.domains == names[number % len(names)]]
        source = source.at_most(given.shots, source.labels)
        name = f"{task.partition(':')[0]}-{'all' if ':' in task else number}"
        name += f"-{given.shots}" * bool(given.shots) + "-one" * given.one_source
        yield model_of(source, name, given), target[target.inputs.sample(given.rows)]


def skewed(target: Rows, share: float, number: int) -> Rows:
    """Up to 1,000 rows, with this share of one of the two largest classes."""
    large = target.labels == Counter(target.labels).most_common(2)[number % 2][0]
    most = np.flatnonzero(large)[: round(1000 * share)]
    rest = np.flatnonzero(~large)[: round(len(most) * (1 - share) / share)]
    return target[np.sort(np.concatenate([most, rest]))]


def print_estimates(given: argparse.Namespace) -> None:
    """A row for each task's natural targets, one for each form of target, and the verdicts."""
    forms, verdicts = defaultdict(list), defaultdict(list)

    def print_group(name: str, figures: list[list[float]]) -> None:
        held, *means = np.mean(figures, axis=0)
        print_row([name, f"{round(held * len(figures))} of {len(figures)}", *100 * np.array(means)])

    print_row(["Targets", "In range", "True", "Expected", "Error", "Half width", "Source's error"])
    for task in given.tasks:
        first = len(forms["Natural"])
        for number, (model, target) in enumerate(fitted(task, given)):
            for form, rows in {
                "Natural": target,
                "80% one class": skewed(target, 0.8, number),
                "50 rows": target[:50],
            }.items():
                found = afield.diagnose(model, rows.inputs)
                truth = float(np.mean(found.model.predict(rows.inputs) == rows.labels))
                expected, low, high = vars(found.accuracy).values()
                errors = (
                    abs(expected - truth),
                    (high - low) / 2,
                    abs(found.baseline.accuracy - truth),
                )
                forms[form].append([low <= truth <= high, truth, expected, *errors])
                verdicts["unrelated" if found.verdict.unrelated else found.verdict.level] += [truth]
        print_group(task, forms["Natural"][first:])
    for form, figures in forms.items():
        print_group(form, figures)
    print_row(["Verdict", "Targets", "Least true", "Mean true", "Most true"])
    for verdict, truths in sorted(verdicts.items()):
        print_row([verdict, len(truths), *(100 * f(truths) for f in (np.min, np.mean, np.max))])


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
        "mnli/1000:sick": ("tweet pairs", "rumour pairs"),
        "amazon:sst2": ("tweets", "rumours", "bank questions", "French news"),
        "banking77": ("tweets", "rumours"),
        "pheme": ("tweets", "bank questions"),
        "PACS": ("noise", "office photos"),
        "OfficeCaltech10": ("noise", "PACS"),
    }.items():
        model, _ = next(fitted(task, given))
        for name in names:
            found = afield.diagnose(model, data[name])
            signs = (f"{getattr(found.ood, sign):.2f}" for sign in SIGNS)
            print_row([task.partition(":")[0], name, found.verdict.level, *signs])


def main() -> None:
    """Print the tables."""
    parser = parser_of(__doc__)
    parser.add_argument("--unrelated", action="store_true")
    given = parser.parse_args()
    (print_unrelated if given.unrelated else print_estimates)(given)


if __name__ == "__main__":
    main()
