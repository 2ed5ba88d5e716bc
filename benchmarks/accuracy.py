"""Scores on new domains: `python benchmarks/accuracy.py amazon mnli:sick [--baselines]`."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
from sets import DATA, Rows, print_row, read, score, splits

import afield
from afield.encoders.choice import SEARCHED, EncoderOptions, open_encoder
from afield.encoders.readout import Tap, depth_of
from afield.encoders.runtime import EncodedReading
from afield.heads.duplicates import duplicate_groups
from afield.io.inputs import as_inputs

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SAMPLES = 5


def published_split(name: str, split: str) -> Rows:
    """One split of a set that has one domain. CLINC150's out-of-scope rows are left out."""
    data = afield.read(DATA / "text" / f"{name}.parquet", split=split)
    rows = Rows(as_inputs(data.inputs), data.labels, data.domains)
    return rows[rows.labels != "oos"] if name == "clinc150" else rows


def runs(task: str, *, within: bool, shots: int | None) -> Iterator[tuple[Rows, Rows]]:
    """Source and target. `within`, they are halves of one domain, with no copy in both."""
    if task in ("clinc150", "goemotions"):
        pairs = [(published_split(task, "train"), published_split(task, "test"))]
    elif within:
        rows = read(task)
        domains = (rows[rows.domains == name] for name in np.unique(rows.domains))
        halves = ((own, duplicate_groups(own.inputs) % 2 == 0) for own in domains)
        pairs = [(own[half], own[~half]) for own, half in halves]
    else:
        pairs = list(splits(task))
    if shots is None:
        yield from pairs
        return
    for seed in range(SAMPLES):
        source, target = pairs[seed % len(pairs)]
        shuffled = source[np.random.default_rng(seed).permutation(len(source))]
        yield shuffled.at_most(shots, shuffled.labels), target


def calibration_error(answers: Any, labels: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten equal groups of rows, in points."""
    gaps = answers.confidence - (answers.labels == labels)
    groups = np.array_split(gaps[np.argsort(answers.confidence)], 10)
    return 100 * float(np.mean([abs(group.mean()) for group in groups]))


def default_scores(model: afield.Classifier, target: Rows, *, accuracy: bool) -> dict[str, float]:
    """Without and with the correction."""
    plain, local = (m.predict_details(target.inputs) for m in (model, model.adapt(target.inputs)))
    return {
        "Expected": 100 * (model.expected_score_ or np.nan),
        "No correction": score(target.labels, plain.labels, accuracy=accuracy),
        "Default": score(target.labels, local.labels, accuracy=accuracy),
        "Calibration error": calibration_error(local, target.labels),
    }


def multilabel_scores(model: afield.Classifier, target: Rows) -> dict[str, float]:
    """Macro-F1, and how many labels are given for each 100 true ones."""
    from sklearn.metrics import f1_score

    truth = np.array([[name in row for name in model.classes_] for row in target.labels])
    plain, local = (
        m.predict_details(target.inputs).indicators for m in (model, model.adapt(target.inputs))
    )
    return {
        "Expected": 100 * (model.expected_score_ or np.nan),
        "No correction": 100 * f1_score(truth, plain, average="macro"),
        "Default": 100 * f1_score(truth, local, average="macro"),
        "Labels for 100 true": 100 * local.sum() / truth.sum(),
    }


def exit_scores(model: afield.Classifier, target: Rows) -> dict[str, float]:
    """The layers that an adapted model runs for a row, and what its exits lose, in points."""
    local = model.adapt(target.inputs).model_
    assert local.adaptation is not None
    depths = [0] + [depth_of(stage.readout) for stage in local.adaptation.stages]
    with patch.object(
        EncodedReading, "read", autospec=True, side_effect=EncodedReading.read
    ) as reads:
        fast = local.predict(target.inputs)
    reached = np.zeros(len(depths) - 1)
    for _, readout, rows in (call.args for call in reads.call_args_list):
        reached[depths.index(depth_of(readout)) - 1] += len(rows) / len(target)
    no_exits = replace(local.adaptation, stages=(local.final,), ngram_exit=None)
    full = replace(local, adaptation=no_exits).predict(target.inputs)
    lost = (full.labels == target.labels) * 100.0 - (fast.labels == target.labels) * 100.0
    return {
        "Depth": float(depths[-1]),
        "Mean layers": float(reached @ np.diff(depths)),
        "N-gram exit, %": 100 * (1 - reached[0]),
        "F1 lost": score(target.labels, full.labels) - score(target.labels, fast.labels),
        "Most recall lost": max(lost[target.labels == name].mean() for name in set(target.labels)),
        "Calibration error": calibration_error(fast, target.labels),
        "Without exits": calibration_error(full, target.labels),
    }


def baseline_scores(source: Rows, target: Rows, *, accuracy: bool) -> dict[str, float]:
    """Class-balanced logistic regression, with its penalty tuned on held-out source rows."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, GroupKFold
    from sklearn.preprocessing import normalize

    def texts(rows: Rows) -> list[str]:
        return [item if isinstance(item, str) else " ".join(item) for item in rows.inputs.items]

    tfidf = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(texts(source))
    options, last = EncoderOptions(MINILM, "last:mean", exact=True), Tap(6, "mean")
    minilm = open_encoder(source.inputs.kind, [], options, SEARCHED)
    vectorizers = {
        "TF-IDF": lambda rows: tfidf.transform(texts(rows)),
        "MiniLM": lambda rows: normalize(minilm.encode(rows.inputs, (last,))[last]),
    }
    by_domain = len(set(source.domains)) >= 3
    folds = list(GroupKFold(3).split(source.labels, groups=source.domains)) if by_domain else 3
    regression = LogisticRegression(class_weight="balanced", max_iter=300)
    scores = {}
    for name, vectorize in vectorizers.items():
        search = GridSearchCV(regression, {"C": [0.3, 3, 30, 300]}, scoring="f1_macro", cv=folds)
        predicted = search.fit(vectorize(source), source.labels).predict(vectorize(target))
        scores[name] = score(target.labels, predicted, accuracy=accuracy)
    return scores


def main() -> None:
    """Print a row for each task: the means over its targets, and each target's readout."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--encoder", default="auto")
    parser.add_argument("--shots", type=int, help=f"source rows a class, in {SAMPLES} samples")
    parser.add_argument("--within", action="store_true", help="train and test in one domain")
    parser.add_argument("--baselines", action="store_true", help="add TF-IDF and MiniLM")
    parser.add_argument("--exits", action="store_true", help="add what early exits save and lose")
    given, header = parser.parse_args(), []
    for task in given.tasks:
        rows, readouts = [], []
        for source, target in runs(task, within=given.within, shots=given.shots):
            model = afield.Classifier(given.encoder)
            model.fit(source.inputs, source.labels, source.domains)
            accuracy = target.inputs.kind == "image" or task == "clinc150"
            if model.model_.label_space.multi_label:
                row = multilabel_scores(model, target)
            else:
                row = default_scores(model, target, accuracy=accuracy)
            if given.baselines:
                row |= baseline_scores(source, target, accuracy=accuracy)
            if given.exits:
                row |= {f"Exits: {k}": v for k, v in exit_scores(model, target).items()}
            rows.append(row)
            readouts.append(model.readout_)
        if header != (header := ["Task", *rows[0], "Targets", "Readouts"]):
            print_row(header)
        means = (f"{np.mean([row[name] for row in rows]):.2f}" for name in rows[0])
        print_row(
            [task, *means, " ".join(f"{row['Default']:.1f}" for row in rows), " ".join(readouts)]
        )


if __name__ == "__main__":
    main()
