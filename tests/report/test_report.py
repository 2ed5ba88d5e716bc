"""afield.diagnose: what it says of domains whose truth is known."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import World

import afield
from afield.report.diagnosis import diagnose
from afield.report.diagnostics import discrepancy, mean_against_median, mmd, tsne
from afield.training.ddn import DDN


def fitted(world, rows=200, **settings):
    return afield.Classifier("precomputed", **settings).fit(*world.sources(rows))


@pytest.fixture(scope="module")
def model():
    return fitted(World(separation=3.4))


def matrices(seed, *sizes, width=6):
    random = np.random.default_rng(seed)
    return [random.standard_normal((size, width)).astype(np.float32) for size in sizes]


def test_the_discrepancy_is_the_definition_written_out():
    one, two, target = matrices(0, 7, 9, 8)
    shift = np.full(6, 0.5, np.float32)
    pooled = np.vstack([one, two, target])
    width = np.median([((u - v) ** 2).sum() for n, u in enumerate(pooled) for v in pooled[:n]])

    def kernel(rows, others):
        return np.mean([np.exp(-((u - v) ** 2).sum() / width) for u in rows for v in others])

    wanted = [
        np.mean([(kernel(s, s) + kernel(t, t) - 2 * kernel(s, t)) ** 0.5 for s in (one, two)])
        for t in (target, target + shift)
    ]
    assert discrepancy([one, two], target, shift) == pytest.approx(wanted, rel=1e-4)


@given(st.integers(0, 999), st.floats(0.5, 50))
def test_undoing_a_shift_undoes_the_discrepancy(seed, size):
    [rows] = matrices(seed, 30)
    before, after = discrepancy([rows], rows + np.float32(size), -np.float32(size))
    assert after < 0.01 < 0.1 < before


def test_a_few_rows_of_the_same_domain_are_not_far():
    rows, *few = matrices(0, 400, *[5] * 20)
    assert np.mean([mmd(rows, part, 12, unbiased=True) for part in few]) < 0.15
    assert np.mean([mmd(rows, part, 12) for part in few]) > 0.3


def test_the_map_keeps_groups_apart_and_in_order():
    one, two = matrices(0, 30, 20)
    first, second, again = tsne([one, two + 9, one[:5]])
    assert (len(first), len(second)) == (30, 20)
    for point in again:
        assert (
            np.linalg.norm(first - point, axis=1).max()
            < np.linalg.norm(second - point, axis=1).min()
        )


@pytest.mark.parametrize("rows", [np.ones((1, 3)), np.ones((9, 3)), np.arange(9.0)[:, None]])
def test_degenerate_rows_get_a_map(rows):
    [points] = tsne([rows])
    assert points.shape == (len(rows), 2) and np.isfinite(points).all()


@given(st.integers(0, 999))
def test_a_symmetric_sample_has_one_centre(seed):
    half, weight = matrices(seed, 20, 6)
    half = np.round(8 * half) / 8  # so that the sums are exact
    found = mean_against_median(np.vstack([3 + half, 3 - half]), weight)
    assert dataclasses.astuple(found) == pytest.approx((0, 0, 1, 0), abs=1e-9)


def test_mean_against_median_by_hand():
    rows = np.array([[0, 3], [0, 3], [0, 3], [16, 3]], np.float32)
    found = mean_against_median(rows, np.eye(2, dtype=np.float32))
    assert dataclasses.astuple(found) == pytest.approx((4 / 5, 3**-0.5, 3 / 5, 1 / 2))


@pytest.mark.parametrize(("separation", "level"), [(0.3, "bad"), (1.4, "caution"), (3.6, "good")])
def test_the_estimate_and_the_verdict_follow_the_truth(separation, level):
    world = World(separation=separation)
    model, (features, labels) = fitted(world, 600), world.draw(1000)
    found = diagnose(model, features)
    truth = found.model.score(features, labels)
    assert found.accuracy.low <= truth <= found.accuracy.high
    assert found.accuracy.expected == pytest.approx(truth, abs=0.07)
    assert (found.verdict.level, found.verdict.unrelated) == (level, False)


def test_a_harder_domain_gets_a_lower_estimate(model):
    found = diagnose(model, *World(separation=1.2, seed=1).draw(800))
    assert found.measured.accuracy < 0.8
    assert found.estimate.expected < model.expected_score_ - 0.08
    assert found.verdict.level == "caution"


def test_unrelated_rows_get_a_bad_verdict_however_sure_the_model_is(model):
    [noise] = matrices(0, 100, width=24)
    found = diagnose(model, 0.1 * noise + 8 * np.eye(24)[0] + 3 * (np.arange(24) > 1))
    assert found.accuracy.expected > 0.9 and found.accuracy.low == 0
    assert (found.verdict.level, found.verdict.unrelated) == ("bad", True)


def test_rows_that_vary_in_other_ways_than_the_source_are_unrelated():
    world = World(width=40, separation=3)
    mixing = np.eye(40) * np.r_[1, 1, [0.3] * 38]
    mixing[2:8, 2:20] = world.random.standard_normal((6, 18))  # a few topics move many features
    features, labels, domains = world.sources(100)
    model = afield.Classifier("precomputed").fit(features @ mixing, labels, domains)
    assert not diagnose(model, world.draw(100)[0] @ mixing).verdict.unrelated
    [noise] = matrices(0, 100, width=40)
    other = diagnose(model, (features @ mixing).mean(axis=0) + 0.3 * noise)
    assert other.verdict.unrelated and other.ood.distance < 0.5


def test_a_domain_may_vary_in_its_own_way_if_every_source_does():
    world = World(width=120, separation=3)

    def domain(number):
        features, labels = world.draw(100)
        topics = np.random.default_rng(number).standard_normal((8, 118)) / 3
        features[:, 2:] = features[:, 2:] / 2 + world.random.standard_normal((100, 8)) @ topics
        return features, labels

    features, labels = map(np.concatenate, zip(*map(domain, range(3)), strict=True))
    faint = domain(3)[0] * np.r_[0.2, 0.2, [1] * 118]
    for named, unrelated in ((np.repeat(list("abc"), 100), False), (None, True)):
        model = afield.Classifier("precomputed").fit(features, labels, named)
        assert diagnose(model, faint).verdict.unrelated == unrelated


def test_a_model_of_one_source_is_doubted_far_from_it():
    world = World(separation=4)
    model = afield.Classifier("precomputed").fit(*world.draw(300))
    near, far = (diagnose(model, world.draw(200, offset=o)[0]) for o in (0, 1.2 * world.far(0)))
    assert (near.verdict.level, far.verdict.level) == ("good", "caution")
    assert near.accuracy.low > 0.9 and far.accuracy.low == 0.5


def test_a_domain_of_one_class_is_not_unrelated(model):
    found = diagnose(model, World(separation=3.4, seed=1).draw(300, [1, 0])[0])
    assert found.verdict.level == "good"
    assert found.class_shares[0] > 0.9 and found.source_shares[0] == pytest.approx(0.5, abs=0.05)


def test_a_fully_labelled_domain_is_measured_and_teaches_nothing(model):
    features, labels = World(separation=3.4, seed=2).draw(2600)
    plain, right, wrong = (diagnose(model, features, given) for given in (None, labels, 1 - labels))

    def said(found):
        indices = [[row.index for row in rows] for rows in (found.least_certain, found.changed)]
        return found.estimate, found.changes, found.taught, indices

    assert said(plain) == said(right) == said(wrong)
    assert plain.measured is None and (plain.rows, plain.examined) == (2600, right.examined)
    assert wrong.estimate.low > 0.8 and wrong.accuracy.high < 0.1
    assert (right.verdict.level, wrong.verdict.level) == ("good", "bad")
    assert "Do not trust" in wrong.summary and "Measured accuracy" in wrong.summary


@pytest.mark.parametrize("count", [6, 40])
def test_swapped_labels_that_teach_void_a_good_estimate(model, count):
    features, labels = World(separation=3.4, seed=2).draw(400)
    found = diagnose(model, features, [*(1 - labels[:count]), *[None] * (400 - count)])
    assert found.taught == found.measured.rows == count and found.measured.before_teaching
    assert (found.verdict.level, found.accuracy.low, found.threshold(0.9).share) == ("bad", 0, 0)


def test_hard_rows_that_teach_do_not_lower_the_verdict_and_checks_make_a_promise(model):
    features, truth = World(separation=3.4, seed=2).draw(1500)
    labels, found = np.full(1500, None), diagnose(model, features)
    assert not found.threshold(0.95).checked and len(found.to_check) == 300
    taught = [row.index for row in found.to_label]
    labels[taught] = truth[taught]
    found = diagnose(model, features, labels)
    assert found.measured.accuracy < 0.8 and (found.verdict.level, found.taught) == ("good", 20)
    assert not {row.index for row in found.to_label + found.least_certain} & set(taught)

    checks = [row.index for row in found.to_check]
    assert checks == found.model.suggest(features, 300, purpose="check").tolist()
    labels[checks] = truth[checks]
    found = diagnose(model, features, labels)
    cut, answers = found.threshold(0.95), found.model.predict_details(features)
    accepted = answers.confidence >= cut.value
    assert cut.checked and (found.taught, found.measured.rows) == (20, 300)
    assert cut.share == pytest.approx(accepted.mean()) and cut.share > 0.5
    assert (answers.labels == truth)[accepted].mean() >= 0.95
    for label, (low, high) in found.share_intervals.items():
        assert low <= found.class_shares[label] <= high < low + 0.08
        assert found.class_shares[label] == pytest.approx(np.mean(truth == label), abs=0.04)


def test_rows_of_no_class_are_grouped_by_what_they_are():
    world = World(classes=14, width=40, separation=9)
    features, labels, domains = world.sources(300)
    known = labels < 12
    model = afield.Classifier("precomputed").fit(features[known], labels[known], domains[known])
    features, labels = world.draw(600, [0.06] * 12 + [0.18, 0.1])
    found = diagnose(model, features)
    assert found.unknown_share.expected == pytest.approx(0.28, abs=0.08)
    shown = [{labels[row.index] for row in group.examples} for group in found.unknown_groups]
    assert shown == [{12}, {13}]


def test_several_labels_a_row_are_measured_by_their_precision(tmp_path):
    from sklearn.metrics import precision_score

    random = np.random.default_rng(0)
    tags = (random.random((900, 4)) < 0.3).astype(int)
    features = random.standard_normal((900, 24)) + 3 * tags @ np.eye(4, 24)
    model = afield.Classifier("precomputed").fit(features[:600], tags[:600])
    plain, found = diagnose(model, features[600:]), diagnose(model, features[600:], tags[600:])
    precision = precision_score(tags[600:], found.model.predict(features[600:]), average="micro")
    assert found.measured.accuracy == pytest.approx(precision)
    assert plain.accuracy.low <= precision <= plain.accuracy.high and "precision" in plain.summary
    found.save(tmp_path / "report.html")
    assert "Recall" in (tmp_path / "report.html").read_text("utf-8")


def test_a_few_labels_that_agree_leave_the_estimate(model):
    features, labels = World(separation=3.4, seed=2).draw(400)
    found = diagnose(model, features, [*labels[:5], *[None] * 395])
    assert found.accuracy == found.estimate and found.verdict.level == "good"


def test_good_labels_overrule_a_cautious_estimate():
    world = World(separation=4)
    model = afield.Classifier("precomputed").fit(*world.draw(300))
    features, labels = world.draw(200, offset=1.2 * world.far(0))
    assert diagnose(model, features).verdict.level == "caution"
    assert diagnose(model, features, labels).verdict.level == "good"


def test_the_measures_are_those_of_the_adapted_model(model):
    from sklearn.metrics import confusion_matrix, f1_score

    world = World(separation=3.4, seed=3)
    features, labels = world.draw(300, offset=world.far(1.5))
    found = diagnose(model, features, labels)
    before, after = model.predict(features), model.adapt(features).predict(features)
    assert found.class_shares[1] == pytest.approx(labels.mean())
    assert (found.measured.confusion == confusion_matrix(labels, after)).all()
    assert found.measured.macro_f1 == pytest.approx(f1_score(labels, after, average="macro"))
    assert found.measured.uncorrected_accuracy == np.mean(before == labels)
    assert sum(found.changes.values()) == (before != after).sum() > 0
    for row in found.changed:
        assert before[row.index] == row.uncorrected != row.prediction == after[row.index]
    for distance in found.distances.values():
        assert distance.features_after is None and distance.answers_after < distance.answers


def test_a_shift_moves_the_features_and_the_map():
    world = World()
    found = diagnose(fitted(world, 20, correction="mean"), world.draw(40, offset=world.far())[0])
    assert all(d.features_after < d.features / 3 for d in found.distances.values())
    centre = found.map.source.mean(axis=0)
    moved, new = (np.linalg.norm(p.mean(axis=0) - centre) for p in (found.map.moved, found.map.new))
    assert moved < new / 3


def test_the_nearest_source_comes_first_and_has_the_heaviest_expert():
    world = World(separation=4)
    offsets = {name: 1.5 * world.far(0) for name in "abc"}
    features, labels = zip(*(world.draw(60, offset=o) for o in offsets.values()), strict=True)
    ddn = afield.Classifier("precomputed", method=DDN(steps=30))
    ddn.fit(np.vstack(features), np.concatenate(labels), np.repeat(list(offsets), 60))
    new = world.draw(50, offset=offsets["b"])[0]
    found = diagnose(ddn, new)
    assert next(iter(found.distances)) == "b"
    assert list(found.expert_weights.values()) == pytest.approx(
        ddn.expert_weights(new).mean(axis=0)
    )
    assert found.mean_against_median["target"].a_c > 0


def test_the_lists_find_the_odd_rows_once_each(model):
    features, _ = World(separation=3.4, seed=4).draw(200)
    features[[5, 50]] = np.nan
    features[[17, 18, 19]] = 9
    found = diagnose(model, features)
    assert (found.empty, found.examined) == (2, 198)
    assert found.most_unusual[0].index == 17 and found.most_unusual[1].knn_distance < 2
    confidence = found.model.predict_proba(features).max(axis=1)
    assert found.least_certain[0].index == np.nanargmin(confidence)
    assert len({row.input.tobytes() for row in found.to_label}) == 20


def test_an_adapted_model_is_judged_as_it_is(model):
    features, _ = World(separation=3.4, seed=5).draw(100)
    local = model.adapt(features, balance={0: 1, 1: 0})
    assert diagnose(local, features).kept and diagnose(local, features).class_shares[0] > 0.95
    other, _ = World(separation=3.4, seed=6).draw(100, [0, 1])
    assert diagnose(model.adapt(features), other).class_shares[1] > 0.85  # of these rows
    assert diagnose(local, features, balance={0: 0, 1: 1}).class_shares == {0: 0, 1: 1}


def test_a_model_that_held_nothing_out_is_not_believed():
    world = World(width=200, separation=1.5)
    found = diagnose(fitted(world, 30, method="co4s"), *world.draw(500))
    assert found.measured.accuracy < 0.75
    assert found.estimate.low <= found.measured.accuracy <= found.estimate.high < 0.95
    assert found.verdict.level != "good"


@pytest.mark.parametrize("rows", [1, 2, 25])
def test_a_model_of_format_1_gets_a_report_on_a_few_rows(rows, tmp_path):
    old = afield.load(Path(__file__).parents[1] / "fixtures" / "format_1" / "model")
    found = diagnose(old, *matrices(0, rows, width=old.n_features_in_))
    assert found.verdict.level != "good" and found.accuracy.high - found.accuracy.low > 0.1
    found.save(tmp_path / "report.html")
    assert "nan" not in (tmp_path / "report.html").read_text("utf-8").lower()


def test_mistakes_are_named(model):
    for inputs, labels, cause in (
        (np.full((3, 24), np.nan), None, "No row has a readable input"),
        (["a text"], None, "takes precomputed features"),
        (np.ones((3, 5)), None, "5 features"),
        (np.ones((3, 24)), [0], "3 inputs but 1 labels"),
    ):
        with pytest.raises(afield.AfieldError, match=cause):
            diagnose(model, inputs, labels)
    with pytest.raises(afield.AfieldError, match=r"afield\.load"):
        diagnose("model", ["a text"])
