"""What corrections gain over none: `python benchmarks/corrections.py amazon PACS --peers`."""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from accuracy import runs
from sets import print_row, score
from teaching import MAX_TARGET_ROWS, fitted, in_memory

import afield
from afield.io.inputs import Inputs

KINDS = ["natural", "70/30", "90/10", "one class", "10 rows", "50 rows"]
EXTRAS = ["mean shift", "known balance"]
STREAMS = ["stream", "sorted stream"]
PEERS = ["safe", "EMQ", "CORAL"]


def targets(labels: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Row numbers for each kind of target. Up to three classes take turns to dominate."""
    random = np.random.default_rng(0)
    yield "natural", np.arange(len(labels))
    for label in random.permutation(np.unique(labels))[:3]:
        own, rest = (
            random.permutation(np.flatnonzero(r)) for r in (labels == label, labels != label)
        )
        for kind, share in (("70/30", 0.7), ("90/10", 0.9)):
            size = min(len(own) / share, len(rest) / (1 - share), 1000)
            yield kind, np.append(own[: round(size * share)], rest[: round(size * (1 - share))])
        yield "one class", own[:1000]
    for kind, size, repeats in (("10 rows", 10, 20), ("50 rows", 50, 8)):
        for _ in range(repeats):
            yield kind, random.choice(len(labels), size, replace=False)


def gains(
    model: afield.Classifier,
    inputs: Inputs,
    labels: np.ndarray,
    source: tuple[np.ndarray, np.ndarray] | None,
    *,
    images: bool,
    streams: bool,
) -> Iterator[tuple[str, float]]:
    """Each column's gain over no correction, once for every target of its kind.

    With the source's features and labels, the peers are scored too.
    """
    plain, everything = model.predict(inputs), slice(None)

    def gain(
        found: np.ndarray, rows: np.ndarray | slice = everything, accuracy: bool = False
    ) -> float:
        after, before = (
            score(labels[rows], p, accuracy=accuracy or images) for p in (found, plain[rows])
        )
        return after - before

    compared = set()
    for kind, rows in targets(labels):
        found = model.adapt(inputs[rows]).predict(inputs[rows])
        yield kind, gain(found, rows, accuracy=kind not in KINDS[:3])
        if source and kind in KINDS[:3] and kind not in compared:
            from peers import coral, emq

            compared.add(kind)
            yield "safe", gain(found, rows)
            yield "EMQ", gain(model.classes_[emq(model.predict_proba(inputs[rows]))], rows)
            yield "CORAL", gain(coral(*source, inputs[rows].items), rows)

    shifted = model.with_model(model.model_.adapt(inputs, "mean"))
    yield "mean shift", gain(shifted.predict(inputs))
    balance = {label: np.sum(labels == label) for label in model.classes_}
    yield "known balance", gain(model.adapt(inputs, balance=balance).predict(inputs))
    if streams:
        order = np.random.default_rng(0).permutation(len(labels))
        if len(later := order[500:]) >= 300:  # against the batch result, not against none
            batch = gain(model.adapt(inputs).predict(inputs[later]), later)
            yield "stream", gain(model.stream().predict(inputs[order])[500:], later) - batch
        order = order[np.argsort(labels[order], kind="stable")]
        yield "sorted stream", gain(model.stream().predict(inputs[order]), order)


def main() -> None:
    """Print a row for each task."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--encoder", default="auto")
    parser.add_argument("--within", action="store_true", help="from half a domain to the other")
    parser.add_argument("--streams", action="store_true")
    parser.add_argument("--peers", action="store_true", help="compare on each task's first domain")
    given = parser.parse_args()
    columns = KINDS + EXTRAS + STREAMS * given.streams + PEERS * given.peers
    print_row(["Task", *columns])
    for task in given.tasks:
        found = defaultdict(list)
        for number, (source, target) in enumerate(runs(task, within=given.within, shots=None)):
            target = target[np.random.default_rng(0).permutation(len(target))[:MAX_TARGET_ROWS]]
            full, known = fitted(source, given.encoder), None
            if given.peers and number == 0:
                known = full.model_.head_inputs(source.inputs), source.labels
            model, inputs = in_memory(full, target.inputs)
            options = {"images": target.inputs.kind == "image", "streams": given.streams}
            for column, gain in gains(model, inputs, target.labels, known, **options):
                found[column].append(gain)
        print_row([task, *(np.mean(found[column]) if found[column] else "" for column in columns)])


if __name__ == "__main__":
    main()
