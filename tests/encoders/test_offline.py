"""A model that is saved with its encoder needs nothing else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import World, reviews
from tiny_encoders import build

import afield
from afield import AfieldError, Classifier

TABLE = reviews(60)
TEXTS = reviews(20, seed=1)["text"].to_list()


def fitted(encoder):
    return Classifier(encoder).fit(TABLE["text"], TABLE["label"])


def check_the_copy_is_read(model, inputs, original, cache, folder):
    model.save(folder / "model", with_encoder=True)
    wanted = model.predict_proba(inputs)
    shutil.rmtree(original)
    shutil.rmtree(cache)
    found = afield.load(folder / "model").predict_proba(inputs)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def copies(folder):
    return sorted(Path(folder).glob("encoder-*"))


@pytest.fixture
def original(tiny, tmp_path):
    return Path(shutil.copytree(tiny("bert"), tmp_path / "original"))


@pytest.fixture
def model(original, tmp_path):
    """A model that has been saved to `tmp_path / "model"` with its encoder."""
    model = fitted(original)
    model.save(tmp_path / "model", with_encoder=True)
    return model


def test_a_hub_model_runs_on_a_bare_machine(original, run, tmp_path, monkeypatch):
    """The hub's cache holds links to its files, which must be followed."""
    repository, commit = tmp_path / "hub" / "models--someone--tiny", "c0ffee12" * 5
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    for file in original.iterdir():
        (snapshot / file.name).symlink_to(file)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    TABLE.write_csv("labelled.csv")
    pl.DataFrame({"text": TEXTS}).write_csv("new.csv")
    run("fit", "labelled.csv", "-o", "with", "--encoder", "someone/tiny", "--with-encoder")
    run("fit", "labelled.csv", "-o", "without", "--encoder", "someone/tiny")
    run("adapt", "without", "new.csv", "-o", "adapted", "--with-encoder")
    wanted = run("predict", "without", "new.csv", "--probabilities").out
    shutil.rmtree(original)
    shutil.rmtree("hub")
    Path("with").rename("moved")

    def predict(folder):
        empty = {name: str(tmp_path / folder / name) for name in ("HF_HOME", "AFIELD_CACHE")}
        return subprocess.run(
            [sys.executable, "-m", "afield", "predict", folder, "new.csv", "--probabilities"],
            env=os.environ | empty | {"HF_HUB_OFFLINE": "1"},
            capture_output=True,
            text=True,
            timeout=120,
        )

    assert predict("moved").stdout == predict("adapted").stdout == wanted
    assert "could not be fetched" in predict("without").stderr


@pytest.mark.parametrize("family", ["gpt2", "dinov2", "timm"])
def test_every_runtime_reads_the_copy(family, tiny, photos, tmp_path, empty_cache):
    original, images = shutil.copytree(tiny(family), tmp_path / "original"), afield.read(photos)
    inputs, labels = (TEXTS, [0, 1] * 10) if family == "gpt2" else (images.inputs, images.labels)
    size = 24 if family == "dinov2" else None
    model = Classifier(original, image_size=size).fit(inputs, labels)
    check_the_copy_is_read(model, inputs, original, empty_cache, tmp_path)


def test_tuned_layers_lie_on_the_copy(original, tmp_path, empty_cache):
    method = afield.make_method("erm", steps=4, encoder_rate=0.01, keep="last")
    model = Classifier(original, method, tune=1).fit(TABLE["text"], TABLE["label"])
    check_the_copy_is_read(model, TEXTS, original, empty_cache, tmp_path)


def test_what_comes_of_such_a_model_keeps_the_encoder(model, original, tmp_path):
    wanted = model.adapt(TEXTS).predict_proba(TEXTS), model.stream().predict_proba(TEXTS)
    shutil.rmtree(original)
    loaded = afield.load(tmp_path / "model")
    loaded.save(tmp_path / "model")
    loaded.adapt(TEXTS).save(tmp_path / "adapted")
    loaded.stream().save(tmp_path / "stream")
    shutil.rmtree(tmp_path / "model")
    for folder, answers in zip(("adapted", "stream"), wanted, strict=True):
        opened = (afield.load if folder == "adapted" else afield.Stream.load)(tmp_path / folder)
        np.testing.assert_array_equal(opened.predict_proba(TEXTS), answers)


def test_saving_over_leaves_only_the_encoder_that_is_needed(model, tiny, tmp_path):
    folder, other = tmp_path / "model", fitted(tiny("roberta"))
    before = copies(folder)
    other.save(folder, with_encoder=True)
    assert len(before) == len(copies(folder)) == 1
    assert copies(folder) != before
    np.testing.assert_array_equal(
        afield.load(folder).predict_proba(TEXTS), other.predict_proba(TEXTS)
    )
    model.save(folder)
    assert not copies(folder)
    Classifier().fit(*World().draw(50)).save(folder, with_encoder=True)
    assert len(list(folder.iterdir())) == 2


def test_a_model_can_be_fitted_again_on_the_copy_that_it_replaces(model, original, tmp_path):
    wanted = model.predict_proba(TEXTS)
    shutil.rmtree(original)
    fitted(*copies(tmp_path / "model")).save(tmp_path / "model")
    (tmp_path / "model").rename(tmp_path / "moved")
    np.testing.assert_array_equal(afield.load(tmp_path / "moved").predict_proba(TEXTS), wanted)


@pytest.mark.parametrize(
    "damage",
    [
        shutil.rmtree,
        lambda copy: (copy / "tokenizer.json").unlink(),
        lambda copy: (copy / "config.json").write_text("{"),
        lambda copy: os.truncate(copy / "model.safetensors", 9999),
    ],
)
def test_a_damaged_copy_is_refused_and_saving_again_mends_it(damage, model, tmp_path):
    damage(*copies(folder := tmp_path / "model"))
    with pytest.raises(AfieldError, match="damaged or incomplete"):
        afield.load(folder)
    model.save(folder, with_encoder=True)
    np.testing.assert_array_equal(
        afield.load(folder).predict_proba(TEXTS), model.predict_proba(TEXTS)
    )


def test_an_encoder_that_changed_after_fit_is_not_saved(model, original, tmp_path):
    build("bert", original, seed=1)
    with pytest.raises(AfieldError, match="has changed"):
        model.save(tmp_path / "new", with_encoder=True)
    assert not (tmp_path / "new").exists()


def test_a_failed_copy_leaves_the_earlier_model(model, tiny, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    folder, other = tmp_path / "model", fitted(tiny("roberta"))
    before = sorted(folder.rglob("*"))
    monkeypatch.setattr(shutil, "copyfile", full)
    with pytest.raises(AfieldError, match="No space left"):
        other.save(folder, with_encoder=True)
    assert sorted(folder.rglob("*")) == before
    assert afield.load(folder).encoder_ == model.encoder_
