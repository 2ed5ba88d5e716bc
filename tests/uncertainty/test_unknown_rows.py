from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import World, reviews
from sklearn.metrics import roc_auc_score

import afield
from afield.io.classes import NO_CLASS


def topics(classes=6):
    """Classes that lie far apart, as topics do. The last one is not in the source."""
    world = World(classes + 1, width=40, separation=9)
    features, labels, domains = world.sources(300)
    seen = labels < classes
    return world, afield.Classifier().fit(features[seen], labels[seen], domains[seen])


@pytest.fixture(scope="module")
def open_set():
    world, model = topics()
    return model, *world.draw(700, offset=world.random.normal(0, 0.2, 40))


def test_a_new_class_is_unknown_before_and_after_adapt(open_set):
    model, features, labels = open_set
    for each in (model, model.adapt(features)):
        unknown = each.predict_details(features).unknown
        assert roc_auc_score(labels == 6, unknown) > 0.99
        assert np.mean(unknown[labels == 6] > 0.5) > 0.6
        assert np.mean(unknown[labels < 6] > 0.5) < 0.03


def test_adapt_estimates_the_share_of_unknown_rows(open_set):
    model, features, labels = open_set
    with_new = model.adapt(features).predict_details(features).unknown
    assert with_new.mean() == pytest.approx(np.mean(labels == 6), abs=0.04)
    known = features[labels < 6]
    assert model.adapt(known).predict_details(known).unknown.mean() < 0.015


def test_confidence_allows_for_unknown_and_the_probabilities_sum_to_one(open_set):
    model, features, labels = open_set
    answers = model.adapt(features).predict_details(features)
    assert answers.probabilities.sum(axis=1) == pytest.approx(1)
    assert answers.confidence.mean() == pytest.approx(np.mean(answers.labels == labels), abs=0.05)


def test_two_topics_tell_a_third():
    world, model = topics(classes=2)
    features, labels = world.draw(600)
    unknown = model.adapt(features).predict_details(features).unknown
    assert np.mean((unknown > 0.5) == (labels == 2)) > 0.9


def test_a_far_domain_of_overlapping_classes_is_not_unknown():
    world = World(3)
    model = afield.Classifier().fit(*world.sources())
    features, _ = world.draw(500, offset=world.far())
    for each in (model, model.adapt(features)):
        unknown = each.predict_details(features).unknown
        assert unknown.max() < 0.5
        assert unknown.mean() < 0.03


def test_a_rows_score_is_the_same_in_any_batch(open_set):
    model, features, _ = open_set
    local = model.adapt(features)
    alone = [local.predict_details(features[[row]]).unknown[0] for row in range(20)]
    assert alone == pytest.approx(local.predict_details(features).unknown[:20], abs=1e-12)


def test_the_score_survives_saving(open_set, tmp_path):
    model, features, _ = open_set
    local = model.adapt(features)
    local.save(tmp_path / "model")
    again = afield.load(tmp_path / "model").predict_details(features)
    assert np.array_equal(again.unknown, local.predict_details(features).unknown)


@pytest.mark.parametrize(("label", "is_unknown"), [("new", False), (NO_CLASS, True)])
def test_five_labels_settle_whether_a_cluster_is_unknown(open_set, label, is_unknown):
    model, features, labels = open_set
    given = np.full(len(labels), None)
    given[np.flatnonzero(labels == 6)[:5]] = label
    unknown = model.adapt(features, given).predict_details(features).unknown
    assert np.mean((unknown[labels == 6] > 0.5) == is_unknown) > 0.85
    assert np.mean(unknown[labels < 6] > 0.5) < 0.03


def test_wide_features_are_projected():
    world = World(5, width=900, separation=25)
    features, labels = world.draw(400)
    model = afield.Classifier().fit(features[labels < 4], labels[labels < 4])
    features, labels = world.draw(200)
    assert roc_auc_score(labels == 4, model.predict_details(features).unknown) > 0.99


def test_no_row_that_an_exit_suspects_leaves_there(text_model):
    texts = [*reviews(40, seed=3)["text"], "drill ? , novel", "? ? ? ?"]
    answers = text_model.predict_details(texts)
    model = text_model.model_
    in_full = model.unknown(model.head_inputs(model.inputs(texts)))
    left_early = ~np.isclose(answers.unknown, in_full, rtol=1e-4, atol=0)
    assert left_early.any()
    assert answers.unknown[left_early].max() <= 0.02
    assert in_full[left_early].max() < 0.5


@settings(max_examples=10)
@given(st.integers(2, 4), st.integers(1, 6), st.integers(1, 5), st.booleans())
def test_any_small_source_gives_a_chance(classes, each, width, constant):
    labels = np.repeat(np.arange(classes), each)
    features = np.random.default_rng(0).normal(size=(len(labels), width)) + labels[:, None]
    features[:, 0] = 1 if constant and width > 1 else features[:, 0]
    model = afield.Classifier().fit(features, labels)
    for one in (model, model.adapt(features), model.adapt(features[:1])):
        unknown = one.predict_details(features * 3).unknown
        assert ((unknown >= 0) & (unknown <= 1)).all()


def test_a_model_that_was_saved_with_no_detector_gets_one():
    model = afield.load(Path(__file__).parents[1] / "fixtures" / "format_2" / "ddn")
    source = model.model_.source
    means = source.class_means
    typical, between = (model.model_.unknown(rows) for rows in (means, means.mean(axis=0)[None]))
    assert typical.max() < between[0] / 2


@pytest.mark.parametrize("method", ["erm", "ddn"])
def test_named_methods_tell_a_new_class_too(method):
    world = World(5, width=40, separation=9)
    features, labels, domains = world.sources(150)
    model = afield.Classifier(method=method).set_params(method__steps=60)
    model.fit(*(each[labels < 4] for each in (features, labels, domains)))
    features, labels = world.draw(300)
    assert roc_auc_score(labels == 4, model.predict_details(features).unknown) > 0.9
