"""Labels as lists, matrices and frames."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array

import afield

RANDOM = np.random.default_rng(0)
TAGS = RANDOM.random((400, 3)) < [0.5, 0.3, 0.2]
FEATURES = 6 * TAGS @ np.eye(3, 10) + RANDOM.standard_normal((400, 10))
NAMES = ["z", "a", "m"]
FORMS = {
    "matrix": lambda rows: rows.astype(int),
    "sparse": lambda rows: csr_array(rows.astype(int)),
    "nested": lambda rows: rows.astype(int).tolist(),
    "pandas": lambda rows: pd.DataFrame(rows, columns=NAMES),
    "polars": lambda rows: pl.DataFrame(rows.astype(int), NAMES, orient="row"),
    "lists": lambda rows: [list(np.array(NAMES)[row]) for row in rows],
}


def as_matrix(labels, form):
    if form == "lists":
        return np.array([[name in row for name in NAMES] for row in labels])
    if form in ("pandas", "polars"):
        assert type(labels).__module__.startswith(form) and list(labels.columns) == NAMES
    return np.asarray(labels) == 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("one_hot", [False, True])
def test_answers_come_in_the_form_of_the_labels(form, one_hot, tmp_path):
    rows = TAGS.sum(axis=1) == 1 if one_hot else slice(None)
    features, labels = FEATURES[rows], FORMS[form](TAGS[rows])
    afield.Classifier().fit(features, labels).save(tmp_path / "model")
    model = afield.load(tmp_path / "model").adapt(features)
    assert (as_matrix(model.predict(features), form) == TAGS[rows]).mean() > 0.98
    assert model.score(features, labels) > 0.95
    assert np.allclose(model.predict_proba(features).sum(axis=1), 1) == one_hot


def test_a_column_that_no_row_has_stays_in_the_answers():
    labels = np.insert(TAGS, 1, False, axis=1).astype(int)
    answers = afield.Classifier().fit(FEATURES, labels).predict(FEATURES)
    assert answers.shape == labels.shape
    assert (answers == labels).mean() > 0.98


def test_a_row_may_have_no_label_and_none_is_not_labelled():
    labels = FORMS["lists"](TAGS)
    model = afield.Classifier().fit(FEATURES, [None] * 50 + labels[50:])
    assert model.model_.summary.rows == 350
    rows = np.vstack([np.zeros(10), np.full(10, np.nan)])
    answers = model.predict_details(rows)
    assert answers.to_frame()["prediction"].to_list() == [[], None]
    assert answers.unknown[0] > 0.9


def test_one_row_a_class_is_a_source_unless_the_labels_are_ids():
    names = [f"{first}{second}" for first in "abcdef" for second in "uvwxyz"]
    features = np.eye(len(names))
    model = afield.Classifier().fit(features, names)
    assert (model.expected_score_, list(model.predict(features))) == (None, names)
    with pytest.raises(afield.AfieldError, match="label of its own"):
        afield.Classifier().fit(features, [f"ticket-{row}" for row in range(len(names))])


def test_later_labels_are_read_as_those_of_fit_were():
    named = afield.Classifier().fit(FEATURES, FORMS["pandas"](TAGS))
    assert named.score(FEATURES, TAGS) > 0.95
    numbered = afield.Classifier().fit(FEATURES, [list(np.flatnonzero(row)) for row in TAGS])
    taught = numbered.adapt(FEATURES, [[0, 1]] + [None] * 399)
    assert taught.predict(FEATURES[:1])[0] == [0, 1]


def test_a_label_that_is_no_class_makes_its_row_wrong():
    lists = FORMS["lists"](TAGS)
    model = afield.Classifier().fit(FEATURES, lists)
    assert model.score(FEATURES, [[*row, "other"] for row in lists]) == 0


def test_rows_that_were_taught_are_not_scored():
    labels = TAGS[:, 0]
    model = afield.Classifier().fit(FEATURES, labels)
    taught = model.adapt(FEATURES, [*labels[:300], *[None] * 100])
    assert taught.score(FEATURES, [*labels[:300], *~labels[300:]]) < 0.05
    assert list(taught.predict([None])) == [None]


def test_a_method_of_one_class_a_row_says_so():
    with pytest.raises(afield.AfieldError, match="co4s takes one label a row"):
        afield.Classifier(method="co4s").fit(FEATURES, TAGS)


def test_a_model_of_one_class_a_row_refuses_several():
    model = afield.Classifier().fit(FEATURES, TAGS[:, 0])
    with pytest.raises(afield.AfieldError, match="gives a row one class"):
        model.adapt(FEATURES, [[True, False, "x"]] + [None] * 399)
