"""The docs' example gives an export's probabilities as the library gives the model's."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import VOCABULARY, World, reviews
from tiny_encoders import TEXT, build
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, processors, trainers

import afield
from afield import Classifier
from afield.deploy.export import builder, export
from afield.heads.head import Head
from afield.heads.network import ACTIVATIONS, Layer

PAGE = (Path(__file__).parents[2] / "docs" / "export.md").read_text("utf-8")
START, TEXTS, IMAGES, FEATURES = re.findall(r"```python\n(.*?)```", PAGE, re.S)
PREPARE = {"text": TEXTS, "pair": TEXTS, "image": IMAGES, "features": FEATURES}
COMPILED, TRACED = 1e-6, 1e-4  # the tolerances that the page states
BARE = """
import sys
class Bare:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, *sys.argv[1:]}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Bare())
"""
TABLE = reviews(60)
PAIRS = list(zip(TABLE["text"], TABLE["text"].reverse(), strict=True))
ODD_WORDS = ["Great", "É", ".", " . ", "  ", "\n", "[SEP]", "[MASK]", "<mask>", "<own>", "<new>"]
ODD_WORDS += ["<p>fine</p>", "&amp;", "😍", "👍🏽"]
texts = st.lists(st.sampled_from(VOCABULARY + ODD_WORDS), min_size=1, max_size=30).map(" ".join)
texts = texts.filter(str.strip)


@pytest.fixture
def example(tmp_path):
    """Export a model, and give the example's `predict` for it."""

    def opened(model):
        kind = export(model, tmp_path / "exported").settings["kind"]
        with contextlib.chdir(tmp_path):
            exec(START + PREPARE[kind], names := {})
        return names["predict"]

    return opened


def agree(predict, model, rows, tolerance=COMPILED):
    labels, found, unknown = predict(rows)
    wanted = model.predict_details(rows)
    np.testing.assert_allclose(found, wanted.probabilities, rtol=0, atol=tolerance)
    np.testing.assert_allclose(found, wanted.probabilities, 0.01, 1e-14)  # where it is sure, too
    np.testing.assert_allclose(unknown, wanted.unknown, rtol=0, atol=TRACED)
    decided = np.diff(np.sort(found)[:, -2:])[:, 0] > 2 * tolerance
    assert list(compress(labels, decided)) == wanted.values[decided].tolist()


def agree_on_any_texts(predict, model, *, pairs, tolerance=COMPILED):
    @given(st.lists(st.tuples(texts, texts) if pairs else texts, min_size=1, max_size=5))
    def check(rows):
        agree(predict, model, rows, tolerance)

    check()


@pytest.fixture(scope="module")
def byte_level(tiny, tmp_path_factory):
    """A RoBERTa whose tokenizer minds spaces and case, as the real one does."""

    def encoder(*added):
        folder = shutil.copytree(tiny("roberta"), tmp_path_factory.mktemp("bytes") / "encoder")
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        special = ["<s>", "<pad>", "</s>", "<mask>"]
        trainer = trainers.BpeTrainer(vocab_size=62, special_tokens=special, show_progress=False)
        tokenizer.train_from_iterator([*TABLE["text"], "Great It was ? , . É"], trainer)
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
        tokenizer.add_tokens(list(added))
        tokenizer.save(str(folder / "tokenizer.json"))
        return folder

    return encoder


@pytest.mark.parametrize("kind", PREPARE)
def test_the_example_runs_without_afield(kind, tiny, text_model, photos, run, tmp_path):
    if kind == "text":
        model, rows = text_model, [*reviews(200, seed=1)["text"], "dull " * 400 + "great " * 99]
    elif kind == "pair":
        model, rows = Classifier(tiny("roberta")).fit(PAIRS, TABLE["label"]), PAIRS
    elif kind == "image":
        data = afield.read(photos)
        model, rows = (
            Classifier(tiny("vit")).fit(data.inputs, data.labels),
            [*map(str, data.inputs)],
        )
    else:
        model, rows = (
            Classifier().fit(*World(5).sources(50)),
            World(5).draw(80, offset=1)[0].tolist(),
        )
    (model := model.adapt(rows)).save("model")
    assert "Exported to exported" in run("export", "model", "-o", "exported").out
    work = """
rows = json.load(sys.stdin)
print(np.vstack([predict(part)[1] for part in (rows[:1], rows[1:8], rows[8:])]).tolist())
"""
    allowed = ["numpy", "onnxruntime", "PIL" if kind == "image" else "tokenizers"]
    done = subprocess.run(
        [sys.executable, "-c", BARE + START + PREPARE[kind] + work, *allowed],
        input=json.dumps(rows),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    np.testing.assert_allclose(json.loads(done.stdout), model.predict_proba(rows), 0, COMPILED)


def test_rows_leave_where_they_leave_in_the_library(text_model, example, encoded, empty_cache):
    random = np.random.default_rng(0)
    rows = [" ".join(random.choice(VOCABULARY, random.integers(1, 12))) for _ in range(200)]
    text_model.predict(rows)
    assert len({depth for _, depth in encoded}) > 1
    assert len(encoded) < len(set(rows)) * len(text_model.model_.stages)
    rows += reviews(300, seed=4)["text"].to_list()
    local = text_model.adapt(rows[200:])
    assert local.model_.adaptation.ngram_exit
    for model in (text_model, local):
        predict = example(model)
        agree(predict, model, rows)
    onnx.checker.check_model(empty_cache.parent / "exported" / "model.onnx", full_check=True)


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"readout": "2,last:first+last+mean"}),
        ("bert", {"method": "co4s"}),  # which keeps a text's start alone
        ("distilbert", {"exact": True}),
        ("bytes", {"readout": "3:mask+mean"}),
        ("bytes and added tokens", {"readout": "3:mask"}),
    ],
)
def test_texts_are_framed_and_cut_alike(family, settings, pairs, tiny, byte_level, example):
    added = [AddedToken("<own>", special=True), "<new>"] if "added" in family else []
    encoder = byte_level(*added) if "bytes" in family else tiny(family)
    model = Classifier(encoder, max_length=17, **settings)
    model.fit(PAIRS if pairs else TABLE["text"], TABLE["label"])
    agree_on_any_texts(example(model), model, pairs=pairs)


@pytest.mark.parametrize("width", [6, 384])
def test_int8_rounds_alike_at_any_width(width, example, tmp_path, monkeypatch):
    monkeypatch.setitem(TEXT, "hidden_size", width)
    model = Classifier(build("bert", tmp_path / "encoder"), readout="2:mean")
    model.fit(TABLE["text"], TABLE["domain"])
    assert model.model_.encoder.is_quantized
    agree(example(model), model, reviews(200, seed=3)["text"].to_list())


def test_a_decoder_goes_through_pytorch(tiny, example, tmp_path):
    model = Classifier(tiny("llama"), readout="2,3:last+mean", max_length=17)
    predict = example(model.fit(TABLE["text"], TABLE["label"]))
    agree(predict, model, ["great", "the dull plot"], TRACED)
    agree_on_any_texts(predict, model, pairs=False, tolerance=TRACED)
    no_token = dict.fromkeys(["input_ids", "attention_mask"], np.zeros((1, 1), np.int64))
    assert np.isfinite(predict.__globals__["session"].run(None, no_token)[0]).all()
    with pytest.raises(ValueError, match="blank"):
        predict(["great", " "])
    assert sys.prefix.encode() not in (tmp_path / "exported" / "model.onnx").read_bytes()


def test_tuned_layers_are_exported(tiny, example):
    method = afield.make_method("erm", steps=4, encoder_rate=0.01, keep="last")
    model = Classifier(tiny("bert"), method, tune=1, max_length=9)
    model.fit(PAIRS, TABLE["label"], TABLE["domain"])
    agree_on_any_texts(example(model), model, pairs=True, tolerance=TRACED)


@pytest.mark.parametrize(
    ("family", "size", "tolerance"), [("dinov2", 44, COMPILED), ("resnet", None, TRACED)]
)
def test_images_of_any_form_agree(family, size, tolerance, tiny, photos, example, tmp_path):
    data, random = afield.read(photos), np.random.default_rng(0)
    model = Classifier(tiny(family), image_size=size).fit(data.inputs, data.labels)
    image = Image.fromarray(random.integers(0, 256, (9, 7, 4), np.uint8)).resize((400, 300))
    (turned := Image.Exif())[0x0112] = 6
    image.convert("RGB").save(tmp_path / "turned.jpg", exif=turned)
    image.convert("CMYK").save(tmp_path / "print.jpg")
    for mode in ("RGBA", "LA", "L", "P"):
        image.convert(mode).save(tmp_path / f"{mode}.png")
    agree(predict := example(model), model, [*map(str, tmp_path.glob("*.??g"))], tolerance)
    Image.new("I;16", (9, 9), 30_000).save(tmp_path / "deep.png")
    with pytest.raises(ValueError, match="8 bits"):  # which Pillow would clip to white
        predict([tmp_path / "deep.png"])


@pytest.mark.parametrize("classes", [2, 12])
@pytest.mark.parametrize("method", ["auto", "ddn", "erm", "mscl", "arm"])
def test_methods_and_their_corrections_agree(method, classes, example):
    world = World(classes)
    rows = world.draw(200, offset=world.far())[0]
    chosen = method if method == "auto" else afield.make_method(method, steps=10)
    model = Classifier(method=chosen).fit(*world.sources(60))
    agree(example(model), model, rows)
    for correction in ("safe", "mean"):
        local = model.set_params(correction=correction).adapt(rows)
        assert np.abs(local.predict_proba(rows) - model.predict_proba(rows)).max() > 1e-3
        agree(example(local), local, rows)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_agrees(activation, example):
    random, model = np.random.default_rng(0), Classifier().fit(*World(3).draw(50))
    weight, bias, head = (random.standard_normal(s, np.float32) for s in ((24, 9), 9, (9, 3)))
    stage = replace(
        model.model_.final,
        adapter=(Layer(weight / 4, bias, (activation,)),),
        head=Head.of(head, np.zeros(3)),
    )
    model.model_ = replace(model.model_, stages=(stage,), detectors={})
    predict = example(model)
    agree(predict, model, World(3).draw(50)[0])
    assert np.isnan(predict(np.full((1, 24), np.nan))[1]).all()


@pytest.mark.parametrize("pairs", [False, True])
def test_ngrams_agree(pairs, tiny, example):
    table = reviews(500).with_columns(pl.col("text") + " " + pl.col("domain"))
    rows = (
        list(zip(table["text"], table["text"].reverse(), strict=True)) if pairs else table["text"]
    )
    model = Classifier(tiny("bert"), max_length=6).fit(rows, table["label"], table["domain"])
    assert model.model_.final.ngram_columns
    agree_on_any_texts(predict := example(model), model, pairs=pairs)
    long = "dull " * 4090 + "great plot superb " * 9
    agree(predict, model, [(long, "\u200b"), ("great", long)] if pairs else [long, "\u200b"])


def test_titles_agree(tiny, example):
    model = Classifier(tiny("bert"), readout="2:title+mean", max_length=17)
    agree_on_any_texts(example(model.fit(TABLE["text"], TABLE["label"])), model, pairs=False)


def test_unknown_rows_agree_after_adapting_to_a_new_class(example):
    world = World(5, separation=6)
    features, labels, domains = world.sources(200)
    model = Classifier().fit(features[labels < 4], labels[labels < 4], domains[labels < 4])
    rows, labels = world.draw(300, offset=world.far() / 3)
    for each in (model, model.adapt(rows)):
        agree(predict := example(each), each, rows)
        assert predict(rows)[2][labels == 4].mean() > 2 * predict(rows)[2][labels < 4].mean()


def test_several_labels_a_row_agree(example):
    rows = World(3).draw(300)[0]
    tags = [list(compress("abc", row[:3] > 1)) for row in rows]
    model = Classifier().fit(rows, tags)
    agree(predict := example(model), model, rows)
    assert {0, 1, 2} <= set(map(len, predict(rows)[0]))


def test_a_taught_model_exports_its_new_class(example):
    world = World(4, separation=6)
    features, labels, domains = world.sources(100)
    model = Classifier().fit(features[labels < 3], labels[labels < 3], domains[labels < 3])
    rows, labels = world.draw(300)
    taught = model.adapt(rows, [*labels[:40].tolist(), *[None] * 260])
    agree(predict := example(taught), taught, rows[40:])
    assert 3 in predict(rows[40:])[0]


def test_a_class_with_no_share_is_never_predicted(example):
    world = World(3)
    rows = world.draw(100)[0]
    model = Classifier().fit(*world.sources(60)).adapt(rows, balance={0: 0})
    agree(predict := example(model), model, rows)
    assert 0 not in predict(rows)[0]


def test_a_saved_stream_answers_as_it_would_answer_next(example, tmp_path):
    world = World(3)
    model, rows = Classifier().fit(*world.sources(100)), world.draw(300, offset=world.far())[0]
    stream = model.stream()
    stream.predict(rows[1:])
    stream.save(tmp_path / "stream")
    found = example(tmp_path / "stream")(rows[:1])[1]
    np.testing.assert_allclose(found, stream.predict_proba(rows[:1]), 0, COMPILED)
    assert np.abs(found - model.predict_proba(rows[:1])).max() > 1e-3


def test_a_saved_stream_of_texts_exports_its_exits(text_model, example, tmp_path):
    stream, rows = text_model.stream(), reviews(230, seed=4)["text"].to_list()
    stream.predict(rows[:200])
    stream.save(tmp_path / "stream")
    predict = example(tmp_path / "stream")
    for row in rows[200:203]:  # the next fit is later
        np.testing.assert_allclose(predict([row])[1], stream.predict_proba([row]), 1e-4)


def test_large_weights_lie_beside_the_graph(text_model, example, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(builder, "MAX_INLINE_BYTES", 10_000)
        agree(example(text_model), text_model, TABLE["text"].to_list())
    assert (tmp_path / "exported" / "model.onnx.data").exists()
    example(text_model)
    assert not (tmp_path / "exported" / "model.onnx.data").exists()
