"""Methods and test-time corrections on cached features: `python benchmarks/methods.py --help`."""

import argparse
from statistics import mean, stdev

import numpy as np
from sets import DINO, E5, ROBERTA, print_row, read, score

import afield
from afield.encoders.readout import joined
from afield.methods.registry import METHODS
from afield.research.evaluation.results import seed_means

SEEDS = 3
SETS = {
    "amazon": (afield.Classifier(ROBERTA, "co4s"), "macro_f1"),
    "PACS": (afield.Classifier(DINO, readout="last:first"), "accuracy"),
}
CORRECTIONS = ("none", "mean", "t3a", "lame", "em", "safe")
SKEW = 0.2  # the share of its rows that the rarest class keeps


def features_of(name: str, classifier: afield.Classifier) -> afield.Dataset:
    """The set as this classifier's encoder reads it."""
    rows = read(name)
    few = rows.at_most(8, rows.labels)
    model = classifier.fit(few.inputs, few.labels).model_
    readout = model.final.readout
    features = joined(model.features(rows.inputs, readout), readout)
    return afield.Dataset(features, rows.labels, rows.domains)


def compare_methods(methods: list[str], sets: list[str]) -> None:
    """Each with its own correction, and with `safe`."""
    data = {name: features_of(name, SETS[name][0]) for name in sets}
    print_row(["Method", *(f"{name}{part}" for name in sets for part in ("", ", safe"))])
    for method in methods:
        cells = []
        for name in sets:
            found = afield.evaluate(data[name], "lodo", method, SEEDS, corrections=["auto", "safe"])
            for correction in ("auto", "safe"):
                own = [result for result in found.results if result.correction == correction]
                means = seed_means(own, SETS[name][1])
                cells.append(f"{mean(means):.1f} ± {stdev(means):.1f}")
        print_row([f"`{method}`", *cells])


def skewed(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The classes, in a random order, keep from all of their rows down to `SKEW`."""
    classes, codes = np.unique(labels, return_inverse=True)
    shares = random.permutation(np.geomspace(1, SKEW, len(classes)))
    return np.flatnonzero(random.random(len(labels)) < shares[codes])


def compare_corrections() -> None:
    """On ERM's head, with each domain left out in turn: as it is, and skewed twice."""
    print_row(["Set", "Target", *CORRECTIONS])
    texts, images = afield.Classifier(E5, readout="8:mean"), SETS["PACS"][0]
    for name in ("amazon", "airline_tweets", "pheme", "PACS"):
        data = features_of(f"{name}/1000", images if name == "PACS" else texts)
        random, scores = np.random.default_rng(0), {"natural": [], "skewed": []}
        for domain in np.unique(data.domains):
            own, columns = data.domains == domain, (data.inputs, data.labels, data.domains)
            model = afield.Classifier(method="erm").fit(*(column[~own] for column in columns))
            for kind in ("natural", "skewed", "skewed"):
                rows = np.flatnonzero(own)
                rows = rows[skewed(data.labels[rows], random)] if kind == "skewed" else rows
                inputs, labels = data.inputs[rows], data.labels[rows]
                adapted = (model.set_params(correction=each).adapt(inputs) for each in CORRECTIONS)
                scores[kind].append([score(labels, each.predict(inputs)) for each in adapted])
        for kind, found in scores.items():
            print_row([name, kind, *np.mean(found, axis=0)])


def main() -> None:
    """PDA needs texts, so it is not among the methods."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=[name for name in METHODS if name != "pda"])
    parser.add_argument("--set", action="append", choices=SETS, help="only this data set")
    parser.add_argument("--corrections", action="store_true", help="compare corrections instead")
    given = parser.parse_args()
    if given.corrections:
        compare_corrections()
    else:
        compare_methods(given.methods, given.set or list(SETS))


if __name__ == "__main__":
    main()
