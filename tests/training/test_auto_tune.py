"""`tune="auto"` keeps a tuned encoder only where held-out domains gain."""

import logging

import numpy as np
import polars as pl
import pytest
from samples import FILLERS, TOPICS, World, reviews

import afield
from afield import AfieldError, Classifier


def orderings(rows, seed=0, domains=3, flipped=False):
    """The class is which of two words comes first, which a frozen encoder blurs.

    With `flipped`, the rule is the opposite in every other domain.
    """
    random, table = np.random.default_rng(seed), []
    others = FILLERS + [word for words in TOPICS.values() for word in words]
    for row in range(rows):
        words, domain = list(random.choice(others, 9)), row % domains
        first, last = random.integers(1, 4), random.integers(5, 8)
        words[first], words[last] = random.permutation(["great", "awful"])
        ends_well = (words[last] == "great") != (flipped and domain % 2)
        table.append((" ".join(words), "good" if ends_well else "bad", f"shop{domain}"))
    return pl.DataFrame(table, schema=["text", "label", "domain"], orient="row")


def fitted(encoder, table, **options):
    return Classifier(encoder, **options).fit(table["text"], table["label"], table["domain"])


def test_tuning_learns_what_the_frozen_encoder_cannot(tiny, run, caplog):
    source, new = orderings(1500), orderings(300, seed=1)
    source.write_csv("source.csv")
    with caplog.at_level(logging.INFO):
        said = run("fit", "source.csv", "-o", "model", "--encoder", tiny("bert"), "--tune", "auto")
    assert "will take about" in said.err + caplog.text
    assert "Kept the tuned encoder: on held-out source domains" in said.out
    assert "1,500 rows" in said.out
    tuned, frozen = afield.load("model"), fitted(tiny("bert"), source)
    before, after = (model.score(new["text"], new["label"]) for model in (frozen, tuned))
    assert after > before + 0.05
    assert tuned.model_.encoder.runtime.name.startswith("onnx")


def test_what_does_not_carry_over_to_a_held_out_domain_is_dropped(tiny):
    source = orderings(900, domains=4, flipped=True)
    model, frozen = fitted(tiny("bert"), source, tune="auto"), fitted(tiny("bert"), source)
    assert model.model_.summary.tuning.startswith("Kept the frozen encoder: on held-out source")
    np.testing.assert_array_equal(*(m.predict_proba(source["text"][:50]) for m in (model, frozen)))


def test_a_class_of_one_row_survives_tuning_on_one_domain(tiny):
    source = orderings(1500)
    labels = ["rare", *source["label"][1:]]
    model = Classifier(tiny("bert"), tune="auto").fit(source["text"], labels)
    assert "held-out source rows" in model.model_.summary.tuning
    assert model.classes_.tolist() == ["bad", "good", "rare"]


def test_too_few_rows_keep_the_frozen_encoder_in_evaluate_too(tiny):
    table = reviews(90)
    assert "at least 500 rows" in fitted(tiny("bert"), table, tune="auto").model_.summary.tuning
    data = afield.Dataset(table["text"].to_list(), table["label"], table["domain"])
    tuned, frozen = (afield.evaluate(data, encoder=tiny("bert"), tune=t) for t in ("auto", 0))
    assert [one.macro_f1 for one in tuned.results] == [one.macro_f1 for one in frozen.results]


def test_what_cannot_be_tuned_is_refused(tiny):
    with pytest.raises(AfieldError, match="no layers to tune"):
        Classifier(tune="auto").fit(*World().draw(50))
    with pytest.raises(AfieldError, match="give a number of layers"):
        fitted(tiny("bert"), reviews(30), method="erm", tune="auto")
