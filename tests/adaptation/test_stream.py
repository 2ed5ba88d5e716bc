"""Streams of encoded rows: early exits, and what a model was taught."""

from itertools import compress, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import World, reviews

import afield
from afield import Classifier
from afield.model import Model
from afield.stream import OnlineCorrection

TABLE = reviews(900, seed=11)
TEXTS = TABLE["text"].to_list()


@pytest.fixture(autouse=True)
def _small_sample(monkeypatch):
    """So that a short stream outgrows its sample."""
    monkeypatch.setattr(Model, "sample_size", lambda *_: 160)


def test_most_rows_stop_at_an_early_exit_and_lose_nothing(text_model, encoded, empty_cache):
    stream = text_model.stream()
    stream.predict(TEXTS[:600])
    deepest = max(depth for _, depth in encoded)
    encoded.clear()
    found = stream.predict(TEXTS[600:])
    assert 0 < sum(depth == deepest for _, depth in encoded) < 150
    assert np.mean(found == text_model.adapt(TEXTS).predict(TEXTS[600:])) >= 0.99


@pytest.mark.parametrize("order", ["random", "sorted"])
def test_grouping_and_saving_change_no_answer(order, text_model, tmp_path):
    table = TABLE[:500].sort("label") if order == "sorted" else TABLE[:500]
    texts = [None if row % 50 == 7 else text for row, text in enumerate(table["text"])]
    wanted = text_model.stream().predict_details(texts)

    @settings(max_examples=2)
    @given(st.lists(st.integers(0, 500), min_size=2, max_size=4).map(sorted))
    def check(cuts):
        stream = text_model.stream()
        for start, stop in pairwise([0, *cuts, 500]):
            found = stream.predict_details(texts[start:stop])
            np.testing.assert_allclose(found.probabilities, wanted[start:stop].probabilities, 1e-9)
            np.testing.assert_allclose(found.unknown, wanted[start:stop].unknown, 1e-6)
            stream.save(tmp_path / "stream")
            stream = afield.Stream.load(tmp_path / "stream")

    check()


def test_it_starts_anew_when_a_class_takes_over_among_early_exits(text_model):
    bad, good = (TABLE.filter(label=label)["text"] for label in ("bad", "good"))
    stream = text_model.stream()
    stream.predict(bad)
    stream.predict(good[:60])
    assert stream.class_shares_["good"] > 0.9


@pytest.mark.parametrize("unknown", [0.001, 0.9])
def test_a_domain_of_unknown_rows_gets_no_ngram_exit(unknown, text_model, monkeypatch):
    monkeypatch.setattr(Model, "unknown", lambda _, rows: np.full(len(rows), unknown))
    online = OnlineCorrection(text_model.model_)
    online.predict(text_model.model_.inputs(TEXTS[:160]))
    assert (online.model.adaptation.ngram_exit is None) == (unknown > 0.5)


def test_it_keeps_the_labels_and_classes_that_were_taught():
    world = World(4, separation=6)
    features, labels, domains = world.sources(200)
    model = Classifier().fit(features[labels < 3], labels[labels < 3], domains[labels < 3])
    rows, labels = world.draw(900, offset=world.far() / 2)
    taught = model.adapt(rows[:300], [*labels[:40].tolist(), *[None] * 260])
    stream = taught.stream()
    np.testing.assert_allclose(stream.predict_proba(rows[:100]), taught.predict_proba(rows[:100]))
    assert np.mean(stream.predict(rows[300:])[labels[300:] == 3] == 3) > 0.8
    assert stream.class_shares_[3] == pytest.approx(0.25, abs=0.07)


def test_several_labels_a_row():
    rows = World(3).draw(900)[0]
    tags = [list(compress("abc", row[:3] > 1)) for row in rows]
    model = Classifier().fit(rows[:600], tags[:600])
    found = model.stream().predict(rows[600:])
    assert np.mean([a == b for a, b in zip(found, model.predict(rows[600:]), strict=True)]) > 0.85
