"""Protocols and scores."""

import numpy as np
import pytest
from samples import World
from sklearn.metrics import accuracy_score, f1_score

import afield
from afield import Dataset


@pytest.fixture
def source():
    features, labels = World(3).draw(400)
    return Dataset(features, labels, np.array(list("abcd") * 100))


@pytest.mark.parametrize(
    ("protocol", "runs", "size"), [("lodo", 4, 3), ("sdg", 12, 1), ("pdg", 12, 2)]
)
def test_each_protocol_keeps_its_target_out(protocol, runs, size, source):
    results = afield.evaluate(source, protocol).results
    assert len({(*result.sources, result.target) for result in results}) == len(results) == runs
    assert all(len(r.sources) == size and r.target not in r.sources for r in results)


def test_scores_are_those_of_a_model_that_never_saw_the_targets_labels(source):
    target = source.domains == "d"
    model = afield.Classifier().fit(
        source.inputs[~target], source.labels[~target], source.domains[~target]
    )
    found = model.adapt(source.inputs[target]).predict(source.inputs[target])
    for labels in (source.labels[target], np.roll(source.labels[target], 1)):
        source.labels[target] = labels
        (result,) = afield.evaluate(source, target="D").results
        assert result.macro_f1 == pytest.approx(f1_score(labels, found, average="macro"))
        assert result.accuracy == pytest.approx(accuracy_score(labels, found))


def test_labels_match_across_data_sets_by_their_text(source):
    features, labels = World(3, seed=1).draw(200)
    (result,) = afield.evaluate(
        source, "cross", target=Dataset(features, labels.astype(str))
    ).results
    assert result.accuracy > 0.7
    with pytest.raises(afield.AfieldError, match="no class '3'"):
        afield.evaluate(source, "cross", target=Dataset(features, labels + 1))
