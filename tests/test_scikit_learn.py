"""Classifier in scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from samples import World, reviews
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import afield
from afield import AdaptingClassifier, AfieldError, Classifier


@pytest.mark.filterwarnings("ignore:Estimator Classifier does not inherit")
def test_the_stock_checks_pass():
    results = check_estimator(Classifier("precomputed"), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_a_clone_is_unfitted_and_a_pickle_is_not(text_model):
    with pytest.raises(NotFittedError):
        clone(text_model).predict(["great"])
    assert pickle.loads(pickle.dumps(text_model)).predict(["great fine"]) == ["good"]


def test_a_search_over_domains_finds_the_better_method():
    features, labels, domains = World().sources(100)
    grid = {"method": [afield.make_method("co4s", epochs=1, learning_rate=1e-7), "auto"]}
    search = GridSearchCV(Classifier("precomputed"), grid, cv=LeaveOneGroupOut())
    assert search.fit(features, labels, groups=domains, domains=domains).best_index_ == 1


def test_a_search_can_choose_the_correction_of_an_adapting_classifier():
    world = World()
    parts = [world.draw(300, offset=world.far(side)) for side in (1, -1)]
    features, labels = map(np.concatenate, zip(*parts, strict=True))
    grid = {"adaptingclassifier__correction": ["none", "mean"]}
    pipeline = make_pipeline(StandardScaler(), AdaptingClassifier())
    search = GridSearchCV(pipeline, grid, cv=LeaveOneGroupOut(), scoring="f1_macro")
    search.fit(features, labels, groups=np.repeat([0, 1], 300))
    plain, shifted = search.cv_results_["mean_test_score"]
    assert shifted > plain + 0.1


def test_an_adapting_classifier_keeps_what_adapt_was_told():
    features, labels, domains = World().sources(100)
    local = AdaptingClassifier().fit(features, labels, domains).adapt(features, balance={0: 1.0})
    assert set(local.predict(features)) == {0}


def test_a_frame_that_still_holds_the_labels_is_refused():
    table = reviews(20).select("text", "label")
    with pytest.raises(AfieldError, match="column of labels"):
        Classifier().fit(table, table["label"])


@pytest.mark.parametrize("alias", [None, "groups"])
def test_metadata_routing_brings_the_domains_through_a_pipeline(alias):
    features, labels, domains = World().sources(100)
    model = Classifier().set_fit_request(domains=alias) if alias else Classifier()
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(
            *(make_pipeline(StandardScaler(), model), features, labels),
            cv=LeaveOneGroupOut(),
            params={"groups": domains, alias or "domains": domains},
            return_estimator=True,
        )
    assert {len(fitted[-1].domains_) for fitted in found["estimator"]} == {len(set(domains)) - 1}
    assert found["test_score"].min() > 0.7


def test_texts_go_through_a_pipeline(tiny):
    table = reviews(120)
    lower = FunctionTransformer(lambda texts: [text.lower() for text in texts])
    pipeline = make_pipeline(lower, Classifier(tiny("bert")))
    pipeline.fit(table["text"], table["label"], classifier__domains=table["domain"])
    assert pipeline.predict(["GREAT FINE"]) == ["good"]


def test_a_frame_with_its_columns_in_another_order_is_refused(tmp_path):
    features, labels, _ = World().sources(50)
    frame = pd.DataFrame(features).add_prefix("x")
    Classifier().fit(frame, labels).save(tmp_path / "model")
    model = afield.load(tmp_path / "model")
    assert list(model.feature_names_in_) == list(frame.columns)
    np.testing.assert_array_equal(model.predict(frame), model.predict(features))
    for call in (model.predict, model.adapt, model.stream().predict):
        with pytest.raises(AfieldError, match="in that order"):
            call(frame.iloc[:, ::-1])
