"""Scores on new domains: `python benchmarks/accuracy.py amazon mnli:sick --encoder E`."""

import argparse

import numpy as np
from sets import Rows, print_row, score, splits

import afield


def calibration_error(model: afield.Classifier, target: Rows) -> float:
    """The mean gap between confidence and accuracy, over ten equal groups of rows, in points."""
    probabilities = model.predict_proba(target.inputs)
    confidence = probabilities.max(axis=1)
    gaps = confidence - (model.classes_[probabilities.argmax(axis=1)] == target.labels)
    groups = np.array_split(gaps[np.argsort(confidence)], 10)
    return 100 * float(np.mean([abs(group.mean()) for group in groups]))


def main() -> None:
    """Print a row for each task."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--encoder", default="auto")
    parser.add_argument("--shots", type=int, help="source examples a class")
    given = parser.parse_args()
    print_row(["Task", "Expected", "None", "Default", "Calibration error", "Targets", "Readouts"])
    for task in given.tasks:
        rows, readouts = [], []
        for source, target in splits(task):
            source = source.at_most(given.shots, source.labels)
            model = afield.Classifier(given.encoder)
            model.fit(source.inputs, source.labels, source.domains)
            local, images = model.adapt(target.inputs), target.inputs.kind == "image"
            scores = [
                score(target.labels, m.predict(target.inputs), accuracy=images)
                for m in (model, local)
            ]
            rows.append([100 * model.expected_score_, *scores, calibration_error(local, target)])
            readouts.append(model.readout_)
        each = " ".join(f"{row[2]:.1f}" for row in rows)
        print_row([task, *np.mean(rows, axis=0), each, " ".join(readouts)])


if __name__ == "__main__":
    main()
