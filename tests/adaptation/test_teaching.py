"""Learning from a few labels of a new domain."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import World, reviews

import afield
from afield import AfieldError, Classifier
from afield.io.classes import NO_CLASS


@pytest.fixture
def world():
    return World()


@pytest.fixture(scope="module")
def model():
    return Classifier().fit(*World(seed=1).sources())


def only(labels, rows):
    few = np.full(len(labels), None)
    few[rows] = np.asarray(labels, dtype=object)[rows]
    return few


def turned(world, rows):
    """A domain in which the classes differ along a feature that the source never used."""
    features, labels = world.draw(rows)
    features[:, :2] -= 0.6 * world.means[labels, :2]
    features[:, 5] += 3 * labels
    return features, labels


def test_labels_add_up_over_rounds_and_through_a_save(model, world, tmp_path):
    features, labels = turned(world, 600)
    model.adapt(features, only(labels, range(20))).save(tmp_path / "taught")
    order = world.random.permutation(600)
    rounds = afield.load(tmp_path / "taught").adapt(
        features[order], only(labels, range(20, 40))[order]
    )
    at_once = model.adapt(features, only(labels, range(40))).predict_proba(features)
    np.testing.assert_allclose(rounds.predict_proba(features), at_once, atol=1e-5)
    np.testing.assert_allclose(rounds.adapt(features).predict_proba(features), at_once, atol=1e-5)


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 1, 7])), min_size=1, max_size=5))
def test_a_row_gets_the_last_label_that_it_was_given(model, answers):
    features, _ = World().draw(30)
    local = model
    for row, label in answers:
        local = local.adapt(features, only([label] * 30, [row]))
    last = dict(answers)
    assert local.predict(features[list(last)]).tolist() == list(last.values())
    assert set(local.classes_) == {0, 1, *last.values()}


def test_a_row_of_no_class_is_unknown(model, world):
    features, _ = world.draw(200)
    local = model.adapt(features, only([NO_CLASS] * 200, [3]))
    assert local.classes_.tolist() == [0, 1]
    assert local.predict_details(features).unknown[3] == 1


def test_five_examples_teach_a_new_class(tmp_path, caplog):
    world = World(4, separation=5)
    features, labels, domains = world.sources()
    model = Classifier().fit(features[labels < 3], labels[labels < 3], domains[labels < 3])
    features, labels = world.draw(1200)
    model.adapt(features, only(labels, np.flatnonzero(labels == 3)[:5])).save(tmp_path / "taught")
    local, old = afield.load(tmp_path / "taught"), labels < 3
    assert "'3' is learnt as a new class" in caplog.text
    assert np.mean(local.predict(features[~old]) == 3) > 0.85
    assert local.score(features[old], labels[old]) > model.score(features[old], labels[old]) - 0.02
    assert local.class_shares_[3] == pytest.approx(0.25, abs=0.06)


def test_labels_of_another_task_are_refused(model):
    with pytest.raises(AfieldError, match="not the model's classes"):
        model.adapt(np.eye(2, 24), ["cat", "dog"])


def test_suggested_rows_teach_more_than_random_ones(model, world):
    gains = []
    for _ in range(4):
        features, labels = turned(world, 1500)
        pool, local = features[:700], model.adapt(features[:700])
        random = local.adapt(pool, only(labels[:700], range(40)))
        for _ in range(4):
            local = local.adapt(pool, only(labels[:700], local.suggest(pool, 10)))
        scores = [each.score(features[700:], labels[700:]) for each in (model, random, local)]
        gains.append(np.diff(scores))
    assert (np.mean(gains, axis=0) > [0.05, 0]).all()


def test_suggestions_are_distinct_unlabelled_rows_with_an_input(model, world):
    features, labels = world.draw(30)
    features = np.vstack([features, features, np.full((1, 24), np.nan)])
    local = model.adapt(features, only([*labels, *labels, 0], range(10)))
    rows = local.suggest(features, 100)
    assert len(rows) > 5
    assert len(set(rows % 30)) == len(rows)
    assert set(rows % 30) <= set(range(10, 30))
    assert not len(local.suggest(features[:10], 5))


@pytest.mark.parametrize("count", [5, 20, 200])
def test_a_few_wrong_labels_do_little_harm(count, model, world):
    gains = []
    for _ in range(5):
        features, labels = world.draw(2000)
        noisy = np.where(np.arange(2000) % 10 == 4, 1 - labels, labels)
        plain, rest = model.adapt(features), (features[count:], labels[count:])
        local = plain.adapt(features, only(noisy, range(count)))
        gains.append(local.score(*rest) - plain.score(*rest))
    assert np.mean(gains) > -0.008


@pytest.mark.parametrize("count", [10, 100])
def test_labels_for_the_mistakes_alone_do_not_turn_the_model_round(count, model, world):
    features, labels = world.draw(4000)
    plain = model.adapt(features[:2000])
    wrong = np.flatnonzero(plain.predict(features[:2000]) != labels[:2000])[:count]
    local = plain.adapt(features[:2000], only(labels[:2000], wrong))
    rest = features[2000:], labels[2000:]
    assert local.score(*rest) > plain.score(*rest) - 0.015


def test_rows_kept_in_memory_learn_as_the_texts_do(text_model):
    table = reviews(150, seed=3)
    labels = only(table["label"].to_list(), range(12))
    twin, rows = text_model.model_.in_memory(text_model.model_.inputs(table["text"]))
    quick, local = twin.adapt(rows, "safe", labels), text_model.adapt(table["text"], labels)
    assert quick.was_taught(rows).sum() == 12
    np.testing.assert_array_equal(quick.predict(rows).labels, local.predict(table["text"]))
    texts = text_model.model_.inputs(table["text"])
    np.testing.assert_array_equal(quick.suggest(rows, 5), local.model_.suggest(texts, 5))


def test_one_row_a_class_is_refined_by_the_unlabelled_rows():
    world = World(12, width=40, separation=6)
    names = world.means + world.random.normal(0, 1.2, world.means.shape) + 3
    model = Classifier().fit(names.astype(np.float32), np.arange(12))
    features, labels = world.draw(1500)
    local = model.adapt(features)
    assert local.score(features, labels) > max(0.95, model.score(features, labels) + 0.05)


def tagged(world, rows, shares):
    tags = world.random.random((rows, len(shares))) < shares
    return 2.2 * tags @ np.eye(len(shares), 24) + world.random.normal(size=(rows, 24)), tags * 1


def f1(model, features, tags):
    found = model.predict(features)
    return np.mean(2 * (found * tags).sum(axis=0) / (found + tags).sum(axis=0))


def test_each_of_several_labels_is_corrected_apart(world):
    model = Classifier().fit(*tagged(world, 3000, [0.3, 0.3, 0.1]))
    same, moved = tagged(world, 3000, [0.3, 0.3, 0.1]), tagged(world, 3000, [0.03, 0.3, 0.6])
    assert f1(model.adapt(same[0]), *same) > f1(model, *same) - 0.005
    local = model.adapt(moved[0])
    assert f1(local, *moved) > f1(model, *moved) + 0.04
    assert local.class_shares_[2] == pytest.approx(0.6, abs=0.1)


def test_several_labels_a_row_are_taught_with_a_new_one(world):
    features, tags = tagged(world, 2000, [0.3, 0.3, 0.2])
    lists = np.fromiter(
        ([n for n, has in zip("abc", row, strict=True) if has] for row in tags), object
    )
    model = Classifier().fit(
        features[:1000], [[n for n in row if n != "c"] for row in lists[:1000]]
    )
    features, tags, lists = features[1000:], tags[1000:], lists[1000:]
    rows = model.suggest(features, 150)
    local = model.adapt(features, only(lists, rows))
    assert [list(row) for row in local.predict(features[rows])] == lists[rows].tolist()
    found = np.delete(local.predict_details(features).indicators[:, 2] == tags[:, 2], rows)
    assert found.mean() > 0.86


@pytest.mark.parametrize("seed", range(3))
def test_labels_overturn_a_cluster_of_confident_errors_in_a_far_domain(seed):
    world = World(3, separation=9, seed=seed)
    model = Classifier().fit(*world.sources(200))
    features, labels = world.draw(900, offset=world.far(0))
    cluster = (labels == 0) & (np.arange(900) % 2 == 0)
    features[cluster] += 1.3 * (world.means[1] - world.means[0])
    features[cluster, 5] += 9
    assert model.adapt(features).score(features, labels) < 0.86
    assert model.adapt(features, [*labels[:40], *[None] * 860]).score(features, labels) > 0.93
