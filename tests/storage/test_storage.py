"""Saved models open unchanged, or say what is wrong."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import World, reviews

import afield
from afield import AfieldError, Classifier
from afield.heads.auto import Auto

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture
def saved(tmp_path):
    Classifier().fit(*World().draw(50)).save(tmp_path / "model")
    return tmp_path / "model"


@given(
    seed=st.integers(0, 99),
    classes=st.integers(2, 5),
    method=st.sampled_from(["auto", "co4s", Auto(shrinkage=2.0)]),
    correction=st.sampled_from(["auto", "none", "mean", "median", "random"]),
)
def test_save_then_load_changes_nothing(tmp_path_factory, seed, classes, method, correction):
    world, folder = World(classes, seed=seed), tmp_path_factory.mktemp("model")
    target, other = world.draw(40)[0], world.draw(40, offset=1)[0]
    model = Classifier(method=method, correction=correction).fit(*world.sources(20)).adapt(target)
    model.save(folder)
    loaded = afield.load(folder)
    assert loaded.get_params() == model.get_params()
    assert loaded.class_shares_ == model.class_shares_
    for one, two in ((model, loaded), (model.adapt(other), loaded.adapt(other))):
        np.testing.assert_array_equal(one.predict_proba(other), two.predict_proba(other))


def test_a_text_model_keeps_its_exits_and_no_text(text_model, tmp_path):
    texts = reviews(200, seed=2)["text"]
    local = text_model.adapt(texts)
    local.save(tmp_path / "model")
    loaded = afield.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(texts), local.predict_proba(texts))
    files = {file.name: file.read_bytes() for file in (tmp_path / "model").iterdir()}
    assert set(files) == {"model.json", "weights.safetensors"}
    assert not any(b"lovely" in content for content in files.values())


def test_format_1_still_opens():
    recorded = json.loads((FORMAT_1 / "answers.json").read_text())
    features = np.array(recorded["features"])
    model = afield.load(FORMAT_1 / "model")
    assert model.classes_.tolist() == ["cat", "dog", "owl"]
    np.testing.assert_allclose(model.predict_proba(features), recorded["adapted"], atol=1e-6)
    assert list(model.adapt(features).predict(features)) == recorded["labels"]
    assert list(afield.Stream.load(FORMAT_1 / "model").predict(features)) == recorded["labels"]


@pytest.mark.parametrize(
    ("version", "name"), [(2, "ddn"), (2, "arm"), (3, "columns"), (3, "frame")]
)
def test_later_formats_still_open(version, name):
    folder = FORMAT_1.with_name(f"format_{version}")
    recorded = json.loads((folder / "answers.json").read_text())
    features, model = np.array(recorded["features"]), afield.load(folder / name)
    for local, answers in zip((model, model.adapt(features)), recorded[name], strict=True):
        np.testing.assert_allclose(local.predict_proba(features), answers, atol=1e-5)


@pytest.mark.parametrize("name", ["taught", "tags", "texts"])
def test_format_4_still_opens(name):
    folder = FORMAT_1.with_name("format_4")
    recorded = json.loads((folder / "answers.json").read_text())
    inputs = recorded["texts"] if name == "texts" else recorded["features"]
    answers = afield.load(folder / name).predict_details(inputs)
    for field, wanted in recorded[f"{name}_answers"].items():
        np.testing.assert_allclose(getattr(answers, field), wanted, atol=1e-3)


def test_format_3_keeps_the_names_of_columns():
    folder = FORMAT_1.with_name("format_3")
    assert afield.load(folder / "frame").feature_names_in_[-1] == "column_5"
    columns = afield.load(folder / "columns").model_.summary.columns
    assert columns == {"label": "stars", "domain": "shop"}


def edit(folder, **changes):
    file = folder / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit(folder, format_version=99), "newer afield"),
        (lambda folder: edit(folder, classes=[0]), "damaged"),
        (lambda folder: edit(folder, stages=None), "damaged"),
        (lambda folder: edit(folder, settings={"method": {}}), "damaged"),
        (lambda folder: (folder / "model.json").write_text('{"format_'), "damaged"),
        (lambda folder: (folder / "model.json").unlink(), "incomplete"),
        (lambda folder: (folder / "weights.safetensors").unlink(), "incomplete"),
        (lambda folder: (folder / "weights.safetensors").write_bytes(b"x" * 99), "checksum"),
        (lambda folder: folder.rename(folder.with_name("other")), "no model at"),
    ],
)
def test_a_model_that_cannot_be_used_says_why(damage, message, saved):
    damage(saved)
    with pytest.raises(AfieldError, match=message):
        afield.load(saved)


def test_saves_and_loads_at_once_always_meet_a_whole_model(tmp_path):
    models = [Classifier().fit(*World(classes).draw(50)) for classes in (2, 3, 4)]

    def save_and_load(model, folder):
        model.save(folder)
        return len(afield.load(folder).classes_)

    with ThreadPoolExecutor(3) as pool:
        for number in range(30):
            folder = tmp_path / str(number // 2)
            assert set(pool.map(save_and_load, models, [folder] * 3)) <= {2, 3, 4}
            assert {file.name for file in folder.iterdir()} == {"model.json", "weights.safetensors"}


def test_only_a_model_is_replaced_and_other_files_stay(saved, tmp_path):
    model = Classifier().fit(*World(3).draw(50))
    (saved / "notes.txt").write_text("mine")
    model.save(saved)
    assert len(afield.load(saved).classes_) == 3
    assert (saved / "notes.txt").read_text() == "mine"
    (tmp_path / "model.json").write_text('{"format": "layers-model"}')
    for place in (tmp_path, saved / "notes.txt"):
        with pytest.raises(AfieldError, match="is not a model"):
            model.save(place)
