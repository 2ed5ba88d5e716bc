"""What labels of a new domain gain: `python benchmarks/teaching.py labels pheme PACS --peer`.

The other modes are `new-class TASK`, `names TASK` and `speed TASK`.
"""

import argparse
import logging
import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from accuracy import published_split, runs
from sets import Rows, print_row, read, score, splits

import afield
from afield.io.inputs import Inputs

BUDGETS = (20, 60, 200)
ROUNDS = (10, 10, 20, 20, 35, 35, 35, 35)
COLUMNS = [f"{way} {budget}" for way in ("chosen", "random") for budget in BUDGETS]
COLUMNS += ["chosen 60, noisy", "random 60, noisy", "60 mistakes"]
PEER_COLUMNS = [f"refit {budget}" for budget in BUDGETS]
MAX_TARGET_ROWS = 3000


def fitted(source: Rows, encoder: str) -> afield.Classifier:
    """The default model."""
    return afield.Classifier(encoder).fit(source.inputs, source.labels, source.domains)


def in_memory(model: afield.Classifier, inputs: Inputs) -> tuple[afield.Classifier, Inputs]:
    """The final stage and these rows' features, so that hundreds of rounds are quick."""
    twin, rows = model.model_.in_memory(inputs)
    return model.with_model(twin), rows


def only(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """These rows' labels, and None for the rest."""
    return np.where(np.isin(np.arange(len(labels)), rows), labels.astype(object), None)


def taught(
    plain: afield.Classifier, pool: Inputs, labels: np.ndarray, seed: int
) -> Iterator[tuple[str, afield.Classifier]]:
    """The model after each way of spending each budget on the pool."""
    random = np.random.default_rng(seed)
    wrong = [random.choice(plain.classes_[plain.classes_ != label]) for label in labels]
    noisy = np.where(random.random(len(labels)) < 0.1, wrong, labels)
    order = random.permutation(len(labels))
    for given, suffix, rounds in ((labels, "", ROUNDS), (noisy, ", noisy", ROUNDS[:4])):
        local = plain
        for count, spent in zip(rounds, np.cumsum(rounds), strict=True):
            local = local.adapt(pool, only(given, local.suggest(pool, count)))
            if f"chosen {spent}{suffix}" in COLUMNS:
                yield f"chosen {spent}{suffix}", local
                yield f"random {spent}{suffix}", plain.adapt(pool, only(given, order[:spent]))
    mistakes = order[plain.predict(pool[order]) != labels[order]]
    yield "60 mistakes", plain.adapt(pool, only(labels, mistakes[:60]))


def refitted(
    source: np.ndarray, source_labels: np.ndarray, pool: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[str, object]]:
    """The usual way: logistic regression on the source and the labels, with margin sampling."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(source)
    source, points = scaler.transform(source), scaler.transform(pool)
    regression = LogisticRegression(C=0.01, class_weight="balanced", warm_start=True, tol=1e-3)
    regression.fit(source, source_labels)
    rows = np.zeros(0, int)
    for count in ROUNDS:
        margins = np.diff(np.sort(regression.predict_proba(points))[:, -2:])[:, 0]
        margins[rows] = np.inf
        rows = np.append(rows, np.argsort(margins)[:count])
        weights = np.append(np.ones(len(source)), np.full(len(rows), 5.0))
        regression.fit(
            np.vstack([source, points[rows]]), np.append(source_labels, labels[rows]), weights
        )
        if len(rows) in BUDGETS:
            yield f"refit {len(rows)}", make_pipeline(scaler, regression)


def label_gains(task: str, encoder: str, peer: bool) -> dict[str, list[float]]:
    """Macro-F1 over the label-free correction. Each third of a target is scored, never labelled."""
    gains = defaultdict(list)
    for source, target in splits(task):
        target = target[np.random.default_rng(0).permutation(len(target))[:MAX_TARGET_ROWS]]
        full = fitted(source, encoder)
        model, rows = in_memory(full, target.inputs)
        known = full.model_.head_inputs(source.inputs) if peer else None
        for third in range(3):
            test = np.arange(len(target)) % 3 == third
            pool, labels, truth = rows[~test], target.labels[~test], target.labels[test]
            plain = model.adapt(pool)
            before = score(truth, plain.predict(rows[test]))
            for column, local in taught(plain, pool, labels, third):
                gains[column].append(score(truth, local.predict(rows[test])) - before)
            for column, rival in refitted(known, source.labels, pool.items, labels) if peer else ():
                gains[column].append(score(truth, rival.predict(rows[test].items)) - before)
    return gains


def new_class(task: str, encoder: str) -> list[float]:
    """The recall of a class that the source lacks, from five examples, and what others lose."""
    results = []
    for turn, (source, target) in enumerate(runs(task, within=False, shots=None)):
        classes = np.unique(source.labels)
        many = len(classes) > 20
        for missing in [classes[3::10]] if many else classes[turn::4, None]:
            model = fitted(source[~np.isin(source.labels, missing)], encoder)
            model, rows = in_memory(model, target.inputs)
            plain, old = model.adapt(rows), ~np.isin(target.labels, missing)
            before = plain.score(rows[old], target.labels[old])
            for seed, label in enumerate(np.repeat(missing, 1 if many else 5)):
                own = np.flatnonzero(target.labels == label)
                own = np.random.default_rng(seed).permutation(own)
                local = plain.adapt(rows, only(target.labels, own[:5]))
                recall = np.mean(local.predict(rows[own[5:]]) == label)
                results.append((recall, before - local.score(rows[old], target.labels[old])))
    return list(100 * np.mean(results, axis=0))


def names(task: str, encoder: str) -> list[float]:
    """Accuracy from the classes' names alone, before and after `adapt`; then mean confidence."""
    target = published_split(task, "test") if task == "clinc150" else read(task)
    classes = np.unique(target.labels)
    model = afield.Classifier(encoder).fit([name.replace("_", " ") for name in classes], classes)
    answers = [each.predict_details(target.inputs) for each in (model, model.adapt(target.inputs))]
    scores = [score(target.labels, each.labels, accuracy=True) for each in answers]
    return [*scores, 100 * float(answers[1].confidence.mean())]


def speed(task: str, encoder: str) -> list[int]:
    """Milliseconds to learn from 200 labels among 10,000 rows in memory, and to suggest 10 more."""
    rows = read(task)
    rows = rows[np.random.default_rng(0).permutation(len(rows))]
    model, pool = in_memory(fitted(rows[-2000:], encoder), rows.inputs[:10_000])
    plain, labels = model.adapt(pool), only(rows.labels[:10_000], np.arange(200))
    times = []
    for _ in range(5):
        start = time.perf_counter()
        local = plain.adapt(pool, labels)
        learnt = time.perf_counter()
        local.suggest(pool, 10)
        times.append((learnt - start, time.perf_counter() - learnt))
    return [round(1000 * seconds) for seconds in np.median(times, axis=0)]


MODES = {
    "new-class": (new_class, ["Recall", "Others lose"]),
    "names": (names, ["Names alone", "Adapted", "Confidence"]),
    "speed": (speed, ["adapt", "suggest"]),
}


def main() -> None:
    """Print a row for each task."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["labels", *MODES])
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--encoder", default="auto")
    parser.add_argument("--peer", action="store_true", help="also refit a logistic regression")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    columns = MODES[given.mode][1] if given.mode in MODES else COLUMNS + PEER_COLUMNS * given.peer
    print_row(["Task", *columns])
    for task in given.tasks:
        if given.mode in MODES:
            print_row([task, *MODES[given.mode][0](task, given.encoder)])
        else:
            gains = label_gains(task, given.encoder, given.peer)
            print_row([task, *(np.mean(gains[column]) for column in columns)])


if __name__ == "__main__":
    main()
