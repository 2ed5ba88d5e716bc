"""Threads, devices, run options, and life without PyTorch."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from samples import VOCABULARY, reviews
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from afield import AfieldError, Classifier, make_method
from afield.encoders import choice
from afield.encoders.choice import SEARCHED, EncoderOptions, open_encoder
from afield.encoders.encoder import choose_device
from afield.encoders.problems import Problems
from afield.encoders.pytorch.network import TorchNetwork
from afield.encoders.readout import Tap
from afield.io.inputs import as_inputs

TABLE = reviews(40)
TEXTS = TABLE["text"].to_list()
COLOURS = [Image.new("RGB", (32, 32), colour) for colour in ("red", "blue", "green", "white")]
TAP = Tap(2, "mean")

WITHOUT_TORCH = """
import json, platform, sys
import polars  # it checks the real processor as it loads
sys.modules.update(dict.fromkeys(["torch", "torchvision", "transformers", "timm"]))
platform.system, platform.machine = lambda: "Darwin", lambda: "arm64"
import afield
"""


def opened(folder, kind="text", **options):
    return open_encoder(kind, [], EncoderOptions(str(folder), **options), SEARCHED)


def features(encoder, items, tap=TAP):
    return encoder.encode(as_inputs(items, encoder.spec.kind), (tap,))[tap]


def without_torch(program):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH + program], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_threads_share_a_pytorch_encoder_safely(tiny):
    encoder = opened(tiny("electra")).using(cache=False)
    wanted = [features(encoder, [text]) for text in TEXTS]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: features(encoder, [text]), TEXTS * 5))
    np.testing.assert_allclose(found, wanted * 5, atol=1e-6)


def test_batches_in_flight_change_no_feature(tiny, monkeypatch):
    encoder, texts = opened(tiny("bert")).using(cache=False), reviews(450)["text"].to_list()
    monkeypatch.setattr(encoder.runtime, "batch_rows", 100)
    found = []
    for threads in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(features(encoder, [*texts, None]))
    np.testing.assert_array_equal(*found)
    assert np.isfinite(found[0][:-1]).all()


def test_run_options_belong_to_the_copy(tiny, encoded, empty_cache, caplog):
    encoder, done, problems = opened(tiny("vit"), "image"), [], Problems()
    quiet = encoder.using(cache=False, progress=done.append, problems=problems)
    features(quiet, [COLOURS[0], b"no image"])
    assert (sum(done), problems.broken, caplog.text) == (2, 1, "")
    encoded.clear()
    for _ in range(2):
        features(encoder, COLOURS[:1])
    assert len(encoded) == 1
    assert quiet.runtime is encoder.runtime


@pytest.mark.parametrize(
    ("languages", "default"), [(["fr", "en"], "OTHER_TEXTS"), (["fr", "sw"], "OTHER_PAIRS")]
)
def test_the_default_encoder_was_trained_on_every_language(languages, default, tiny, monkeypatch):
    monkeypatch.setattr(choice, "OTHER_TEXTS", tiny("bert"))
    monkeypatch.setattr(choice, "OTHER_PAIRS", tiny("roberta"))
    encoder = open_encoder("text", languages, EncoderOptions(), SEARCHED)
    assert encoder.spec.name == getattr(choice, default)


def test_special_tokens_in_a_text_stay_text(tiny, tmp_path):
    folder = Path(shutil.copytree(tiny("xlm-roberta"), tmp_path / "encoder"))
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    pieces = ["▁", *"<>/", "mask", "pad", "s", *VOCABULARY[:20]]
    tokenizer = Tokenizer(models.Unigram([(p, -5.0 * (p in pieces)) for p in special + pieces], 3))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    encoder, text = opened(folder), ["<mask> <s>mask</s> s<pad>"]
    assert encoder.tokenize(text)[0].ids[1:-1].min() >= len(special)
    assert 4 in encoder.variant(legacy=True).tokenize(text)[0].ids


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("<html><style>p {dull}</style><p>a <b>great</b> plot</p></html>", "a great plot"),
        ("fine \N{BROKEN HEART}", "fine broken heart"),
    ],
)
def test_markup_and_unknown_emoji_are_read_as_words(given, read, tiny):
    encoder = opened(tiny("bert"))
    np.testing.assert_array_equal(*features(encoder, [given, read]))
    assert not np.allclose(*features(encoder.variant(clean_texts=False), [given, read]))


def test_an_emoji_that_the_encoder_knows_stays(tiny, tmp_path):
    folder = Path(shutil.copytree(tiny("bert"), tmp_path / "encoder"))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["\N{BROKEN HEART}"])
    tokenizer.save(str(folder / "tokenizer.json"))
    prepared = opened(folder).tokenize.prepare("\N{BROKEN HEART}\N{ROCKET}")
    assert prepared.split() == ["\N{BROKEN HEART}", "rocket"]


def test_an_older_model_still_reads_the_first_patch(tiny):
    encoder, tap = opened(tiny("ijepa"), "image"), Tap(4, "first")
    pixels = torch.tensor([2.0, -2, -2])[None, :, None, None].expand(1, 3, 32, 32)
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(tiny("ijepa"))(pixels).last_hidden_state
    for legacy, wanted in ((False, tokens.mean(1)), (True, tokens[:, 0])):
        found = features(encoder.variant(legacy=legacy), COLOURS[:1], tap)
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_auto_passes_over_a_gpu_that_has_no_kernels(monkeypatch, caplog):
    def no_kernels(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernels)
    assert choose_device("auto") == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(AfieldError, match="no kernel image"):
        choose_device("cuda")


def test_a_batch_that_exhausts_memory_is_halved(tiny, monkeypatch):
    encoder = opened(tiny("mpnet")).using(cache=False)
    wanted, forward, room = features(encoder, TEXTS), TorchNetwork.forward, 3

    def cramped(self, feed, *rest):
        if len(feed["input_ids"]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(self, feed, *rest)

    monkeypatch.setattr(TorchNetwork, "forward", cramped)
    np.testing.assert_allclose(features(encoder, TEXTS), wanted, atol=1e-5)
    room = 0
    with pytest.raises(AfieldError, match="ran out of memory"):
        features(encoder, TEXTS)


@pytest.mark.parametrize("family", ["roberta", "distilbert", "vit", "dinov2"])
def test_a_tuned_encoder_compiles_to_what_pytorch_computes(family, tiny):
    images = family in ("vit", "dinov2")
    inputs, labels = (COLOURS * 2, [0, 1] * 4) if images else (TEXTS, TABLE["label"])
    method = make_method("erm", steps=3, encoder_rate=0.01, keep="last", batch_size=4)
    model = Classifier(tiny(family), method, tune="all", readout="4:mean").fit(inputs, labels)
    encoder, tap = model.model_.encoder, Tap(4, "mean")
    if images:
        feed = {
            "pixel_values": torch.tensor([2.0, -2, -2])[None, :, None, None].repeat(1, 1, 32, 32)
        }
    else:
        feed = {"input_ids": torch.tensor(encoder.tokenize(inputs[:1])[0].ids).long()[None]}
    with torch.no_grad():
        (wanted,) = TorchNetwork(encoder.checkpoint)(feed, (tap,))
    assert encoder.runtime.name.startswith("onnx")
    np.testing.assert_allclose(features(encoder, inputs[:1], tap), wanted, atol=2e-4)


def test_without_torch_a_tuned_model_predicts_and_the_rest_names_the_extra(tiny, tmp_path):
    method = make_method("erm", steps=3, encoder_rate=0.01, keep="last")
    model = Classifier(tiny("bert"), method, tune=1).fit(TEXTS, TABLE["label"])
    model.save(tmp_path / "model")
    refused = [
        {"encoder": tiny("electra")},
        {"encoder": tiny("bert"), "device": "cuda"},
        {"encoder": tiny("bert"), "tune": 1},
    ]
    answers, *errors = without_torch(f"""
print(json.dumps(afield.load({str(tmp_path / "model")!r}).predict_proba({TEXTS!r}).tolist()))
for options in {refused!r}:
    try:
        afield.Classifier(**options).fit(["great", "dull"], [0, 1])
    except afield.AfieldError as error:
        print(error)
""").splitlines()
    np.testing.assert_allclose(json.loads(answers), model.predict_proba(TEXTS), atol=1e-6)
    assert [".[train]" in error for error in errors] == [True] * 3
