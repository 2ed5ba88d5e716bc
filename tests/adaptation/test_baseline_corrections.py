"""T3A, LAME and EM, against their published forms on the batch that they were adapted to."""

import numpy as np
import pytest
from samples import World

import afield
from afield.adaptation import baselines
from afield.adaptation.target import Target
from afield.heads.head import softmax
from afield.heads.network import unit

WORLD = World(3, width=8, separation=2.5)


def corrected(correction, features, shares=None, method="auto"):
    """The source head's logits and the corrected head's, for these rows."""
    model = afield.Classifier(method=method).fit(*WORLD.draw(900, shares)).model_
    head, rows = model.final.head, model.final.embed(np.float32(features))
    return head.logits(rows), correction(head, model.source, Target(rows, 0)).logits(rows)


@pytest.mark.parametrize("source_shares", [None, [0.1, 0.2, 0.7]])
@pytest.mark.parametrize("method", ["auto", "co4s"])
def test_em_finds_a_shifted_prior_whatever_prior_the_head_has(method, source_shares):
    features, labels = WORLD.draw(2000, [0.8, 0.15, 0.05])
    before, after = corrected(baselines.em_prior, features, source_shares, method)
    np.testing.assert_allclose(softmax(after).mean(axis=0), [0.8, 0.15, 0.05], atol=0.07)
    assert np.mean(after.argmax(axis=1) == labels) > np.mean(before.argmax(axis=1) == labels)
    assert np.ptp(after - before, axis=0).max() < 1e-4


def test_t3a_classifies_by_the_centroids_of_the_most_confident_rows():
    features, _ = WORLD.draw(1500, offset=0.3)
    before, after = corrected(baselines.t3a, features)
    entropy = -(softmax(before) * np.log(softmax(before))).sum(axis=1)
    ranked = np.argsort(entropy)
    supports = [ranked[before[ranked].argmax(axis=1) == label][:100] for label in range(3)]
    centroids = unit(np.array([unit(features[rows]).mean(axis=0) for rows in supports]))
    assert np.mean(after.argmax(axis=1) == (features @ centroids.T).argmax(axis=1)) > 0.99


def test_lame_follows_the_laplacian_adjusted_labels():
    features, _ = WORLD.draw(400, [0.7, 0.2, 0.1])
    before, after = corrected(baselines.lame, features)
    neighbours = np.argsort(-unit(features) @ unit(features).T, axis=1)[:, 1:6]
    published = softmax(before)
    for _ in range(100):
        published = softmax(before + published[neighbours].sum(axis=1))
    old, new = (np.mean(x.argmax(axis=1) == published.argmax(axis=1)) for x in (before, after))
    assert new > max(old, 0.9)


@pytest.mark.parametrize("correction", [baselines.t3a, baselines.lame, baselines.em_prior])
@pytest.mark.parametrize("rows", [1, 7])
def test_a_few_rows_and_a_head_of_experts_are_enough(correction, rows):
    method = afield.make_method("ddn", steps=5)
    assert np.isfinite(corrected(correction, WORLD.draw(rows)[0], method=method)[1]).all()
