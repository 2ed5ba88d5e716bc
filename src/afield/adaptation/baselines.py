"""Test-time methods to compare the corrections with: T3A, LAME, and EM on the class prior.

Each is published as reading the very batch that it answers. Here it reads a sample of the domain
once, in `adapt`, and leaves a head, so that `predict` looks at no other row.
"""

import numpy as np

from afield.adaptation.source import SourceStatistics
from afield.adaptation.target import Target
from afield.errors import AfieldError
from afield.heads.head import MIN_PROBABILITY, Head, Logits, Probabilities, softmax
from afield.heads.network import unit

SAMPLE_SIZE = 2048
_SUPPORTS_PER_CLASS = 100
_NEIGHBOURS = 5
_RIDGE = 0.1
_MAX_ITERATIONS, _TOLERANCE = 200, 1e-6


def t3a(head: Head, source: SourceStatistics, target: Target) -> Head:
    """T3A (Iwasawa and Matsuo 2021): a class's weights become the centroid of its support set.

    That set is the rows of lowest entropy that are predicted as the class, and the old weights.
    """
    _check_single_label(source, "t3a")
    templates = head.weight + (head.experts.weights.mean(axis=0) if head.experts else 0)
    logits = head.logits(target.features)
    supports = np.vstack([templates.T, target.features]).astype(np.float64)
    probabilities = softmax(np.vstack([head.logits(templates.T), logits]))
    entropy = -(probabilities * np.log(probabilities + MIN_PROBABILITY)).sum(axis=1)
    labels = probabilities.argmax(axis=1)
    labels[: len(head.bias)] = range(len(head.bias))  # so that no class is left without support
    order = np.argsort(entropy, kind="stable")
    centroids = [
        unit(supports[order[labels[order] == label][:_SUPPORTS_PER_CLASS]]).sum(axis=0)
        for label in range(len(head.bias))
    ]
    weight = unit(np.array(centroids)).T
    # This scale changes no label. It keeps the probabilities as sharp as the source head's.
    scale = logits.std(axis=1).mean() / max((target.features @ weight).std(axis=1).mean(), 1e-12)
    return Head.of(weight * scale, 0 * head.bias)


def lame(head: Head, source: SourceStatistics, target: Target) -> Head:
    """LAME (Boudiaf et al. 2022): a row's logits gain the probabilities of its nearest neighbours.

    It is solved on the sample, and a ridge regression carries that gain over to any row.
    """
    from sklearn.linear_model import Ridge
    from sklearn.neighbors import kneighbors_graph

    _check_single_label(source, "lame")
    if len(target.features) <= _NEIGHBOURS:
        return head
    rows, logits = target.features.astype(np.float64), head.logits(target.features)
    affinity = kneighbors_graph(unit(rows), _NEIGHBOURS)
    assignments = softmax(logits)
    for _ in range(_MAX_ITERATIONS):
        previous, assignments = assignments, softmax(logits + affinity @ assignments)
        if np.abs(assignments - previous).max() < _TOLERANCE:
            break
    penalty = _RIDGE * rows.var(axis=0).sum() + 1e-12
    gain = Ridge(penalty).fit(rows, affinity @ assignments)
    return Head.of(head.weight + gain.coef_.T, head.bias + gain.intercept_, head.experts)


def em_prior(head: Head, source: SourceStatistics, target: Target) -> Head:
    """EM on the class prior (Saerens et al. 2002), which assumes that only the prior has shifted.

    The head's bias is first calibrated to the source's prior, as in Alexandari et al. 2020.
    """
    _check_single_label(source, "em")
    held_out = source.held_out_scores
    logits = head.logits(source.sample) if held_out is None else held_out.astype(np.float64)
    labels = source.sample_labels if held_out is None else source.held_out_labels
    counts = source.class_sizes if labels is None else np.bincount(labels, minlength=len(head.bias))
    prior = (counts + 0.5) / (counts + 0.5).sum()
    bias = np.zeros(len(prior))
    for _ in range(_MAX_ITERATIONS):
        bias += np.log(prior / _mean_probabilities(logits + bias))

    logits, estimate = head.logits(target.features) + bias, prior
    for _ in range(_MAX_ITERATIONS):
        estimate = _mean_probabilities(logits + np.log(estimate / prior), target.weights)
    return head.rescaled(1.0, bias + np.log(estimate / prior))


def _mean_probabilities(logits: Logits, weights: Probabilities | None = None) -> Probabilities:
    return np.asarray(np.average(softmax(logits), axis=0, weights=weights) + MIN_PROBABILITY)


def _check_single_label(source: SourceStatistics, name: str) -> None:
    if source.multi_label:
        raise AfieldError(f"The correction {name} takes one label a row. Use `correction=safe`.")
