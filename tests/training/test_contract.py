"""What holds for every method."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from samples import World, reviews
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import afield
from afield import AfieldError, Classifier, make_method
from afield.methods.registry import METHODS

TRAINED = [name for name in METHODS if name != "auto"]
TWO_SOURCES = "groupdro vrex fishr mldg coral mmd dann cdann els da-coral mdsdi pda".split()  # noqa: SIM905
SHAPE_FEATURES = "coral mmd dann cdann els sagnet eagle swav domclp".split()  # noqa: SIM905
WORDS = {"label_words": "good:great,bad:awful"}


def quick(name, steps=40, **settings):
    if name == "auto":
        return name
    settings = {"steps": steps, "batch_size": 16, "learning_rate": 1e-2} | settings
    return make_method(name, **settings, **(WORDS if name == "pda" else {}))


def task(name, tiny):
    """The encoder, the sources, and a new domain."""
    if name == "pda":
        source, new = reviews(240), reviews(60, seed=1)
        return (
            tiny("roberta"),
            [c.to_numpy() for c in source],
            (new["text"].to_numpy(), new["label"]),
        )
    world = World(3, width=8, separation=4.5)
    return "precomputed", world.sources(80), world.draw(90, offset=0.1)


@pytest.mark.parametrize("name", METHODS)
def test_it_learns_saves_and_takes_every_correction(name, tiny, tmp_path):
    encoder, source, (new, truth) = task(name, tiny)
    model = Classifier(encoder, quick(name)).fit(*source)
    assert model.score(new, truth) > 0.8
    model.save(tmp_path / "model")
    loaded = afield.load(tmp_path / "model")
    assert loaded.method == model.method
    for correction in ("none", "safe", "mean", "median", "random", "random-scaled"):
        local = model.set_params(correction=correction).adapt(new)
        probabilities = local.predict_proba(new)
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        assert "random" in correction or local.score(new, truth) > 0.75
        np.testing.assert_allclose(local.predict_proba(new[7:8]), probabilities[7:8], atol=1e-9)
        again = loaded.set_params(correction=correction).adapt(new[::-1])
        again.save(tmp_path / "adapted")
        np.testing.assert_allclose(
            afield.load(tmp_path / "adapted").predict_proba(new), probabilities, atol=1e-5
        )
    assert np.mean(model.stream().predict(new) == np.asarray(truth)) > 0.75


@pytest.mark.parametrize("name", TRAINED)
def test_a_seed_decides_the_result_and_swad_is_an_option(name, tiny):
    encoder, source, (new, _) = task(name, tiny)

    def answers(seed, **settings):
        method = quick(name, 8, holdout=0.2, **settings)
        return Classifier(encoder, method, random_state=seed).fit(*source).predict_proba(new)

    first = answers(0)
    np.testing.assert_array_equal(answers(0), first)
    assert not np.allclose(answers(1), first)
    assert not np.allclose(answers(0, swad=True, check_every=4), first)


@pytest.mark.parametrize("name", TRAINED)
def test_it_trains_through_an_encoder(name, tiny, photos):
    table, images = reviews(36), afield.read(photos)
    tasks = [("roberta", *table), ("timm", images.inputs, images.labels, images.domains)]
    for family, inputs, *rest in tasks[: 1 if name == "pda" else 2]:
        method = quick(name, 3, batch_size=4, learning_rate=1e-3, keep="last")
        model = Classifier(tiny(family), method, tune=1).fit(inputs, *rest)
        assert model.model_.encoder.tuned.weights
        assert np.isfinite(model.adapt(inputs).predict_proba(inputs)).all()


@pytest.mark.parametrize("name", TRAINED)
def test_one_source_works_or_is_refused_before_encoding(name, tiny, encoded):
    table = reviews(40, seed=5)
    model = Classifier(tiny("roberta"), quick(name, 4))
    if name in TWO_SOURCES:
        with pytest.raises(AfieldError, match="needs 2 of them"):
            model.fit(table["text"], table["label"])
        assert not encoded
    else:
        assert len(model.fit(table["text"], table["label"]).predict(table["text"])) == 40


@pytest.mark.parametrize("name", [name for name in TRAINED if name != "pda"])
def test_tiny_and_lopsided_sources_are_enough(name):
    features = np.random.default_rng(0).normal(size=(7, 3)) * [1, 1e4, 0] + 5
    model = Classifier(method=quick(name, 6, learning_rate=1e-3))
    model.fit(features, list("aabbbac"), list("xxxxxyz"))
    assert np.isfinite(model.adapt(features).predict_proba(features)).all()


@pytest.mark.parametrize("name", SHAPE_FEATURES)
def test_a_penalty_on_features_needs_and_moves_an_adapter(name):
    source, (new, _) = World().sources(40), World().draw(20)
    with pytest.raises(AfieldError, match="nothing to train"):
        Classifier(method=quick(name, adapter_width=0)).fit(*source)
    without, with_it = (
        Classifier(method=quick(name, 6, penalty=penalty, keep="last")).fit(*source).model_
        for penalty in (0.0, 5.0)
    )
    assert not np.allclose(without.final.embed(new), with_it.final.embed(new), atol=1e-3)


@pytest.mark.parametrize(
    ("family", "inputs", "settings", "message"),
    [
        ("bert", "texts", {}, "masked-word head"),
        ("roberta", "texts", {"label_words": "nice:great"}, "The classes are 'bad', 'good'"),
        ("vit", "images", {}, "takes no images"),
    ],
)
def test_pda_says_what_it_lacks(family, inputs, settings, message, tiny, photos, encoded):
    data = afield.read(reviews(30, seed=6) if inputs == "texts" else photos)
    with pytest.raises(AfieldError, match=message):
        afield.evaluate(data, methods=["erm", make_method("pda", **settings)], encoder=tiny(family))
    assert not encoded


@pytest.mark.parametrize("name", METHODS)
def test_every_setting_reads_from_text_and_a_misspelt_one_is_refused(name):
    usual = make_method(name)
    assert usual.name == name
    as_text = {key: str(value) for key, value in vars(usual).items() if value is not None}
    assert make_method(name.upper(), **as_text) == usual
    with pytest.raises(AfieldError, match="no setting 'pennalty'"):
        make_method(name, pennalty=1)
    for key, value in vars(usual).items():
        if type(value) in (int, float):
            for wrong in (-1, float("nan")):
                with pytest.raises(AfieldError, match=key):
                    dataclasses.replace(usual, **{key: wrong})


def test_settings_on_the_command_line_go_to_the_methods_that_have_them(run):
    features, labels, domains = World().sources(30)
    pl.DataFrame({"features": features, "label": labels, "domain": domains}).write_parquet(
        "d.parquet"
    )
    command = ["evaluate", "d.parquet", "--target", "a", "--json", "--set", "steps=5"]
    command += ["--method", "auto", "--method", "ddn", "--method", "coral"]
    found = json.loads(run(*command, "--set", "ddn.penalty=3", "--set", "swad=yes").out)
    assert {result["method"]: result["settings"] for result in found["results"]} == {
        "auto": {},
        "ddn": {"steps": 5, "swad": True, "penalty": 3},
        "coral": {"steps": 5, "swad": True},
    }
    assert "Did you mean penalty?" in run(*command, "--set", "penalti=3", status=2).err
    assert "one of dpcl, none" in run(*command, "--set", "contrast=other", status=2).err


def test_a_model_with_settings_predicts_without_pytorch_and_fits_again(tmp_path):
    source = World().sources(30)
    model = Classifier(method=quick("ddn", 4)).fit(*source)
    model.save(tmp_path / "model")
    program = (
        "import sys, afield, numpy; sys.modules['torch'] = None\n"
        "afield.load('model').adapt(numpy.eye(24)).save('again')\n"
        "afield.load('again').predict(numpy.eye(24))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    again = clone(afield.load(tmp_path / "again")).fit(*source)
    np.testing.assert_array_equal(again.predict_proba(source[0]), model.predict_proba(source[0]))


def test_scikit_learn_can_search_a_methods_settings():
    grid = {"method__learning_rate": [1e-9, 0.02], "method__steps": [20]}
    search = GridSearchCV(Classifier(method="erm"), grid, cv=2).fit(*World().draw(200))
    assert search.best_estimator_.method == make_method("erm", learning_rate=0.02, steps=20)


def test_pda_refuses_another_readout(tiny):
    with pytest.raises(AfieldError, match="one layer at its mask"):
        Classifier(tiny("roberta"), "pda", readout="3,4:mask").fit(*reviews(12))


def test_predict_writes_ddns_expert_weights(run, tiny, text_model):
    table = reviews(60)
    table.write_csv("data.csv")
    run("fit", "data.csv", "-o", "ddn", "--encoder", tiny("bert"), "--method=ddn", "--set=steps=9")
    run("predict", "ddn", "data.csv", "-o", "out.csv", "--expert-weights")
    found = pl.read_csv("out.csv").select("weight_books", "weight_films", "weight_tools")
    np.testing.assert_allclose(found, afield.load("ddn").expert_weights(table["text"]), atol=1e-6)
    text_model.save("auto")
    assert "no experts" in run("predict", "auto", "data.csv", "--expert-weights", status=2).err
