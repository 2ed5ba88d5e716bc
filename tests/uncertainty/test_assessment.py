from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import World

import afield
from afield.adaptation.target import priority_sample
from afield.assessment import Assessment, label_free_shares
from afield.errors import AfieldError
from afield.io.classes import NO_CLASS
from afield.io.inputs import as_inputs
from afield.uncertainty.intervals import Z, prediction_powered
from afield.uncertainty.thresholds import RiskTable, promised_threshold


@pytest.fixture(scope="module")
def domain():
    world = World(3, separation=3.4)
    return afield.Classifier().fit(*world.sources()), *world.draw(2000, [0.5, 0.3, 0.2])


def only(labels, *rows):
    given = np.full(len(labels), None)
    for some in rows:
        given[some] = labels[some]
    return given


def assess(model, features, labels=None, **options):
    return Assessment(model, as_inputs(features), labels, **options)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def test_without_labels_all_is_an_estimate(domain):
    model, features, labels = domain
    found = assess(model, features)
    right = found.predictions.labels == labels
    assert holds(found.accuracy, right.mean())
    assert all(holds(share, np.mean(labels == label)) for label, share in found.shares.items())
    shares = [*found.shares.values(), found.unknown_share]
    assert sum(share.expected for share in shares) == pytest.approx(1)
    cut = found.threshold(0.97)
    accepted = found.predictions.confidence >= cut.value
    assert not cut.checked
    assert "estimate" in cut.summary
    assert cut.share == pytest.approx(accepted.mean())
    assert 0.4 < cut.share < 1
    assert right[accepted].mean() >= 0.96
    same, _ = label_free_shares(found.model.model_, found.predictions, len(features))
    assert same[0].expected == pytest.approx(found.shares[0].expected)


def test_checks_promise_and_narrow_and_never_teach(domain):
    model, features, labels = domain
    picked, checks = model.suggest(features, 20), model.suggest(features, 300, purpose="check")
    found = assess(model, features, only(labels, picked, checks))
    assert set(np.flatnonzero(found.checks)) == set(checks)
    assert set(np.flatnonzero(found.taught)) == set(picked)
    taught_alone = model.adapt(features, only(labels, picked)).predict_proba(features)
    assert np.array_equal(found.predictions.probabilities, taught_alone)
    cut = found.threshold(0.95)
    accepted = found.predictions.confidence >= cut.value
    assert cut.checked
    assert cut.share == pytest.approx(accepted.mean())
    assert cut.share > 0.5
    assert np.mean(found.predictions.labels[accepted] == labels[accepted]) >= 0.95
    for label, (low, high) in found.share_intervals.items():
        share = np.mean(labels == label)
        assert high - low < 0.7 * 2 * Z * np.sqrt(share * (1 - share) / 300)


@pytest.mark.parametrize("count", [1, 30, 300])
def test_picked_rows_are_no_checks(domain, count):
    model, features, labels = domain
    found = assess(model, features, only(labels, np.arange(count)))
    assert not found.checks.any()
    assert not found.threshold(0.9).checked
    assert found.taught.sum() == count


def test_a_label_that_taught_the_model_never_vouches_for_it(domain):
    model, features, labels = domain
    given = only(labels, model.suggest(features, 100, purpose="check"))
    found = assess(model.adapt(features, given), features, given, keep=True)
    assert not found.checked
    later = found.rows_to_check(50)
    given[later] = labels[later]
    found = assess(found.model, features, given, keep=True)
    assert set(np.flatnonzero(found.checks)) == set(later)


def test_checks_are_told_after_sorting_growing_and_skipping(domain):
    model, features, labels = domain
    checks = model.suggest(features[:1900], 200, purpose="check")
    given = only(labels, np.delete(checks, [0, 50, 51]))
    order = np.argsort(labels)
    found = assess(model, features[order], given[order])
    assert found.checks.sum() > 190
    gaps = found.rows_to_check(found.skipped)
    assert {checks[0], checks[50], checks[51]} < set(order[gaps])
    given[order[gaps]] = labels[order[gaps]]
    assert assess(model, features, given).skipped == 0


def test_skipping_the_errors_buys_no_promise(domain):
    model, features, labels = domain
    checks = model.suggest(features, 300, purpose="check")
    right = model.adapt(features).predict(features)[checks] == labels[checks]
    honest, skipping = (assess(model, features, only(labels, r)) for r in (checks, checks[right]))
    assert skipping.skipped > 10
    assert holds(skipping.accuracy, np.mean(skipping.predictions.labels == labels))
    assert skipping.threshold(0.95).share <= honest.threshold(0.95).share + 0.01 < 1


def test_a_repeated_input_is_checked_once_and_counts_for_its_rows(domain):
    model, features, labels = domain
    sure = model.predict_details(features).confidence.argmax()
    rows = np.concatenate([np.arange(2000), np.full(2000, sure)])
    features, labels = features[rows], labels[rows]
    labels[rows == sure] = wrong = (labels[sure] + 1) % 3
    checks = model.suggest(features, 100, purpose="check")
    assert np.sum(rows[checks] == sure) == 1
    found = assess(model, features, only(labels, checks))
    assert found.accuracy.high < 0.6
    assert holds(found.shares[wrong], np.mean(labels == wrong))
    assert found.threshold(0.9).share == 0


def test_a_bounded_sample_stands_for_its_domain(domain):
    model, features, labels = domain
    given = only(labels, model.suggest(features, 150, purpose="check"))
    sample, _ = priority_sample(as_inputs(features), 800)
    rows = as_inputs(features).sample(800)
    part, whole = Assessment(model, sample, given[rows], rows=2000), assess(model, features, given)
    assert part.checks.sum() == 150
    assert part.accuracy.expected == pytest.approx(whole.accuracy.expected, abs=0.02)
    assert np.ptp(part.share_intervals[0]) > np.ptp(whole.share_intervals[0])


def test_with_every_label_the_figures_are_exact(domain):
    model, features, labels = domain
    labels = np.where(np.arange(len(labels)) % 50, labels.astype(object), NO_CLASS)
    found = assess(model, features, labels)
    right = found.predictions.labels == labels
    assert not found.taught.any()
    assert [*vars(found.accuracy).values()] == pytest.approx([right.mean()] * 3, abs=1e-6)
    assert found.unknown_share.expected == pytest.approx(0.02)
    accepted = found.predictions.confidence >= found.threshold(0.93).value
    assert right[accepted].mean() == pytest.approx(0.931, abs=0.001)


def test_too_few_checks_say_how_many_more_would_do(domain):
    model, features, labels = domain
    cut = assess(model, features, only(labels, model.suggest(features, 20, purpose="check")))
    cut = cut.threshold(0.97)
    assert (cut.checked, cut.share, cut.value) == (True, 0, np.inf)
    assert f"{cut.more_checks} more checks" in cut.summary
    enough = model.suggest(features, 20 + cut.more_checks, purpose="check")
    assert assess(model, features, only(labels, enough)).threshold(0.97).share > 0


def test_swapped_labels_allow_no_promise_however_many(domain):
    model, features, labels = domain
    given = only((labels + 1) % 3, model.suggest(features, 200, purpose="check"))
    found = assess(model, features, given)
    assert found.accuracy.high < 0.15
    assert (found.threshold(0.9).share, found.threshold(0.9).more_checks) == (0, None)


def test_unknown_rows_are_errors():
    world = World(7, width=40, separation=9)
    features, labels, domains = world.sources(300)
    model = afield.Classifier().fit(*(each[labels < 6] for each in (features, labels, domains)))
    features, labels = world.draw(600, [0.125] * 6 + [0.25])
    found = assess(model, features)
    assert holds(found.accuracy, np.mean(labels < 6))
    assert found.accuracy.high < 0.9
    assert holds(found.unknown_share, np.mean(labels == 6))


def test_with_several_labels_a_row_the_goal_is_their_precision():
    random = np.random.default_rng(0)
    tags = random.random((4000, 4)) < 0.3
    features = 3 * tags + random.standard_normal(tags.shape)
    model = afield.Classifier().fit(features[:2000], tags[:2000].astype(int))
    features, tags = features[2000:], tags[2000:]
    lists = np.fromiter((np.flatnonzero(row).tolist() for row in tags), object)
    for checks in (None, only(lists, model.suggest(features, 400, purpose="check"))):
        found = assess(model, features, checks)
        cut, answers = found.threshold(0.95), found.predictions
        accepted = answers.indicators & (answers.confidence >= cut.value)[:, None]
        assert cut.checked == (checks is not None)
        assert accepted.sum() > 300
        assert tags[accepted].mean() >= 0.95
        assert found.accuracy.expected == pytest.approx(tags[answers.indicators].mean(), abs=0.03)
        shares = [share.expected for share in found.shares.values()]
        assert shares == pytest.approx(tags.mean(axis=0), abs=0.025)


@pytest.mark.parametrize("goal", [0, 1, 95, -0.5, float("nan"), "0.9"])
def test_a_goal_is_a_share(domain, goal):
    with pytest.raises(AfieldError, match="between 0 and 1"):
        assess(domain[0], domain[1][:30]).threshold(goal)


@given(st.integers(1, 40), st.integers(0, 40), st.booleans())
def test_any_small_domain_has_figures(domain, rows, labelled, taught):
    model, features, labels = domain
    given = only(labels[:rows], np.arange(min(rows, labelled)))
    model = model.adapt(features[:rows], given) if taught else model
    found = assess(model, features[:rows], given, keep=taught)
    for estimate in (found.accuracy, found.unknown_share, *found.shares.values()):
        assert 0 <= estimate.low <= estimate.expected <= estimate.high <= 1
    assert 0 <= found.threshold(0.9).share <= 1


@pytest.mark.parametrize("error_rates", [(0.055, 0.055), (0.0, 0.25), (0.12, 0.0)])
def test_a_promise_breaks_at_most_one_time_in_ten(error_rates):
    """The errors lie evenly just past the goal, at low confidence, or at high confidence."""
    random, ones = np.random.default_rng(0), np.ones(3000)
    confidence = np.linspace(1, 0.6, 3000)
    errors = np.diff(np.floor(np.cumsum(np.linspace(*error_rates, 3000))), prepend=0)
    expected, broken = RiskTable(confidence, ones, ones, 0.1 * (1 - confidence)), 0
    for _ in range(300):
        rows = random.permutation(3000)[:200]
        checks = RiskTable(confidence[rows], ones[rows], ones[rows], errors[rows])
        accepted = confidence >= promised_threshold(expected, checks, 0.95)
        broken += errors[accepted].sum() > 0.05 * accepted.sum()
    assert broken <= 30


@pytest.mark.parametrize("signal", [0, 3])
def test_checked_intervals_cover_and_are_never_wider_than_the_checks_alone(signal):
    random, ones = np.random.default_rng(0), np.ones(5000)
    truths = (random.random((5000, 3)) < [0.01, 0.1, 0.5]) * 1.0
    guesses = 1 / (1 + np.exp(signal * (1 - 2 * truths) + random.standard_normal(truths.shape)))
    covered = []
    for _ in range(300):
        rows = random.permutation(5000)[:200]
        found = prediction_powered(
            truths[rows], guesses[rows], ones[rows], guesses, ones, rows_predicted=5000
        )
        covered.append(list(map(holds, found, truths.mean(axis=0))))
        for estimate, seen in zip(found, truths[rows].mean(axis=0), strict=True):
            wilson = 2 * Z * np.sqrt(200 * seen * (1 - seen) + Z**2 / 4) / (200 + Z**2)
            assert estimate.high - estimate.low <= wilson
    assert np.mean(covered, axis=0).min() > 0.86


def test_the_example_of_the_docs_runs(domain, tmp_path, monkeypatch):
    model, features, labels = domain
    monkeypatch.chdir(tmp_path)
    model.save("model")
    monkeypatch.setattr(afield, "read", lambda _: afield.Dataset(features, None, None))
    page = (Path(__file__).parents[2] / "docs" / "trust.md").read_text("utf-8")
    names = {"ask": lambda row: labels[(features == row).all(axis=1).argmax()]}
    exec(page.split("```python\n")[1].split("```")[0], names)
    assert names["cut"].checked
    assert names["accepted"].mean() == pytest.approx(names["cut"].share)
