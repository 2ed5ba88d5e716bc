"""The estimator's contract, and what `auto` chooses."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import World, reviews

import afield
from afield import AfieldError, Classifier
from afield.encoders import choice
from afield.io.inputs import as_inputs
from afield.training.co4s import CO4S

NEW = reviews(200, seed=1)


def test_texts_from_a_new_sample_are_classified(text_model):
    local = text_model.adapt(NEW["text"])
    assert local.score(NEW["text"], NEW["label"]) > 0.9
    assert text_model.expected_score_ > 0.85
    assert text_model.class_shares_ is None
    assert local.class_shares_["good"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_pairs_are_classified(family, tiny):
    def pairs(table):
        return [("the plot", text) for text in table["text"]]

    model = Classifier(tiny(family)).fit(pairs(reviews()), reviews()["label"])
    assert model.score(pairs(NEW), NEW["label"]) > 0.8
    assert ("mask" in model.readout_) == (family == "roberta")


@pytest.mark.parametrize("family", ["dinov2", "timm"])
def test_images_are_classified_as_paths_or_objects(family, tiny, photos):
    source = afield.read(photos)
    model = Classifier(tiny(family)).fit(source.inputs, source.labels, source.domains)
    opened = [Image.open(path).copy() for path in source.inputs]
    assert list(model.adapt(opened).predict(opened)) == list(source.labels)


@given(st.permutations(range(40)), st.integers(1, 40))
def test_order_and_batch_size_change_no_prediction(text_model, order, size):
    texts = np.array(NEW["text"][:40], dtype=object)
    local = text_model.adapt(NEW["text"])
    pieces = [local.predict_proba(texts[order[at : at + size]]) for at in range(0, 40, size)]
    np.testing.assert_allclose(np.vstack(pieces), local.predict_proba(texts)[order], atol=1e-12)


@given(st.integers(0, 99), st.sampled_from([1, 2, 30, 600]))
def test_row_order_changes_neither_fit_nor_adapt(seed, rows):
    world = World(classes=3, seed=seed)
    features, labels, domains = world.sources(60)
    target, _ = world.draw(rows, offset=world.far())
    order = world.random.permutation(len(labels))
    one = Classifier().fit(features, labels, domains).adapt(target)
    other = Classifier().fit(features[order], labels[order], domains[order]).adapt(target[::-1])
    np.testing.assert_allclose(one.predict_proba(target), other.predict_proba(target), atol=5e-3)


def test_confident_rows_leave_early_unless_exact(tiny, empty_cache, encoded):
    table = reviews(600)
    for exact in (False, True):
        model = Classifier(tiny("bert"), exact=exact).fit(table["text"], table["label"])
        encoded.clear()
        model.predict(NEW["text"])
        depths, deepest = dict(encoded).values(), int(model.readout_.split(":")[0][-1])
        assert (min(depths) == deepest) == exact


def test_the_exact_path_is_kept_where_int8_would_cost_accuracy(tiny, empty_cache, monkeypatch):
    from afield.encoders.compiled.runtime import CompiledRuntime
    from afield.heads.auto import Auto

    advance, random = CompiledRuntime.advance, np.random.default_rng(0)

    def coarse(self, rows, taps, depth):
        advance(self, rows, taps, depth)
        for row in rows if self.is_quantized else ():
            row.features = {t: f + random.random(32, np.float32) for t, f in row.features.items()}

    monkeypatch.setattr(CompiledRuntime, "advance", coarse)
    monkeypatch.setattr(Auto, "needs", replace(Auto.needs, ngrams=False))  # which would rescue it
    model = Classifier(tiny("bert")).fit(NEW["text"], NEW["label"])
    assert model.model_.encoder.spec.exact


@pytest.mark.parametrize(
    "classes", [[-1, 1], [True, False], ["a", "A"], [0.5, 2.0], ["x", 3], ["007", "7"]]
)
@pytest.mark.parametrize("container", [list, pd.Series])
def test_labels_come_back_as_they_were_given(classes, container, tmp_path):
    features, codes = World(separation=12).draw(40)
    labels = [classes[code] for code in codes]
    Classifier().fit(features, container(labels)).save(tmp_path / "model")
    found = afield.load(tmp_path / "model").predict(features).tolist()
    assert [(type(label), label) for label in found] == [(type(label), label) for label in labels]


def test_rows_with_no_input_or_label_are_counted_and_keep_their_place(tiny, caplog):
    table = reviews(60)
    texts, labels = [None, *table["text"][1:]], pl.Series([*table["label"][:-2], None, ""])
    model = Classifier(tiny("bert")).fit(texts, labels)
    assert "1 of 60 rows, as they have no input" in caplog.text
    assert "2 of 60 rows, as they have no label" in caplog.text
    assert model.predict(["great fine", None, float("nan")]).tolist() == ["good", None, None]
    assert model.predict([None]).tolist() == [None]
    assert model.predict_proba([]).shape == (0, 2)


def test_probabilities_are_calibrated_even_when_features_outnumber_rows():
    world = World(classes=3, width=300)
    model = Classifier().fit(*world.sources(100))
    features, labels = world.draw(5000)
    confidence = model.predict_proba(features).max(axis=1).mean()
    assert -0.1 < confidence - model.score(features, labels) < 0.03
    assert model.expected_score_ == pytest.approx(model.score(features, labels), abs=0.08)


def test_a_rare_class_is_not_swamped():
    world = World()
    model = Classifier().fit(*world.draw(2000, [0.97, 0.03]))
    assert model.score(*world.draw(500, [0, 1])) > 0.8


@pytest.mark.parametrize(
    "domain_of",
    [
        lambda labels: np.where(labels == 0, 0, np.arange(len(labels)) % 3),  # one has a class
        lambda labels: labels,  # a file for each class
        lambda labels: np.arange(len(labels)),
    ],
)
def test_domains_may_lack_classes(domain_of):
    world = World(classes=3, separation=5)
    features, labels = world.draw(600)
    model = Classifier().fit(features, labels, domain_of(labels))
    target, truth = world.draw(500)
    assert model.adapt(target).score(target, truth) > 0.95
    assert model.expected_score_ > 0.95


@pytest.mark.parametrize(("classes", "each"), [(2, 1), (2, 2), (77, 8)])
def test_few_examples_a_class_will_do(classes, each):
    world = World(classes, width=80, separation=14)
    labels = np.tile(np.arange(classes), each)
    model = Classifier().fit(
        world.means[labels] + world.random.normal(size=(len(labels), 80)), labels
    )
    target, truth = world.draw(400)
    assert model.adapt(target).score(target, truth) > 0.8


def test_constant_and_oddly_scaled_features_do_no_harm():
    world = World()
    scale = np.append(10.0 ** np.arange(-6, 6, 0.5)[:-1], 0)
    (features, labels), (target, truth) = world.draw(900), world.draw(900)
    model = Classifier().fit((features + 300) * scale, labels).adapt((target + 300) * scale)
    assert model.score((target + 300) * scale, truth) > 0.87


def test_a_score_leaves_out_rows_with_no_label():
    features, labels, _ = World().sources(100)
    model, some = Classifier().fit(features, labels), [*labels[:150], *[None] * 150]
    assert model.score(features, some) == model.score(features[:150], labels[:150])


def test_the_same_images_are_sampled_wherever_they_lie(photos, tmp_path):
    here = as_inputs(afield.read(photos).inputs).sample(10)
    moved = photos.rename(tmp_path / "moved")
    np.testing.assert_array_equal(as_inputs(afield.read(moved).inputs).sample(10), here)


def test_prediction_imports_no_heavy_library(text_model, tmp_path):
    text_model.save(tmp_path / "model")
    (tmp_path / "new.txt").write_text("the plot is great\n")
    program = (
        "import sys, afield.cli\n"
        "try: afield.cli.main()\n"
        "finally: print({'torch', 'transformers', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, "predict", "model", "new.txt"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "the plot is great,good," in out
    assert out.endswith("set()\n")


@pytest.mark.parametrize(
    ("settings", "inputs", "labels", "message"),
    [
        ({}, ["a", "b"], ["x", "x"], "one class"),
        ({}, ["a", "b"], ["x"], "2 inputs but 1 labels"),
        ({"method": "erm"}, ["a", "b"], [["x", "y"], ["x"]], "one label a row"),
        ({}, "a text", ["x"], "not one str"),
        ({}, ["a", ("b", "c")], [0, 1], "mix"),
        ({}, np.array([[1, np.nan], [1, 2]]), [0, 1], "NaN"),
        ({}, np.eye(2, 10_001), [0, 1], "limit is 10,000"),
        ({"method": CO4S(learning_rate=1e30)}, np.eye(2), [0, 1], "diverged"),
        ({}, np.eye(30), np.arange(30) / 7, "scores"),
        ({"encoder": "precomputed"}, ["a", "b"], [0, 1], "precomputed features"),
        ({"encoder": "./nowhere"}, ["a", "b"], [0, 1], "does not exist"),
        ({"encoder": "not a name!"}, ["a", "b"], [0, 1], "could not be fetched"),
        ({"method": "co5s"}, ["a", "b"], [0, 1], "no method"),
        ({"correction": "meen"}, ["a", "b"], [0, 1], "no correction"),
        ({"max_length": 0}, ["a", "b"], [0, 1], "max_length"),
        ({"readout": "9:mean"}, ["a", "b"], [0, 1], "1 to 4"),
        ({"readout": "middle"}, ["a", "b"], [0, 1], "LAYERS:POOLINGS"),
        ({"device": "tpu"}, ["a", "b"], [0, 1], "not available"),
    ],
)
def test_mistakes_are_refused_before_encoding(settings, inputs, labels, message, tiny, encoded):
    model = Classifier(tiny("bert") if isinstance(inputs, list) else "auto").set_params(**settings)
    with pytest.raises(AfieldError, match=message):
        model.fit(inputs, labels)
    assert not encoded


def test_another_kind_of_input_is_refused(text_model, tiny, photos):
    source = afield.read(photos)
    with pytest.raises(AfieldError, match="takes single texts, but it was given images"):
        text_model.predict(source.inputs)
    with pytest.raises(AfieldError, match="reads text"):
        Classifier(tiny("bert")).fit(source.inputs, source.labels)
    with pytest.raises(AfieldError, match="expecting 24"):
        Classifier().fit(*World().draw(20)).predict(np.ones((2, 5)))


def test_a_target_in_another_language_is_called_out(text_model, caplog):
    text_model.adapt(NEW["text"])
    assert not caplog.text
    text_model.adapt(["Le gouvernement a présenté mardi son nouveau projet de loi."])
    assert "another language (fr)" in caplog.text


@pytest.mark.parametrize(
    ("texts", "multilingual"),
    [
        (["superb value, recommend", "samsung galaxy s21 ultra 5g 128gb"], False),
        (["the parcel came late and was damp", "das Paket kam spät und war feucht"], True),
        (["这个产品非常好用", "质量太差了不推荐"], True),
    ],
)
def test_the_default_encoder_suits_the_language(texts, multilingual, tiny, monkeypatch):
    monkeypatch.setattr(choice, "ENGLISH_TEXTS", tiny("bert"))
    monkeypatch.setattr(choice, "OTHER_TEXTS", tiny("roberta"))
    assert Classifier().fit(texts, [0, 1]).encoder_ == tiny("roberta" if multilingual else "bert")
