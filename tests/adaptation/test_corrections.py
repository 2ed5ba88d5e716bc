"""Corrections, on Gaussian classes whose best accuracy is known: 90% where they are balanced."""

import numpy as np
import pytest
from samples import World

import afield
from afield import AfieldError, Classifier


@pytest.fixture
def world():
    return World()


@pytest.fixture
def model(world):
    return Classifier().fit(*world.sources())


def gain(model, features, labels, **told):
    return model.adapt(features, **told).score(features, labels) - model.score(features, labels)


@pytest.mark.parametrize("correction", ["mean", "median"])
def test_the_papers_shifts_undo_a_translation(correction, world):
    features, labels = world.draw(301)
    model = Classifier(method="co4s", correction=correction).fit(features, labels)
    moved = features + world.far(3)
    wanted = model.predict_proba(features)
    np.testing.assert_allclose(model.adapt(moved).predict_proba(moved), wanted, atol=1e-4)
    np.testing.assert_allclose(model.adapt(features).predict_proba(features), wanted, atol=1e-4)


def test_co4s_takes_the_mean_shift_and_a_random_one_ruins_it(world):
    model = Classifier(method="co4s").fit(*world.sources(100))
    features, labels = world.draw(1000, [0.95, 0.05])
    assert gain(model, features, labels) < -0.2
    assert gain(model.set_params(correction="none"), features, labels) == 0
    model.set_params(correction="random")
    assert np.mean([gain(model, *world.draw(200)) for _ in range(10)]) < -0.03


@pytest.mark.parametrize("correction", ["random", "random-scaled"])
def test_a_random_shift_owes_nothing_to_last_digits(correction, model, world):
    features, _ = world.draw(200, offset=world.far())
    model.set_params(correction=correction)
    here, elsewhere = (
        model.adapt(rows).predict_proba(features) for rows in (features, features * (1 + 1e-6))
    )
    np.testing.assert_allclose(here, elsewhere, atol=1e-3)


def test_a_far_domain_keeps_two_thirds_of_the_mean_shifts_gain(model, world):
    features, labels = world.draw(2000, offset=world.far(1.2))
    safe = gain(model, features, labels)
    mean_shift = gain(model.set_params(correction="mean"), features, labels)
    assert safe > 2 / 3 * mean_shift > 0.05


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("share", [0.9, 1.0])
@pytest.mark.parametrize("far", [False, True])
def test_a_new_balance_is_not_taken_for_a_shift(classes, share, far):
    world = World(classes)
    model = Classifier().fit(*world.sources())
    shares = [share, *[(1 - share) / (classes - 1)] * (classes - 1)]
    features, labels = world.draw(2000, shares, offset=far * world.far(0))
    assert gain(model, features, labels) > 0.03
    assert model.adapt(features).class_shares_[0] == pytest.approx(share, abs=0.12)


@pytest.mark.parametrize("rows", [1, 10, 50, 2000])
def test_no_harm_is_done_where_nothing_changed(rows, model, world):
    gains = [gain(model, *world.draw(rows)) for _ in range(min(100, 4000 // rows))]
    assert np.mean(gains) > -0.015


@pytest.mark.parametrize("junk", ["repeated", "wild"])
def test_junk_rows_do_no_harm(junk, model, world):
    features, labels = world.draw(1900)
    extra = world.random.normal(2, 30, (100, 24)) if junk == "wild" else np.full((100, 24), 3)
    local = model.adapt(np.vstack([features, extra]))
    assert local.score(features, labels) > model.score(features, labels) - 0.01


def test_adapting_twice_does_not_stack(model, world):
    first, second = world.draw(200, offset=world.far())[0], world.draw(200)[0]
    twice = model.adapt(first).adapt(second).predict_proba(second)
    np.testing.assert_array_equal(twice, model.adapt(second).predict_proba(second))


def test_a_known_balance_settles_what_the_rows_cannot(model, world):
    offset = np.pad([-0.7, 0.7], (0, 22))
    features, labels = world.draw(2000, [0.8, 0.2], offset)
    assert gain(model, features, labels, balance={0: 0.8}) > gain(model, features, labels) + 0.03
    assert model.adapt(features, balance={"0": 4, "1": 1}).class_shares_ == {0: 0.8, 1: 0.2}
    assert set(model.adapt(features, balance={0: 1}).predict(features)) == {0}


@pytest.mark.parametrize("count", [20, 200, 1000])
def test_labels_of_one_class_alone_do_not_draw_the_other_rows_to_it(count, model, world):
    features, labels = world.draw(6000)
    flagged = np.full(len(labels), None)
    flagged[np.flatnonzero(labels == 0)[:count]] = 0
    assert gain(model, features, labels, y=flagged) > gain(model, features, labels) - 0.015
    assert model.adapt(features, flagged).class_shares_[0] == pytest.approx(0.5, abs=0.12)


def test_labels_for_the_least_confident_rows_help(model, world):
    gains = []
    for _ in range(5):
        features, labels = world.draw(1000, offset=world.far(2.5))
        uncertain = np.argsort(model.adapt(features).predict_proba(features).max(axis=1))[:30]
        few = np.where(np.isin(np.arange(1000), uncertain), labels, None)
        gains.append(gain(model, features, labels, y=few) - gain(model, features, labels))
    assert np.mean(gains) > 0.03


def test_a_few_labels_help(model, world):
    gains = []
    for _ in range(5):
        features, labels = world.draw(1000, offset=world.far(2.5))
        few = [*labels[:16], *[None] * 984]
        gains.append(gain(model, features, labels, y=few) - gain(model, features, labels))
    assert np.mean(gains) > 0.03


@pytest.mark.parametrize(
    ("told", "message"),
    [
        ({"balance": {2: 0.5}}, "no class '2'"),
        ({"balance": {0: 0.9, 1: 0.9}}, "add up to 1.8"),
        ({"balance": {0: -1, 1: 2}}, "from 0 up"),
        ({"balance": [0.5, 0.5]}, "maps classes"),
    ],
)
def test_what_the_user_tells_is_checked(told, message, model):
    with pytest.raises(AfieldError, match=message):
        model.adapt(np.ones((2, 24)), **told)


def test_a_stream_starts_as_no_correction_and_nears_the_batch_result(model, world):
    features, labels = world.draw(4000, [0.8, 0.2], world.far())
    stream = model.stream()
    np.testing.assert_allclose(
        stream.predict_proba(features[:1]), model.predict_proba(features[:1])
    )
    stream.predict(features[1:500])
    batch = model.adapt(features).score(features[500:], labels[500:])
    assert np.mean(stream.predict(features[500:]) == labels[500:]) > batch - 0.01
    assert stream.class_shares_[0] == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("classes", [2, 6])
def test_a_stream_survives_rows_sorted_by_class(classes):
    world = World(classes)
    model = Classifier().fit(*world.sources())
    features, labels = world.draw(1800)
    order = np.argsort(labels)
    assert np.mean(model.stream().predict(features[order]) == labels[order]) > model.score(
        features, labels
    )


@pytest.mark.parametrize(("half_life", "share"), [(None, 0.62), (100, 0.4)])
def test_a_stream_can_forget(half_life, share, model, world):
    stream = model.stream(half_life=half_life)
    stream.predict(np.vstack([world.draw(1500, [0.7, 0.3])[0], world.draw(600, [0.4, 0.6])[0]]))
    assert stream.class_shares_[0] == pytest.approx(share, abs=0.11)


def test_a_stream_resumes_exactly_in_constant_space(model, world, tmp_path):
    features, _ = world.draw(2500, [0.7, 0.3])
    stream, sizes = model.stream(), []
    found = [stream.predict_proba(row[None]) for row in features[:50]]
    for piece in np.split(features[50:], 2):
        stream.save(tmp_path / "state")
        sizes.append((tmp_path / "state" / "weights.safetensors").stat().st_size)
        stream = afield.Stream.load(tmp_path / "state")
        found.append(stream.predict_proba(piece))
    np.testing.assert_array_equal(np.vstack(found), model.stream().predict_proba(features))
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("distinct", [100, 3000])
def test_a_balance_is_a_share_of_rows_however_often_an_input_repeats(distinct, model, world):
    features, labels = world.draw(distinct, [0.85, 0.15])
    thanks = np.tile(2 * world.means[1], (2 * distinct, 1)).astype(np.float32)
    rows, share = np.vstack([features, thanks]), (labels.sum() + 2 * distinct) / (3 * distinct)
    told = model.adapt(rows, balance={1: share})
    assert told.predict(rows).mean() == pytest.approx(share, abs=0.04)
    assert told.score(features, labels) > model.score(features, labels)
    assert model.adapt(rows).class_shares_[1] == pytest.approx(share, abs=0.04)


def test_a_streams_shares_count_repeats(model, world):
    rows = np.tile(2 * world.means[1], (600, 1)).astype(np.float32)
    rows[::3] = world.draw(200, [1, 0])[0]
    stream = model.stream()
    stream.predict(rows)
    assert stream.class_shares_[1] == pytest.approx(2 / 3, abs=0.08)


def test_the_mean_shift_counts_repeats(world):
    features, labels = world.draw(60)
    repeats = world.random.integers(1, 9, 60)
    features, labels = features.repeat(repeats, axis=0), labels.repeat(repeats)
    model = Classifier(method="co4s").fit(features, labels)
    np.testing.assert_allclose(
        model.adapt(features + 2).predict_proba(features + 2),
        model.predict_proba(features),
        atol=1e-4,
    )


def test_no_harm_is_done_where_a_rows_neighbours_share_its_topic_and_not_its_class():
    random = np.random.default_rng(0)
    topics = random.normal(0, 2, (12, 40)) * (np.arange(40) > 0)
    topic = random.integers(0, 12, 6000)
    labels = (random.random(6000) < np.where(topic % 2, 0.65, 0.35)).astype(int)
    features = topics[topic] + random.normal(size=(6000, 40))
    features[:, 0] += 3.2 * labels
    model = Classifier().fit(features[:2000], labels[:2000])
    assert gain(model, features[2000:], labels[2000:]) > -0.003


def test_an_own_correction_runs_and_a_saved_model_never_imports_it(model, world, tmp_path):
    code = tmp_path / "my_correction.py"
    code.write_text("def First(head, source, target):\n    return head.rescaled(1, [99, 0])\n")
    features, _ = world.draw(50)
    model.set_params(correction=f"{code}:First").adapt(features).save(tmp_path / "local")
    local = afield.load(tmp_path / "local")
    assert set(local.predict(features)) == {0}
    with pytest.raises(AfieldError, match="a saved model holds none"):
        local.adapt(features)
    local.set_params(correction=lambda head, source, target: head.rescaled(1, [0, 99]))
    local.adapt(features).save(tmp_path / "local")
    assert set(afield.load(tmp_path / "local").predict(features)) == {1}
    with pytest.raises(AfieldError, match="must return a Head"):
        local.set_params(correction=lambda head, source, target: None).adapt(features)
