import numpy as np
import pytest
from samples import WORDS, reviews
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import f1_score

from afield import Classifier


def test_many_classes_of_unequal_spread_are_parted_better_than_by_a_discriminant():
    random = np.random.default_rng(0)
    means, spreads = random.normal(0, 1, (12, 20)), np.geomspace(0.3, 2.5, 12)
    labels = np.arange(6000) % 12
    features = means[labels] + random.normal(size=(6000, 20)) * spreads[labels, None]
    source, target = (features[:3000], labels[:3000]), (features[3000:], labels[3000:])
    discriminant = LinearDiscriminantAnalysis().fit(*source).score(*target)
    assert Classifier().fit(*source).score(*target) > discriminant + 0.005


def test_few_rows_are_read_at_the_same_layers_whichever_they_are(tiny):
    tables = [reviews(16, seed) for seed in range(4)]
    models = [Classifier(tiny("bert")).fit(table["text"], table["label"]) for table in tables]
    assert len({model.readout_ for model in models}) == 1


def test_one_row_a_class_is_a_source_that_claims_no_score(tiny):
    model = Classifier(tiny("bert")).fit([" ".join(words) for words in WORDS.values()], list(WORDS))
    assert model.expected_score_ is None
    assert list(model.predict([" ".join(words[::-1]) for words in WORDS.values()])) == list(WORDS)


def tagged(rows, seed):
    random = np.random.default_rng(seed)
    tags = random.random((rows, 4)) < [0.5, 0.2, 0.1, 0.03]
    return 2.5 * tags @ np.eye(4, 24) + random.normal(size=(rows, 24)), tags


def test_each_label_has_a_calibrated_probability_and_about_its_share_of_rows():
    model = Classifier().fit(*tagged(4000, seed=0))
    features, tags = tagged(6000, seed=1)
    answers = model.predict_details(features)
    np.testing.assert_allclose(answers.probabilities.mean(axis=0), tags.mean(axis=0), rtol=0.15)
    np.testing.assert_allclose(answers.indicators.mean(axis=0), tags.mean(axis=0), rtol=0.25)
    score = f1_score(tags, answers.indicators, average="macro")
    assert score > 0.7
    assert model.expected_score_ == pytest.approx(score, abs=0.04)


@pytest.mark.parametrize("rows", [2, 3, 12])
def test_a_label_on_one_row_or_on_all_rows_is_learnt_without_error(rows):
    features = np.random.default_rng(0).normal(size=(rows, 24))
    labels = [["all", "once"], ["all", "other"], *[["all"]] * (rows - 2)]
    answers = Classifier().fit(features, labels).predict_details(features)
    assert np.isfinite(answers.probabilities).all()
    assert all("all" in row for row in answers.values)
