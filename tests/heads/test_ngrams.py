import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import FILLERS, WORDS, reviews

import afield
from afield import Classifier
from afield.heads.ngrams import hash_ngrams

NEW = reviews(400, seed=1)


def buried(table, seed):
    """Each review in the middle of a text, where a short encoder does not reach."""
    random = np.random.default_rng(seed)
    return [
        " ".join([*random.choice(FILLERS[:5], 12), text, *random.choice(FILLERS[:5], 12)])
        for text in table["text"]
    ]


def test_words_past_the_encoders_reach_still_decide_also_once_saved(tiny, tmp_path):
    source = reviews(300)
    model = Classifier(tiny("bert"), max_length=12).fit(buried(source, 0), source["label"])
    texts = buried(NEW, 1)
    assert model.expected_score_ > 0.9
    assert model.adapt(texts).score(texts, NEW["label"]) > 0.9
    model.save(tmp_path / "model")
    opened = afield.load(tmp_path / "model")
    np.testing.assert_array_equal(opened.predict_proba(texts), model.predict_proba(texts))


def test_what_one_row_alone_says_is_not_stored_even_if_the_row_repeats(tiny):
    table = reviews(100)
    texts, labels = [*table["text"], *["? , a"] * 5], [*table["label"], *["good"] * 5]
    model = Classifier(tiny("bert")).fit(texts, labels).model_
    secret, common = hash_ngrams(model.encoder, model.inputs(["? , a", WORDS["good"][0]]))
    assert not np.isin(secret, model.ngrams.buckets).any()
    assert np.isin(common, model.ngrams.buckets).all()


@pytest.fixture(scope="module")
def adapted(text_model):
    return text_model.adapt(NEW["text"])


def test_clear_rows_of_an_adapted_domain_skip_the_encoder(adapted, empty_cache, encoded):
    other = reviews(200, seed=2)
    answers = adapted.predict_details(other["text"])
    assert len(dict(encoded)) < 100
    accuracy = np.mean(answers.labels == other["label"].to_numpy())
    assert accuracy > 0.97
    assert answers.confidence.mean() == pytest.approx(accuracy, abs=0.03)


def test_a_text_with_no_telling_word_goes_to_the_encoder(adapted, empty_cache, encoded):
    labels = adapted.predict(["? , ? ,", None])
    assert len(dict(encoded)) == 1
    assert labels[1] is None


def test_an_exact_model_encodes_every_row(tiny, empty_cache, encoded):
    source, other = reviews(180), reviews(50, seed=2)
    model = Classifier(tiny("bert"), exact=True).fit(source["text"], source["label"])
    local = model.adapt(NEW["text"])
    encoded.clear()
    local.predict(other["text"])
    assert len(dict(encoded)) == 50


@given(st.lists(st.text(max_size=30), min_size=1, max_size=5))
def test_any_text_gets_the_same_answer_alone_and_among_others(adapted, texts):
    alone = adapted.predict_proba(["fine", *texts])[1:]
    among = adapted.predict_proba([*NEW["text"][:5], *texts])[5:]
    np.testing.assert_allclose(alone, among, atol=1e-9)
