"""Features equal the reference libraries', on every runtime."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.numpy import load_file, save_file
from samples import reviews
from tiny_encoders import DECODERS, build
from tokenizers import Tokenizer

import afield

TEXTS = ["great", "the plot is dull and the actor is awful", "fine drill", "a poor , poor sequel"]
TEXT_FAMILIES = (
    *("bert", "roberta", "xlm-roberta", "distilbert", "electra", "causal-bert", "mpnet"),
    *("deberta", "modernbert", "longformer", "xlnet", "t5", *DECODERS),
)
WITH_CLASS_TOKEN = ("vit", "dinov2", "wide-vit", "vit-mae", "beit", "clip")
POOLED = ("resnet", "convnext", "swin", "siglip")
COLOURS = [Image.new("RGB", (32, 32), colour) for colour in ("red", "blue")]


@pytest.fixture
def embed(run):
    def features(data, encoder, *options):
        if isinstance(data, dict):
            pl.DataFrame(data).write_parquet(data := "in.parquet")
        run("embed", data, "-o", "out.parquet", "--encoder", encoder, "--force", *options)
        return afield.read("out.parquet").inputs

    return features


def reference(folder, **feed):
    """Each layer's token states, for one input."""
    model = transformers.AutoModel.from_pretrained(folder)
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    with torch.no_grad():
        output = model(**feed, output_hidden_states=True)
    return [states[0].numpy() for states in (*output.hidden_states[:-1], output.last_hidden_state)]


def token_ids(folder, *texts):
    return torch.tensor([Tokenizer.from_file(f"{folder}/tokenizer.json").encode(*texts).ids])


@pytest.mark.parametrize("family", TEXT_FAMILIES)
def test_text_features_equal_those_of_transformers(family, tiny, embed):
    folder = tiny(family)
    found = embed({"text": TEXTS}, folder, "--exact", "--readout", "2,last:first+last+mean")
    for text, row in zip(TEXTS, found, strict=True):
        layers = reference(folder, input_ids=token_ids(folder, text))
        wanted = [part for s in (layers[2], layers[4]) for part in (s[0], s[-1], s.mean(axis=0))]
        np.testing.assert_allclose(row, np.concatenate(wanted), atol=1e-4)


def test_a_pair_is_framed_as_its_tokenizer_frames_it(tiny, embed):
    folder, pair = tiny("bert"), {"text": ["great plot"], "text_pair": ["it is dull"]}
    types = torch.tensor([[0, 0, 0, 0, 1, 1, 1, 1]])
    ids = token_ids(folder, "great plot", "it is dull")
    wanted = reference(folder, input_ids=ids, token_type_ids=types)[4][0]
    found = embed(pair, folder, "--exact", "--readout", "last:first")
    np.testing.assert_allclose(found[0], wanted, atol=1e-4)


def test_the_mask_readout_reads_a_prompt(tiny, embed):
    folder, pair = tiny("roberta"), {"text": ["great plot."], "text_pair": ["It is dull"]}
    wanted = reference(folder, input_ids=token_ids(folder, "great plot ? [MASK] , it is dull"))
    found = embed(pair, folder, "--exact", "--readout", "3:mask")
    np.testing.assert_allclose(found[0], wanted[3][4], atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "electra"])
def test_the_title_pooling_reads_the_first_line(family, tiny, embed):
    folder, texts = tiny(family), ["great plot\nthe actor is dull\nit is", "great plot the actor"]
    found = embed({"text": texts}, folder, "--exact", "--readout", "2:title")
    for text, row, end in zip(texts, found, (3, None), strict=True):
        wanted = reference(folder, input_ids=token_ids(folder, text))[2][:end].mean(axis=0)
        np.testing.assert_allclose(row, wanted, atol=1e-4)


def test_a_long_text_keeps_both_ends(tiny, embed):
    texts = ["great plot " + "the " * 5000 + "dull actor", "great plot dull actor"]
    found = embed({"text": texts}, tiny("bert"), "--max-length", "6")
    np.testing.assert_array_equal(found[0], found[1])


@pytest.mark.parametrize("family", [*WITH_CLASS_TOKEN, *POOLED, "ijepa", "timm"])
def test_image_features_equal_those_of_the_library(family, tiny, embed, tmp_path):
    folder, shape = tiny(family), (32, 48 if family == "wide-vit" else 32, 3)
    pixels = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "one.png")
    feed = torch.tensor((pixels / 255 - 0.5) / 0.25).permute(2, 0, 1)[None].float()
    with torch.no_grad():
        wanted = image_reference(family, folder, feed)
    found = embed("one.png", folder, "--exact", "--readout", "last:first")
    np.testing.assert_allclose(found[0], wanted, atol=2e-4)
    assert afield.Classifier(folder).fit(COLOURS, [0, 1]).predict(COLOURS).tolist() == [0, 1]


def image_reference(family, folder, pixels):
    if family == "timm":
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        return model.forward_head(model.forward_features(pixels), pre_logits=True)[0]
    settings = {"mask_ratio": 0.0} if family == "vit-mae" else {}
    model = transformers.AutoModel.from_pretrained(folder, **settings)
    output = getattr(model, "vision_model", model)(pixel_values=pixels)
    if family in POOLED:
        return output.pooler_output.flatten()
    tokens = output.last_hidden_state[0]
    return tokens[0] if family in WITH_CLASS_TOKEN else tokens.mean(axis=0)


def test_int8_stays_close_and_owes_nothing_to_the_batch(tiny, embed, empty_cache):
    texts = {"text": reviews(60)["text"].to_list()}
    fast, exact = embed(texts, tiny("bert")), embed(texts, tiny("bert"), "--exact")
    assert 0 < (fast - exact).std() < 0.15 * (exact - exact.mean(axis=0)).std()
    shutil.rmtree(empty_cache)
    np.testing.assert_array_equal(embed({"text": texts["text"][7:8]}, tiny("bert"))[0], fast[7])


@pytest.mark.parametrize("family", DECODERS)
def test_co4s_reads_a_decoder_at_its_last_token(family, tiny):
    table = reviews(30)
    model = afield.Classifier(tiny(family), "co4s").fit(table["text"], table["label"])
    assert model.readout_ == "4:last"


def test_a_changed_encoder_is_refused(tmp_path):
    table = reviews(30)
    folder = build("bert", tmp_path / "encoder")
    afield.Classifier(folder).fit(table["text"], table["label"]).save(tmp_path / "model")
    build("bert", tmp_path / "encoder", seed=1)
    with pytest.raises(afield.AfieldError, match="has changed"):
        afield.load(tmp_path / "model").predict(["great"])


def test_an_encoders_own_code_is_never_run(tiny, tmp_path):
    folder = Path(shutil.copytree(tiny("bert"), tmp_path / "encoder"))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(afield.AfieldError, match="never run"):
        afield.Classifier(folder).fit(["great", "dull"], [0, 1])
    assert not (tmp_path / "ran").exists()


def test_damaged_weights_get_a_clear_error(tiny, tmp_path):
    folder = Path(shutil.copytree(tiny("bert"), tmp_path / "encoder"))
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:20_000])
    with pytest.raises(afield.AfieldError, match="does not load"):
        afield.Classifier(folder).fit(["great", "dull"], [0, 1])


@pytest.mark.parametrize("name", ["embeddings.LayerNorm.bias", "encoder.layer.1.output.dense.bias"])
def test_a_missing_weight_is_named(name, tiny, tmp_path):
    folder = Path(shutil.copytree(tiny("bert"), tmp_path / "encoder"))
    weights = load_file(Path(tiny("bert"), "model.safetensors"))
    del weights[name]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(afield.AfieldError, match=f"lacks weights, such as {name}"):
        afield.Classifier(folder).fit(["great", "dull"], [0, 1])


def test_an_image_size_below_one_patch_is_refused(tiny, tmp_path):
    folder = shutil.copytree(tiny("vit"), tmp_path / "encoder")
    config = transformers.ViTConfig.from_pretrained(folder, patch_size=32)
    transformers.ViTModel(config).save_pretrained(folder)
    with pytest.raises(afield.AfieldError, match="at least 32"):
        afield.Classifier(folder, image_size=16).fit(COLOURS, [0, 1])


@pytest.mark.parametrize("family", ["vit", "resnet"])
def test_each_copy_of_a_broken_image_is_named(family, tiny, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    model, copies = afield.Classifier(tiny(family)).fit(COLOURS, [0, 1]), [Path("a"), Path("b")]
    for path in copies:
        path.write_bytes(b"no image")
    assert model.predict([*copies, b"no image", COLOURS[1]]).tolist() == [None, None, None, 1]
    assert "3 of 4 images" in caplog.text
    for name in (*copies, "An image in memory"):
        assert f"\n{name} is not a JPEG" in caplog.text


def test_a_file_that_may_not_be_read_is_a_broken_image(tiny, tmp_path, caplog):
    (locked := tmp_path / "locked.png").touch(mode=0)
    if os.access(locked, os.R_OK):
        pytest.skip("this user may read every file")
    model = afield.Classifier(tiny("vit")).fit(COLOURS, [0, 1])
    assert model.predict([locked, COLOURS[1]]).tolist() == [None, 1]
    assert "locked.png cannot be read" in caplog.text
