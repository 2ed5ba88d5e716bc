"""What corrections gain over none: `python benchmarks/corrections.py amazon PACS --peers`."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image
from sets import Rows, print_row, score, splits

import afield
from afield.encoders.encoder import GIVEN, PRECOMPUTED, Encoder, EncoderSpec
from afield.encoders.readout import joined
from afield.io.inputs import Inputs, as_inputs

KINDS = ["natural", "70/30", "90/10", "one class", "1 row", "10 rows", "50 rows", "5% junk"]
EXTRAS = ["mean shift", "known balance", "16 labels", "stream", "sorted stream"]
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
    for kind, size, repeats in (("1 row", 1, 200), ("10 rows", 10, 40), ("50 rows", 50, 10)):
        for _ in range(repeats):
            yield kind, random.choice(len(labels), size, replace=False)


def junk(kind: str, count: int) -> Inputs:
    """Noise and blank images, or strings of random characters."""
    random = np.random.default_rng(0)
    if kind == "image":
        tops = random.choice([1, 256], count)
        return as_inputs(
            [Image.fromarray(random.integers(0, top, (64, 64, 3), np.uint8)) for top in tops]
        )
    texts = [
        "".join(random.choice(list("asdfgh 0123#<>/?"), random.integers(3, 60)))
        for _ in range(count)
    ]
    return as_inputs(texts if kind == "text" else list(zip(texts, texts[::-1], strict=True)))


def features_of(model: afield.Classifier, inputs: Inputs) -> np.ndarray:
    """What the model's final head reads."""
    readout = model.model_.stages[-1].readout
    return joined(model.model_.features(inputs, readout), readout)


def on_features(model: afield.Classifier) -> afield.Classifier:
    """The same final head, taking features, so that thousands of targets are quick to try."""
    twin, final = afield.Classifier(), replace(model.model_.stages[-1], readout=GIVEN)
    encoder = Encoder(EncoderSpec(PRECOMPUTED, "features"))
    twin.model_ = replace(model.model_, encoder=encoder, stages=(final,))
    twin.classes_ = model.classes_
    return twin


def gains(
    fitted: afield.Classifier, source: Rows, target: Rows, peers: bool
) -> Iterator[tuple[str, float]]:
    """Each column's gain over no correction, once for every target of its kind."""
    model, features, labels = on_features(fitted), features_of(fitted, target.inputs), target.labels
    plain, images, everything = model.predict(features), target.inputs.kind == "image", slice(None)

    def gain(
        found: np.ndarray, rows: np.ndarray | slice = everything, accuracy: bool = False
    ) -> float:
        after, before = (
            score(labels[rows], p, accuracy=accuracy or images) for p in (found, plain[rows])
        )
        return after - before

    compared = set()
    for kind, rows in targets(labels):
        found = model.adapt(features[rows]).predict(features[rows])
        yield kind, gain(found, rows, accuracy=kind not in KINDS[:3])
        if peers and kind in KINDS[:3] and kind not in compared:
            from peers import coral, emq

            compared.add(kind)
            yield "safe", gain(found, rows)
            yield "EMQ", gain(model.classes_[emq(model.predict_proba(features[rows]))], rows)
            known = features_of(fitted, source.inputs)
            yield "CORAL", gain(coral(known, source.labels, features[rows]), rows)

    extra = features_of(fitted, junk(target.inputs.kind, len(labels) // 19))
    yield "5% junk", gain(model.adapt(np.vstack([features, extra])).predict(features))
    shifted = on_features(fitted).set_params(correction="mean").adapt(features)
    yield "mean shift", gain(shifted.predict(features))
    balance = dict.fromkeys(model.classes_, 0) | dict(
        zip(*np.unique(labels, return_counts=True), strict=True)
    )
    yield "known balance", gain(model.adapt(features, balance=balance).predict(features))
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(len(labels))
        local = model.adapt(features, np.where(order < 16, labels, None))
        yield "16 labels", gain(local.predict(features[order >= 16]), order >= 16)
    if len(later := order[500:]) >= 300:  # against the batch result, not against none
        batch = gain(model.adapt(features).predict(features[later]), later)
        yield "stream", gain(model.stream().predict(features[order])[500:], later) - batch
    order = order[np.argsort(labels[order], kind="stable")]
    yield "sorted stream", gain(model.stream().predict(features[order]), order)


def main() -> None:
    """Print a row for each task."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--encoder", default="auto")
    parser.add_argument("--peers", action="store_true", help="compare on each task's first domain")
    given = parser.parse_args()
    columns = KINDS + EXTRAS + PEERS * given.peers
    print_row(["Task", *columns])
    for task in given.tasks:
        found = defaultdict(list)
        for number, (source, target) in enumerate(splits(task)):
            model = afield.Classifier(given.encoder)
            model.fit(source.inputs, source.labels, source.domains)
            for column, gain in gains(model, source, target, given.peers and number == 0):
                found[column].append(gain)
        print_row([task, *(np.mean(found[column]) if found[column] else "" for column in columns)])


if __name__ == "__main__":
    main()
